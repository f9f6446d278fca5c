"""Where a picture shows anatomy, and whether that is a whole chest.

Anatomy is where the grey rises or falls steadily over several pixels, which plain borders, noise,
text and buttons do not. All is relative to its own contrast, so gain and offset change nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats: TypeAlias = NDArray[np.float32]
Mask: TypeAlias = NDArray[np.bool_]
Lut: TypeAlias = Callable[[NDArray[Any]], Floats]  # from stored values to new greys, bone bright

SEARCH_SIDE = 136  # about the side of the thumbnail
CELL = 4  # pixels of the thumbnail, on a side, in which anatomy is counted
RUN = 4  # steps of one sign; noise makes such a run at one pixel in sixty
CORE_BULK = 0.8  # of the peak's
LEAST_STEP, LEAST_RISE = 0.002, 0.05  # of the contrast: at each step of a run, and over all of it

# The left half of the mean frontal chest X-ray of the starter's train split, column by column.
HALF_CHEST = np.transpose(
    [
        [0, 4, 5, 4, 4, 3, 2, 2],
        [1, 4, 5, 5, 5, 5, 6, 7],
        [2, 3, 2, 3, 4, 6, 8, 8],
        [5, 4, 4, 5, 7, 8, 9, 9],
    ]
)
CHEST = np.hstack([HALF_CHEST, HALF_CHEST[:, ::-1]])
LEAST_CHEST = 0.45  # 99 films in 100 correlate with it by more
CLEAR_GAIN = 0.1  # about 1 film in 100 gains this much by losing part of its lungs


class Thumbnail(NamedTuple):
    greys: Floats  # the anatomy runs from about 0 to 1
    anatomy: Mask
    scale: int  # the picture's pixels to one of these


def as_floats(pixels: NDArray[Any]) -> Floats:
    return pixels.astype(np.float32)


def glance(pixels: NDArray[Any], to_greys: Lut, side: int) -> Floats:
    """Return an even spread of pixels, the four corners among them, from 0 to 1."""
    rows, columns = (np.linspace(0, length - 1, side).astype(int) for length in pixels.shape)
    greys = to_greys(pixels[np.ix_(rows, columns)])
    return np.asarray((greys - greys.min()) / (np.ptp(greys) or 1))


def thumbnail(pixels: NDArray[Any], to_greys: Lut = as_floats) -> Thumbnail:
    """Return a picture made small, and where it shows anatomy."""
    scale = max(1, round(pixels.size**0.5 / SEARCH_SIDE))
    stride = max(1, scale // 3)  # three by three pixels average enough noise away
    picture = Image.fromarray(to_greys(pixels[::stride, ::stride]))
    greys = np.asarray(picture.reduce(scale // stride))
    runs = [_runs(greys), tuple(each.T for each in _runs(greys.T))]
    least_step, rise = (np.maximum(*pair) for pair in zip(*runs, strict=True))
    is_dense = enlarged(anatomy_density(least_step > 0), greys.shape) > 0.5
    steady = np.sort(greys[(least_step > 0) & is_dense])
    dark, bright = steady[[len(steady) // 50, -1 - len(steady) // 50]] if len(steady) else (0, 0)
    contrast = np.float32(bright - dark or 1)
    anatomy = (least_step > LEAST_STEP * contrast) & (rise > LEAST_RISE * contrast)
    anatomy &= rise - RUN * least_step > RUN * LEAST_STEP * contrast  # a shaded border is even
    return Thumbnail((greys - dark) / contrast, anatomy, stride * (scale // stride))


def chest_correlation(greys: Floats) -> float:
    """Return how much an image is like one whole, upright chest. Films give 0.5 to 0.95."""
    cells = np.asarray(Image.fromarray(greys).resize(CHEST.shape, Image.Resampling.BOX))
    return float(np.corrcoef(cells.ravel(), CHEST.ravel())[0, 1]) if np.ptp(cells) else 0


def _runs(greys: Floats) -> tuple[Floats, Floats]:
    """Return the least step and the rise of the run down through each pixel, if it is steady."""
    least, rise = np.zeros_like(greys), np.zeros_like(greys)
    if (count := len(greys) - RUN) > 0:
        steps, middle = greys[1:] - greys[:-1], slice(RUN // 2, RUN // 2 + count)
        low, high = np.minimum(steps[:-1], steps[1:]), np.maximum(steps[:-1], steps[1:])
        least[middle] = np.maximum(np.minimum(low[:-2], low[2:]), -np.maximum(high[:-2], high[2:]))
        rise[middle] = np.abs(greys[RUN:] - greys[:count]) * (least[middle] > 0)
    return least, rise


def blurred(values: NDArray[Any], width: int) -> Floats:
    """Return the mean of the square around each value, with zeros beyond the array."""
    for _ in range(2):
        sums = np.zeros((len(values) + width, values.shape[1]), np.float32)
        sums[width // 2 + 1 : -(width // 2)] = values
        sums = sums.cumsum(axis=0)
        values = (sums[width:] - sums[:-width]).T / width
    return values


def between(mask: Mask) -> Mask:
    """Return all that has some of the mask both above and below it."""
    return np.logical_or.accumulate(mask) & np.logical_or.accumulate(mask[::-1])[::-1]


def anatomy_density(anatomy: Mask) -> Floats:
    """Return, from 0 to 1, how surely each cell lies in anatomy."""
    cells = np.asarray(Image.fromarray(anatomy.astype(np.float32)).reduce(CELL))
    return np.clip(4 * cells - 0.4, 0, 1)


def enlarged(cells: Floats, shape: tuple[int, ...]) -> Floats:
    return cells.repeat(CELL, 0).repeat(CELL, 1)[: shape[0], : shape[1]]


def core_of(anatomy: Mask) -> NDArray[np.intp]:
    """Return a box in the largest mass of anatomy. Icons and thumbnails are smaller."""
    density = anatomy_density(anatomy)
    bulk = enlarged(blurred(blurred(density, 11) * (density + 1), 9), anatomy.shape)
    row, column = np.unravel_index(bulk.argmax(), bulk.shape)
    ends = []
    for line, peak in ((bulk[row], column), (bulk[:, column], row)):
        low = np.r_[-1, np.flatnonzero(line < CORE_BULK * line[peak]), len(line)]
        ends.append((low[low < peak][-1] + 1, low[low > peak][0]))
    return np.ravel(ends, order="F")
