"""Whether an image is of the kind that a model learned from, and the right way up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lunglens.decide.layout import AS_IT_LIES, POSES, Layout, Pose, in_poses, layout_of
from lunglens.preprocess import Grey

Weights = NDArray[np.float32]

DISTANCE_WEIGHT = 5  # the log-odds that twice the usual distance costs
# Eight poses are eight chances for a wrong image to pass, so a changed one must pass clearly.
RIGHTING_MARGIN = 5


class GuardWeights(NamedTuple):
    """A classifier of real images against decoys, and a Gaussian of the real images.

    The classifier is sharp near the real images but arbitrary far from any decoy; the Gaussian
    is the reverse.
    """

    hidden: Weights
    hidden_bias: Weights
    output: Weights
    output_bias: Weights
    centre: Weights
    axes: Weights  # the main directions in which real layouts vary
    variances: Weights  # along each axis and, last, in any other direction

    def likeness(self, layouts: Layout) -> Weights:
        """Return about the log-odds that each layout is of a real, upright image."""
        active = np.maximum(layouts @ self.hidden + self.hidden_bias, 0)
        offsets = layouts - self.centre
        along = (offsets @ self.axes) ** 2
        beside = (offsets**2).sum(axis=-1) - along.sum(axis=-1)
        distance = (along / self.variances[:-1]).sum(axis=-1) + beside / self.variances[-1]
        unusual = distance / len(self.centre) - 1
        return np.asarray(active @ self.output + self.output_bias - DISTANCE_WEIGHT * unusual)


class Guard(NamedTuple):
    weights: GuardWeights
    threshold: float

    def margin(self, pixels: Grey) -> float:
        """Return by how much a prepared image passes as it lies; below zero it does not."""
        return float(self.weights.likeness(layout_of(pixels))) - self.threshold

    def pose(self, pixels: Grey) -> Pose | None:
        """Return what puts a prepared image right, or None if nothing surely does."""
        likeness = self.weights.likeness(in_poses(layout_of(pixels), np.arange(len(POSES))))
        pose = POSES[likeness.argmax()]
        needed = self.threshold + (0 if pose == AS_IT_LIES else RIGHTING_MARGIN)
        return pose if likeness.max() >= needed else None
