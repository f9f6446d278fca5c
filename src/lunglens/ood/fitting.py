"""Fitting a model's detector on its own images. It needs no labels and no image of a wrong kind."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from sklearn.neural_network import MLPClassifier

from lunglens.ood import outliers
from lunglens.ood.detector import Detector, DetectorWeights, Weights
from lunglens.ood.features import FEATURE_COUNT, POSES, Features, features_of, in_poses
from lunglens.preprocess import Grey, resize

MOST_COPIES, COPIES_PER_IMAGE = 8000, 10  # augmented copies, and as many synthetic outliers
HELD_OUT_SHARE = 0.15  # of patients, for the threshold

# Low enough for hospitals unlike any in training; docs/refusal.md has the rates.
HIGHEST_THRESHOLD = -5.0
MOST_REFUSED = 0.02  # of a model's own held-out images

HIDDEN, AXES = 96, 64  # 450 KB in all
ROUNDS, ROUND_SIZE = 36, 3000
AVERAGED_ROUNDS = 12  # the last rounds' mean is steadier than any one of them


def fit_detector(images: Grey, patients: Sequence[str], random: Generator) -> Detector:
    """Fit on most patients, and set the threshold on the rest."""
    names = random.permutation(sorted(set(patients)))
    held_out = np.isin(patients, names[: int(HELD_OUT_SHARE * len(names))])
    plain = np.stack([features_of(image) for image in images])
    small = [resize(image, outliers.SIDE, outliers.SIDE) for image in images[~held_out]]
    copied = (small * COPIES_PER_IMAGE)[:MOST_COPIES]
    real = np.vstack(
        [plain[~held_out], *(features_of(outliers.augmented(i, random)) for i in copied)]
    )
    wrong = np.stack([features_of(outliers.synthetic(image, random)) for image in copied])
    parts = (*_classifier(real, wrong, random), *_gaussian(real))
    weights = DetectorWeights(*(np.ascontiguousarray(part, np.float32) for part in parts))
    log_odds = weights.log_odds(plain[held_out] if held_out.any() else plain)
    return Detector(weights, min(HIGHEST_THRESHOLD, float(np.quantile(log_odds, MOST_REFUSED))))


def _classifier(real: Features, wrong: Features, random: Generator) -> tuple[Weights, ...]:
    """Learn upright real images against, in thirds: turned ones, outliers and turned outliers."""
    seed = int(random.integers(2**31))
    model = MLPClassifier(
        (HIDDEN,), alpha=0.05, batch_size=128, learning_rate_init=2e-3, random_state=seed
    )
    third = min(ROUND_SIZE, len(real)) // 3
    last: deque[list[Weights]] = deque(maxlen=AVERAGED_ROUNDS)
    for _ in range(ROUNDS):
        poses = random.integers(1, len(POSES), third)
        features = [
            random.choice(real, 3 * third),
            in_poses(random.choice(real, third), poses),
            random.choice(wrong, third),
            in_poses(random.choice(wrong, third), poses),
        ]
        model.partial_fit(np.vstack(features), np.repeat([1, 0], 3 * third), classes=[0, 1])
        last.append([part.copy() for part in (*model.coefs_, *model.intercepts_)])
    hidden, output, hidden_bias, output_bias = (np.mean(p, axis=0) for p in zip(*last, strict=True))
    return hidden, hidden_bias, output[:, 0], output_bias


def _gaussian(real: Features) -> tuple[Weights, ...]:
    """Probabilistic PCA: the largest axes keep their variances, and the others share one."""
    variances, axes = np.linalg.eigh(np.cov(real, rowvar=False))
    rest = variances[: FEATURE_COUNT - AXES].mean()
    return real.mean(axis=0), axes[:, -AXES:], np.append(variances[-AXES:], rest)
