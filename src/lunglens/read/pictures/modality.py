"""Telling a CT slice from an X-ray by a thumbnail, as pictures state no modality.

A slice is flat dark and flat bright with sharp edges between; a projection has every grey and
soft edges. The measures below ignore layout, so cropping does not matter.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.read.pixels import intensity
from lunglens.read.pixels.film import find_film
from lunglens.study import Pixels

UNSETTLED = (
    "Its content does not show whether this is an X-ray or CT; "
    "give --as xray, --as ct-slice or --as ct-scan."
)

SIDE = 64
FRAME_SPREAD = 0.02  # a row or column with less variation is a border
GREY_BANDS = (-0.25, 0.1, 0.3, 0.7, 0.9, 1.1)  # where the dark part's mean is 0, the bright's 1
EDGE_QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.97)
SETTLED_LOG_ODDS = 1.0
FRAMED_XRAY_LOG_ODDS = -2  # a part of a picture must be plainer, to overrule the whole

# Logistic regression on `measures`, from scripts/fit_picture_kind.py.
WEIGHTS = np.ravel(
    [
        [-0.18, 0.95, 0.79, -8.15, -4.02, 5.79, -3.71, -0.94, -2.14, -3.8, 2.43, 9.05],
        [-5.53, -4.03, -1.26, -7.71, -5.88, 5.3, 2.2, -0.71, 0.73, -1.15, 4.63, 3.87],
    ]
)
BIAS = 1.37


@dataclass(frozen=True)
class Look:
    thumbnail: Pixels
    ct_log_odds: float

    @property
    def is_ct(self) -> bool | None:
        """None where the picture could be either."""
        return None if abs(self.ct_log_odds) < SETTLED_LOG_ODDS else self.ct_log_odds > 0


def thumbnail(pixels: Pixels) -> Pixels:
    """Return a small square from 0 to 1, without any plain border."""
    if pixels.min() < intensity.LOWEST_HU and intensity.looks_like_hu(pixels):
        pixels = np.maximum(pixels, intensity.LOWEST_HU)
    small = intensity.stretched(_resized(pixels, 2 * SIDE))
    rows, columns = (np.flatnonzero(np.ptp(small, axis) > FRAME_SPREAD) for axis in (1, 0))
    if min(len(rows), len(columns)) > SIDE // 2:
        small = small[rows[0] + 1 : rows[-1], columns[0] + 1 : columns[-1]]
    return _resized(small, SIDE)


def _resized(pixels: Pixels, side: int) -> Pixels:
    return np.array(Image.fromarray(pixels).resize((side, side), Image.Resampling.BOX))


def measures(small: Pixels) -> NDArray[np.float64]:
    """Describe a thumbnail's greys and edges, over all of it and over its middle."""
    middle = small[SIDE // 6 : -SIDE // 6, SIDE // 6 : -SIDE // 6]
    dark, bright = _two_greys(small)
    found: list[float] = []
    for part in (small, middle):
        part = (part - dark) / (bright - dark)
        bands = np.bincount(np.searchsorted(GREY_BANDS, part.ravel()), minlength=7) / part.size
        edges = np.hypot(np.diff(part, axis=0)[:, 1:], np.diff(part, axis=1)[1:])
        found += [*np.sqrt(bands), *np.log(np.quantile(edges, EDGE_QUANTILES) + 0.01)]
    return np.array(found)


def _two_greys(small: Pixels) -> tuple[float, float]:
    """Return the means of the dark and the bright pixels, parted as Otsu does."""
    values = np.sort(small, axis=None).astype(float)
    counts = np.arange(1, values.size)
    sums = np.cumsum(values)
    dark, bright = sums[:-1] / counts, (sums[-1] - sums[:-1]) / counts[::-1]
    best = np.argmax(counts * counts[::-1] * (bright - dark) ** 2)
    return float(dark[best]), float(max(bright[best], dark[best] + FRAME_SPREAD))


def look_of(pixels: Pixels) -> Look:
    small = thumbnail(pixels)
    if np.ptp(small) < FRAME_SPREAD:  # a blank goes to the X-ray model, which refuses it
        return Look(small, -np.inf)
    log_odds = _ct_log_odds(small)
    # A film in a frame is flat and sharp-edged too, so it gets a second look without the frame.
    if log_odds > -SETTLED_LOG_ODDS and (film := find_film(pixels)):
        of_film = _ct_log_odds(thumbnail(film.cut(pixels)))
        log_odds = of_film if of_film < FRAMED_XRAY_LOG_ODDS else log_odds
    return Look(small, log_odds)


def _ct_log_odds(small: Pixels) -> float:
    return float(measures(small) @ WEIGHTS + BIAS)


def likeness(first: Look, second: Look) -> float:
    """Return the correlation of two thumbnails."""
    a, b = (look.thumbnail.ravel() - look.thumbnail.mean() for look in (first, second))
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-6))
