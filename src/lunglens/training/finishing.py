"""From a trained network to a calibrated, measured model folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lunglens.datasets import Example, Split
from lunglens.datasets.fingerprint import write_fingerprint
from lunglens.decide.calibration import Calibration
from lunglens.evaluation.calibrating import calibrate_in_place
from lunglens.evaluation.card import card_figures, figures_of
from lunglens.evaluation.cross_fitting import cross_fit, joined
from lunglens.evaluation.predictions import Predictions, predict
from lunglens.models.folder import ModelFolder, open_model, seal
from lunglens.models.spec import Figure, ModelSpec, TrainingData
from lunglens.progress import say
from lunglens.storage import staged_folder
from lunglens.training.task import Learner


def write_model(learner: Learner, target: Path, by_fold: Sequence[Predictions] = ()) -> ModelFolder:
    """Export, calibrate and measure the model, which appears at `target` only when whole."""
    with staged_folder(target) as folder:
        model = _exported(learner, folder, explains=True)
        model = _changed(model, guard=learner.guard(folder))
        if by_fold:
            calibrates = learner.recipe.export.calibrate
            calibration, judged = (
                cross_fit(by_fold) if calibrates else (Calibration(), joined(by_fold))
            )
            model = _changed(model, calibration=calibration)
            model = _changed(model, **learner.refine(model))
            figures = figures_of(judged, "cross-validation")
        else:
            model, figures = _from_splits(model, learner)
        card = learner.recipe.card
        _changed(model, card=card.model_copy(update={"results": [*figures, *card.results]}))
    return open_model(target)


def held_out_answers(learner: Learner, target: Path) -> Predictions:
    """Export one fold's model, without maps or calibration, and screen the fold with it."""
    with staged_folder(target) as folder:
        _exported(learner, folder, explains=False)
    data = learner.data
    return predict(open_model(target), data.at(data.indices(data.target, "test")), guard=False)


def _exported(learner: Learner, folder: Path, *, explains: bool) -> ModelFolder:
    say("Exporting")
    recipe = learner.recipe
    plain = recipe.export.model_copy(update={"maps": [], "int8": False})
    spec = ModelSpec(
        name=recipe.name,
        method=recipe.method,
        kind=recipe.kind,
        labels=learner.labels,
        preprocessing=recipe.preprocessing,
        training_data=_record_training_data(learner, folder),
        **learner.export(folder, recipe.export if explains else plain),
    )
    return seal(folder, spec)


def _from_splits(model: ModelFolder, learner: Learner) -> tuple[ModelFolder, list[Figure]]:
    if examples := _calibration_examples(learner):
        say(f"Calibrating on {len(examples):,} studies")
        model = calibrate_in_place(model.path, examples)
    model = _changed(model, **learner.refine(model))
    if examples and model.spec.quantisation and model.spec.quantisation.used:
        model = calibrate_in_place(model.path, examples)  # on the graph that ships
    test = learner.data.at(learner.data.indices(learner.data.target, "test"))
    if not (test and learner.recipe.export.test_on_card):
        return model, []
    say(f"Measuring on the test split of {len(test):,} studies")
    return model, card_figures(model.path, test, "test split")


def _changed(model: ModelFolder, **fields: Any) -> ModelFolder:
    return seal(model.path, model.spec.model_copy(update=fields))


def _record_training_data(learner: Learner, folder: Path) -> TrainingData:
    """Fingerprint all that trained or selected the weights."""
    data, seen = learner.data, []
    for name, stage in learner.recipe.active_stages.items():
        splits: list[Split] = ["train", "val"] if stage.selects_on_validation else ["train"]
        seen += data.at(data.indices(name, *splits))
    recipe, sources = learner.recipe, {example.source for example in seen if example.source}
    names = (recipe.start_from, recipe.target.teacher)
    forebears = [open_model(name) for name in names if name]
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
