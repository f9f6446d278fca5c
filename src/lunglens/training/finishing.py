"""From a trained network to a calibrated, measured model folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lunglens.datasets import Example, Split
from lunglens.datasets.fingerprint import write_fingerprint
from lunglens.decide.calibration import Calibration
from lunglens.evaluation.calibrating import calibrate_in_place
from lunglens.evaluation.card import card_figures, figures_of, left_out_title
from lunglens.evaluation.cross_fitting import as_new_source, cross_fit, joined
from lunglens.evaluation.predictions import Predictions, predict
from lunglens.models.folder import ModelFolder, open_model, seal
from lunglens.models.map_method import MapMethod
from lunglens.models.spec import Card, Figure, ModelSpec, TrainingData
from lunglens.progress import say
from lunglens.storage import staged_folder
from lunglens.training.age_limit import age_limit
from lunglens.training.recipe import Recipe
from lunglens.training.task import Learner


@dataclass
class Siblings:
    """What the models that each held out a fold, or a source, have shown."""

    by_fold: list[Predictions] = field(default_factory=list)
    by_source: dict[str, Predictions] = field(default_factory=dict)
    map_order: list[MapMethod] = field(default_factory=list)

    def add(self, learner: Learner, target: Path) -> None:
        """Export one, without calibration, and screen what it held out. The first picks the map."""
        recipe, data = learner.recipe, learner.data
        held_out = data.indices(data.target, "test")
        if not recipe.without:  # a fold's answers calibrate
            held_out = [index for index in held_out if data.parts[index].use != "training"]
        maps = [] if self.by_fold else recipe.export.maps
        with staged_folder(target) as folder:
            _exported(learner, folder, maps=maps, int8=False)
        model = open_model(target)
        self.map_order = self.map_order or learner.map_order(model, held_out)
        answers = predict(model, data.at(held_out), guard=False)
        if recipe.without:
            self.by_source[recipe.without] = answers
        else:
            self.by_fold.append(answers)


def write_model(learner: Learner, target: Path, siblings: Siblings) -> ModelFolder:
    """Export, calibrate and measure the model, which appears at `target` only when whole."""
    settings = learner.recipe.export
    with staged_folder(target) as folder:
        # Siblings answer in float32, and the calibration must be of the graph that ships.
        int8 = settings.int8 and not siblings.by_fold
        model = _exported(learner, folder, maps=settings.maps, int8=int8)
        model = _changed(model, guard=learner.guard(folder))
        if siblings.by_fold:
            model, figures = _from_siblings(model, siblings, calibrate=settings.calibrate)
        else:
            model, figures = _from_splits(model, learner)
        _changed(model, card=_card(learner, figures))
    return open_model(target)


def _exported(learner: Learner, folder: Path, *, maps: list[MapMethod], int8: bool) -> ModelFolder:
    say("Exporting")
    recipe = learner.recipe
    spec = ModelSpec(
        name=recipe.name,
        method=recipe.method,
        kind=recipe.kind,
        labels=learner.labels,
        preprocessing=recipe.preprocessing,
        training_data=_record_training_data(learner, folder),
        **learner.export(folder, recipe.export.model_copy(update={"maps": maps, "int8": int8})),
    )
    return seal(folder, spec)


def _from_siblings(
    model: ModelFolder, siblings: Siblings, *, calibrate: bool
) -> tuple[ModelFolder, list[Figure]]:
    folds = siblings.by_fold
    calibration, judged = cross_fit(folds) if calibrate else (Calibration(), joined(folds))
    figures = figures_of(judged, "cross-validation")
    for source, answers in siblings.by_source.items():
        judged = as_new_source(answers, joined(folds)) if calibrate else answers
        figures += figures_of(judged, left_out_title(source))
    return _changed(model, calibration=calibration, map_methods=siblings.map_order), figures


def _from_splits(model: ModelFolder, learner: Learner) -> tuple[ModelFolder, list[Figure]]:
    if examples := _calibration_examples(learner):
        say(f"Calibrating on {len(examples):,} studies")
        model = calibrate_in_place(model.path, examples)
    model = _changed(model, map_methods=learner.map_order(model, learner.held_out))
    model = _changed(model, quantisation=learner.settle_int8(model))
    if examples and model.spec.quantisation and model.spec.quantisation.used:
        model = calibrate_in_place(model.path, examples)  # on the graph that ships
    test = learner.data.at(learner.data.indices(learner.data.target, "test"))
    if not (test and learner.recipe.export.test_on_card):
        return model, []
    say(f"Measuring on the test split of {len(test):,} studies")
    return model, card_figures(model.path, test, "test split")


def _card(learner: Learner, figures: list[Figure]) -> Card:
    recipe, data = learner.recipe, learner.data
    youngest = age_limit(recipe, _forebears(recipe), data.at(data.indices(data.target, "train")))
    results = [*figures, *recipe.card.results]
    return recipe.card.model_copy(update={"results": results, "youngest_age_years": youngest})


def _forebears(recipe: Recipe) -> list[ModelFolder]:
    return [open_model(name) for name in (recipe.start_from, recipe.target.teacher) if name]


def _changed(model: ModelFolder, **fields: Any) -> ModelFolder:
    return seal(model.path, model.spec.model_copy(update=fields))


def _record_training_data(learner: Learner, folder: Path) -> TrainingData:
    """Fingerprint all that trained or selected the weights."""
    data, seen = learner.data, []
    for name, stage in learner.recipe.active_stages.items():
        splits: list[Split] = ["train", "val"] if stage.selects_on_validation else ["train"]
        seen += data.at(data.indices(name, *splits))
    sources = {example.source for example in seen if example.source}
    forebears = _forebears(learner.recipe)
    for learned in filter(None, (model.spec.training_data for model in forebears)):
        sources.update(learned.sources)
    return TrainingData(
        sha256=write_fingerprint(folder, seen, [model.path for model in forebears]),
        studies=len({example.path for example in seen}),
        sources=sorted(sources),
    )


def _calibration_examples(learner: Learner) -> list[Example]:
    if not learner.recipe.export.calibrate:
        return []
    data = learner.data
    indices = data.indices(data.target, "calibration")
    if not learner.recipe.selects_on_validation:
        indices += data.indices(data.target, "val")
    return data.at(index for index in indices if data.parts[index].use != "training")
