"""Giving a new model an out-of-distribution detector: its parent's, or one of its own."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from lunglens.models.folder import open_model
from lunglens.models.spec import OodRecord
from lunglens.ood.detector import Detector
from lunglens.ood.file import write_detector
from lunglens.ood.fitting import MOST_REFUSED, fit_detector
from lunglens.preprocess import Grey
from lunglens.system.progress import say
from lunglens.training.data.examples import TrainingSet
from lunglens.training.recipes.schema import Recipe

FEWEST_IMAGES = 40  # with fewer, a detector would know patients and not the kind of image
MOST_IMAGES = 2000  # more add little but time


def add_detector(folder: Path, recipe: Recipe, data: TrainingSet, images: Grey) -> OodRecord | None:
    """Write a detector into a model folder. `images` holds one prepared image for each example."""
    random = np.random.default_rng(recipe.seed)
    chosen = _spread(data, data.indices(data.target, "train", "val", "calibration"), random)
    parent = open_model(recipe.start_from) if recipe.start_from else None
    # The parent's has usually seen more hospitals than the data that adapts it.
    if parent and parent.spec.kind == recipe.kind and (file := parent.detector_file):
        assert parent.spec.ood_detector
        detector, count = file.read(), parent.spec.ood_detector.images
        refused = sum(detector.margins(images[index])[0] < 0 for index in chosen)
        if refused <= max(1, MOST_REFUSED * len(chosen)):
            return _written(folder, detector, count)
    if len(chosen) < FEWEST_IMAGES:
        say(f"With under {FEWEST_IMAGES} images, the model cannot learn to refuse other kinds.")
        return None
    say("Learning what to refuse")
    patients = [example.patient for example in data.at(chosen)]
    return _written(folder, fit_detector(images[chosen], patients, random), len(chosen))


def _written(folder: Path, detector: Detector, images: int) -> OodRecord:
    record = OodRecord(threshold=detector.threshold, images=images)
    write_detector(folder / record.file, detector.weights)
    return record


def _spread(data: TrainingSet, indices: list[int], random: Generator) -> list[int]:
    """Take from each source in turn, so that a large one does not crowd out the others."""
    by_source: dict[str | None, list[int]] = {}
    for index in random.permutation(indices).tolist():
        by_source.setdefault(data.examples[index].source, []).append(index)
    turns = [(turn, index) for own in by_source.values() for turn, index in enumerate(own)]
    return sorted(index for _, index in sorted(turns)[:MOST_IMAGES])
