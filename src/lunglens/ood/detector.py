"""Whether an image is of the kind that a model learned from, and the right way up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lunglens.ood.features import POSES, Features, features_of, in_poses
from lunglens.preprocess import Grey

Weights = NDArray[np.float32]

DISTANCE_WEIGHT = 5  # the log-odds that twice the usual distance costs


class DetectorWeights(NamedTuple):
    """A classifier of real images against synthetic outliers, and a Gaussian of the real images.

    The classifier is sharp near the real images but arbitrary far from any outlier; the Gaussian
    is the reverse.
    """

    hidden: Weights
    hidden_bias: Weights
    output: Weights
    output_bias: Weights
    centre: Weights
    axes: Weights  # the main directions in which real features vary
    variances: Weights  # along each axis and, last, in any other direction

    def log_odds(self, features: Features) -> Weights:
        """Return about the log-odds that each row is of a real, upright image."""
        active = np.maximum(features @ self.hidden + self.hidden_bias, 0)
        offsets = features - self.centre
        along = (offsets @ self.axes) ** 2
        beside = (offsets**2).sum(axis=-1) - along.sum(axis=-1)
        distance = (along / self.variances[:-1]).sum(axis=-1) + beside / self.variances[-1]
        unusual = distance / len(self.centre) - 1
        return np.asarray(active @ self.output + self.output_bias - DISTANCE_WEIGHT * unusual)


class Detector(NamedTuple):
    weights: DetectorWeights
    threshold: float

    def margins(self, pixels: Grey) -> Weights:
        """Return by how much a prepared image passes in each of POSES; the first is as it lies."""
        features = in_poses(features_of(pixels), np.arange(len(POSES)))
        return self.weights.log_odds(features) - np.float32(self.threshold)
