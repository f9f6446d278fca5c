"""Fitting a model's guard on its own images. It needs no labels and no image of a wrong kind."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from sklearn.neural_network import MLPClassifier

from lunglens.decide.guard import Guard, GuardWeights, Weights
from lunglens.decide.layout import LAYOUT_SIZE, POSES, Layout, in_poses, layout_of
from lunglens.models.folder import open_model
from lunglens.models.guard_file import OOD_FILE, guard_of, write_guard
from lunglens.models.spec import OodRecord
from lunglens.preprocess import Grey, resize
from lunglens.progress import say
from lunglens.training import decoys
from lunglens.training.data import TrainingSet
from lunglens.training.recipe import Recipe

FEWEST_IMAGES = 40  # with fewer, a guard would know patients and not the kind of image
MOST_IMAGES = 2000  # more add little but time
MOST_COPIES, COPIES_PER_IMAGE = 8000, 10  # varied copies, and as many decoys
HELD_OUT_SHARE = 0.15  # of patients, for the threshold

# Low enough for hospitals unlike any in training; docs/refusal.md has the figures.
HIGHEST_THRESHOLD = -5.0
MOST_REFUSED = 0.02  # of a model's own held-out images

HIDDEN, AXES = 96, 64  # 450 KB in all
ROUNDS, ROUND_SIZE = 36, 3000
AVERAGED_ROUNDS = 12  # the last rounds' mean is steadier than any one of them


def add_guard(folder: Path, recipe: Recipe, data: TrainingSet, images: Grey) -> OodRecord | None:
    """Write a guard into a model folder. `images` holds one prepared image for each example."""
    random = np.random.default_rng(recipe.seed)
    chosen = _spread(data, data.indices(data.target, "train", "val", "calibration"), random)
    parent = open_model(recipe.start_from) if recipe.start_from else None
    # The parent's has usually seen more hospitals than the data that adapts it.
    if parent and parent.spec.kind == recipe.kind and (file := guard_of(parent)):
        guard = file.read()
        refused = sum(guard.margins(images[index])[0] < 0 for index in chosen)
        if refused <= max(1, MOST_REFUSED * len(chosen)):
            write_guard(folder, guard.weights)
            record = parent.spec.ood_detector
            return record and record.model_copy(update={"file": OOD_FILE})
    if len(chosen) < FEWEST_IMAGES:
        say(f"With under {FEWEST_IMAGES} images, the model cannot learn to refuse other kinds.")
        return None
    say("Learning what to refuse")
    guard = fit_guard(images[chosen], [example.patient for example in data.at(chosen)], random)
    write_guard(folder, guard.weights)
    return OodRecord(threshold=guard.threshold, images=len(chosen))


def _spread(data: TrainingSet, indices: list[int], random: Generator) -> list[int]:
    """Take from each source in turn, so that a large one does not crowd out the others."""
    by_source: dict[str | None, list[int]] = {}
    for index in random.permutation(indices).tolist():
        by_source.setdefault(data.examples[index].source, []).append(index)
    turns = [(turn, index) for own in by_source.values() for turn, index in enumerate(own)]
    return sorted(index for _, index in sorted(turns)[:MOST_IMAGES])


def fit_guard(images: Grey, patients: Sequence[str], random: Generator) -> Guard:
    """Fit on most patients, and set the threshold on the rest."""
    names = random.permutation(sorted(set(patients)))
    held_out = np.isin(patients, names[: int(HELD_OUT_SHARE * len(names))])
    plain = np.stack([layout_of(image) for image in images])
    small = [resize(image, decoys.SIDE, decoys.SIDE) for image in images[~held_out]]
    copied = (small * COPIES_PER_IMAGE)[:MOST_COPIES]
    real = np.vstack([plain[~held_out], *(layout_of(decoys.varied(i, random)) for i in copied)])
    wrong = np.stack([layout_of(decoys.decoy(image, random)) for image in copied])
    parts = (*_classifier(real, wrong, random), *_gaussian(real))
    weights = GuardWeights(*(np.ascontiguousarray(part, np.float32) for part in parts))
    likeness = weights.likeness(plain[held_out] if held_out.any() else plain)
    return Guard(weights, min(HIGHEST_THRESHOLD, float(np.quantile(likeness, MOST_REFUSED))))


def _classifier(real: Layout, wrong: Layout, random: Generator) -> tuple[Weights, ...]:
    """Learn upright real images against, in thirds: turned ones, decoys, and turned decoys."""
    seed = int(random.integers(2**31))
    model = MLPClassifier(
        (HIDDEN,), alpha=0.05, batch_size=128, learning_rate_init=2e-3, random_state=seed
    )
    third = min(ROUND_SIZE, len(real)) // 3
    last: deque[list[Weights]] = deque(maxlen=AVERAGED_ROUNDS)
    for _ in range(ROUNDS):
        poses = random.integers(1, len(POSES), third)
        layouts = [
            random.choice(real, 3 * third),
            in_poses(random.choice(real, third), poses),
            random.choice(wrong, third),
            in_poses(random.choice(wrong, third), poses),
        ]
        model.partial_fit(np.vstack(layouts), np.repeat([1, 0], 3 * third), classes=[0, 1])
        last.append([part.copy() for part in (*model.coefs_, *model.intercepts_)])
    hidden, output, hidden_bias, output_bias = (np.mean(p, axis=0) for p in zip(*last, strict=True))
    return hidden, hidden_bias, output[:, 0], output_bias


def _gaussian(real: Layout) -> tuple[Weights, ...]:
    """Probabilistic PCA: the largest axes keep their variances, and the others share one."""
    variances, axes = np.linalg.eigh(np.cov(real, rowvar=False))
    rest = variances[: LAYOUT_SIZE - AXES].mean()
    return real.mean(axis=0), axes[:, -AXES:], np.append(variances[-AXES:], rest)
