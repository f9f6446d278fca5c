"""Where an image is bright and which way its edges run, and how that changes when it is turned."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.preprocess import Grey, resize

Features: TypeAlias = NDArray[np.float32]

SIDE = 64
CELLS = 8  # along each side: too coarse to show a patient
DIRECTIONS = 8  # signed, so that an inverted image differs
CHANNELS = DIRECTIONS + 3  # then brightness by rank, plain brightness, and grain
FEATURE_COUNT = CHANNELS * CELLS * CELLS
LEAST_BUSY = 0.3  # a row in which fewer neighbours differ is a border, perhaps with a label

_ANGLES = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
_RIGHT_AND_UP = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).astype(np.float32)
_CELL_MEANS = np.repeat(np.eye(CELLS, dtype=np.float32), SIDE // CELLS, axis=1) * CELLS / SIDE


class Pose(NamedTuple):
    """What must be done to an image to put it right."""

    quarter_turns: int = 0  # anticlockwise
    invert: bool = False

    def applied(self, pixels: Grey) -> Grey:
        return np.rot90(255 - pixels if self.invert else pixels, self.quarter_turns)


AS_IT_LIES = Pose()
POSES = [Pose(turns, invert) for invert in (False, True) for turns in range(4)]


def thumbnail(pixels: Grey) -> Grey:
    """Return a small square of the image without any plain border."""
    small = resize(pixels, SIDE, SIDE)
    rows, columns = (
        np.flatnonzero((np.diff(small, axis=axis) != 0).mean(axis) > LEAST_BUSY) for axis in (1, 0)
    )
    if min(len(rows), len(columns)) < SIDE // 3:
        return small
    edges = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]) / SIDE
    box = tuple(edges * (pixels.shape[::-1] * 2))
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))


def features_of(pixels: Grey) -> Features:
    """Describe a prepared image by FEATURE_COUNT numbers, each about as large as 1."""
    small = thumbnail(pixels)
    counts = np.bincount(small.ravel(), minlength=256)
    # Ranks are the same under any brightness, contrast or gamma.
    ranks = ((np.cumsum(counts) - counts / 2) / small.size).astype(np.float32)[small]
    greys = small / np.float32(255)
    down, right = np.gradient(ranks)
    slopes = np.stack([right, -down]).reshape(2, -1)
    along = np.maximum(_RIGHT_AND_UP @ slopes, 0) ** 3 / ((slopes**2).sum(axis=0) + 1e-5)
    grain = np.abs(np.gradient(down, axis=0) + np.gradient(right, axis=1))
    planes = np.concatenate([along.reshape(-1, SIDE, SIDE), [ranks, greys, grain]])
    cells = _CELL_MEANS @ planes @ _CELL_MEANS.T
    edges = cells[:DIRECTIONS]
    cells[:DIRECTIONS] = 4 * np.sqrt(edges / (edges.sum(axis=0) + 0.005)) - 1.2
    cells[DIRECTIONS:-1] = 4 * cells[DIRECTIONS:-1] - 2
    cells[-1] = np.log(cells[-1] + 0.002) + 4
    return cells.ravel()


def _shuffle_for(pose: Pose) -> tuple[NDArray[np.intp], Features]:
    places = np.arange(FEATURE_COUNT).reshape(CHANNELS, CELLS, CELLS)
    places = np.rot90(places, pose.quarter_turns, axes=(1, 2))
    steps = (pose.quarter_turns + 2 * pose.invert) * DIRECTIONS // 4
    places[:DIRECTIONS] = np.roll(places[:DIRECTIONS], steps, axis=0)
    signs = np.ones(places.shape, np.float32)
    signs[DIRECTIONS:-1] = -1 if pose.invert else 1
    return places.ravel(), signs.ravel()


_PLACES, _SIGNS = map(np.array, zip(*map(_shuffle_for, POSES), strict=True))


def in_poses(features: Features, poses: NDArray[np.intp]) -> Features:
    """Return each row in its pose, an index into POSES. A turn only reorders the numbers."""
    posed = np.take_along_axis(np.atleast_2d(features), _PLACES[poses], axis=1)
    return np.asarray(posed * _SIGNS[poses])
