"""Eigen-CAM (Muhammad and Yeasin, 2020), with its sign fixed by the model's own answer."""

import math
from collections.abc import Callable

import numpy as np

from lunglens.runtime.engine import unit_range
from lunglens.runtime.outputs import Floats


def eigen_cam(grids: Floats, tokens: Floats, support: Callable[[Floats], Floats]) -> Floats:
    """Project each grid [cells, channels] on its first principal component.

    A component's sign is arbitrary. `tokens` are the cells as the network averages them, and
    `support` says how much such an average speaks for the label. Each map is turned so that an
    average which leans to its high cells speaks for it more than one which leans to its low cells.
    """
    cells, spreads, _ = np.linalg.svd(grids - grids.mean(axis=1)[:, None], full_matrices=False)
    first, means = cells[:, :, 0], tokens.mean(axis=1)
    leanings = np.einsum("nc,ncw->nw", first, tokens) / math.sqrt(first.shape[1])
    signs = np.where(support(means + leanings) >= support(means - leanings), 1, -1)
    return as_maps(first * spreads[:, :1] * signs[:, None])


def as_maps(cells: Floats) -> Floats:
    """Return the positive part of each row as a square map, scaled 0 to 1."""
    side = math.isqrt(cells.shape[1])
    return unit_range(np.maximum(cells, 0, dtype=np.float32).reshape(-1, side, side))
