"""Eigen-CAM (Muhammad and Yeasin, 2020), with its sign fixed by the model's own answer."""

import math
from collections.abc import Callable

import numpy as np

from lunglens.runtime.engine import Floats, unit_range


def eigen_cam(grids: Floats, support: Callable[[Floats], Floats]) -> Floats:
    """Project each grid [cells, channels] on its first principal component, scaled 0 to 1.

    A component's sign is arbitrary. `support` says how much a vector of features speaks for the
    label, and each map is turned so that its high side speaks for it more than its low side.
    """
    means = grids.mean(axis=1)
    cells, spreads, directions = np.linalg.svd(grids - means[:, None], full_matrices=False)
    steps = directions[:, 0] * spreads[:, :1] / math.sqrt(grids.shape[1])  # one deviation
    signs = np.where(support(means + steps) >= support(means - steps), 1, -1)
    side = math.isqrt(grids.shape[1])
    maps = cells[:, :, 0] * spreads[:, :1] * signs[:, None]
    return unit_range(np.maximum(maps, 0, dtype=np.float32).reshape(-1, side, side))
