"""A recipe's way from labelled data, through its stages, to a trained network."""

from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.fabric import Fabric

from lunglens.audit.leaks import require_no_leaks, same_image_pairs
from lunglens.datasets import Split, canonical_label, class_names, label_mask, write_manifest
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.predictions import Predictions
from lunglens.models.folder import ModelFolder
from lunglens.progress import say
from lunglens.training import combining, run_folder
from lunglens.training.curves import write_curves
from lunglens.training.data import (
    TrainingSet,
    assign_splits,
    drop_leaks,
    gather,
    of_source,
    without_test_split,
)
from lunglens.training.finishing import Siblings, write_model
from lunglens.training.image_learner import ImageLearner
from lunglens.training.loop import StageRun, launch, predict
from lunglens.training.recipe import Recipe
from lunglens.training.scan_learners import AdleastLearner, CcatLearner
from lunglens.training.task import Learner, Outputs, Task

LEARNERS: dict[str, type[Learner]] = {
    "xvitcos": ImageLearner,
    "adleast": AdleastLearner,
    "ccat": CcatLearner,
}


@dataclass(frozen=True)
class Scores:
    """A network's outputs on a split. Recipes that differ only after training share them."""

    data: TrainingSet
    labels: list[str]
    cache: Path
    indices: list[int]
    outputs: Outputs

    def answers(self, recipe: Recipe) -> Predictions:
        learner = LEARNERS[recipe.method](recipe, self.data, self.labels, self.cache)
        return Predictions(
            name=recipe.name,
            labels=self.labels,
            examples=self.data.at(self.indices),
            answers=learner.answers(self.outputs, self.indices),
        )


@dataclass(frozen=True)
class Trained:
    learner: Learner
    task: Task  # of the last stage
    fabric: Fabric

    def scores(self, split: Split) -> Scores:
        learner, data = self.learner, self.learner.data
        if not (indices := data.indices(data.target, split)):
            raise DataError(f"the data has no {split} split to score.")
        self.task.finished = True
        outputs = predict(self.fabric, self.task, indices, learner.recipe.target.batch_size)
        return Scores(data, learner.labels, learner.cache, indices, outputs)


def train(recipe: Recipe, data: Path, out: Path) -> ModelFolder | None:
    """Train or resume, and write `out`/model. Of several processes, only the first returns it.

    With `folds`, the model learns from all folds. It is calibrated and measured on the answers
    of one sibling for each fold, which did not see that fold.
    """
    make = combining.combine if recipe.method in combining.METHODS else _train
    if model := make(recipe, data, out):
        run_folder.clear_cache(out)
    return model


def _train(recipe: Recipe, data: Path, out: Path) -> ModelFolder | None:
    if recipe.leave_out:  # a wrong name is reported before the long work
        examples = gather(recipe, data).examples
        for source in recipe.leave_out:
            of_source(examples, source)
    trained = fit(recipe, data, out)
    siblings = Siblings()
    if recipe.folds and recipe.fold is None and recipe.without is None:
        for held_out in (*range(recipe.folds), *recipe.leave_out):
            key = "fold" if isinstance(held_out, int) else "without"
            say(f"The sibling with {key}={held_out}")
            folder = run_folder.sibling_folder(out, held_out)
            sibling = fit(recipe.model_copy(update={key: held_out}), data, folder, shared=out)
            if sibling.fabric.is_global_zero:
                siblings.add(sibling.learner, folder / run_folder.MODEL)
    if not trained.fabric.is_global_zero:
        return None
    return write_model(trained.learner, out / run_folder.MODEL, siblings)


def fit(recipe: Recipe, data: Path, out: Path, shared: Path | None = None) -> Trained:
    """Run every stage. Runs that name one `shared` folder reuse its images and finished stages."""
    if recipe.method not in LEARNERS:
        raise UsageError(f"{recipe.name} is made of trained models; use `lunglens train`.")
    store = shared or out
    examples = gather(recipe, data)
    if recipe.folds:
        examples = without_test_split(examples)
    learner = LEARNERS[recipe.method](
        recipe, examples, _labels(recipe, examples), store / run_folder.CACHE
    )
    run_folder.claim(out, recipe, examples)
    _split_and_check(learner)
    fabric = launch(recipe.hardware)
    if fabric.is_global_zero:
        for note in examples.notes:
            say(note)
        write_manifest(examples.at(examples.indices(examples.target)), out / run_folder.SPLIT)

    history, data_digest = {}, run_folder.data_digest(examples)
    for name in recipe.active_stages:
        torch.manual_seed(recipe.seed)
        task = learner.task(name)
        key = run_folder.digest([recipe.learning_settings(name), data_digest])
        checkpoint = store / run_folder.CHECKPOINTS / f"{key}.safetensors"
        history[name] = StageRun(fabric, task, recipe, name, out, checkpoint).run().history
        if fabric.is_global_zero:
            write_curves(history, out)
    return Trained(learner, task, fabric)


def _labels(recipe: Recipe, data: TrainingSet) -> list[str]:
    """Return the model's labels, having checked that every labelled example fits them."""
    labels = list(map(canonical_label, recipe.labels))
    labels = labels or class_names(data.at(data.indices(data.target)))
    if len(labels) < 2:
        raise DataError(f"a model needs two labels or more; the data has {len(labels)}.")
    for name, stage in recipe.active_stages.items():
        if stage.task != "findings":
            label_mask(data.at(data.indices(name)), labels)
    return labels


def _split_and_check(learner: Learner) -> None:
    data, recipe = learner.data, learner.recipe
    if not recipe.drop_leaks:
        require_no_leaks(data.examples, [])  # quick, so before any image is decoded
    copies = same_image_pairs(data.examples, learner.prepare())
    assign_splits(data, recipe, copies)
    if recipe.drop_leaks:
        drop_leaks(data, copies)
    require_no_leaks(data.examples, copies)
