"""The field of an X-ray: the part that a shutter or a collimator leaves open."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from lunglens.geometry.placement import Placement
from lunglens.read.pixels.anatomy import Lut, Mask, as_floats, between, glance, thumbnail
from lunglens.read.pixels.film import DARK, PLAIN_SPREAD, find_film

CORNER_SHARES = (0.02, 0.4)  # of a field's bounding box; a circle leaves 0.21
MOST_ASYMMETRY = 0.3  # of the corners; those of a skewed film or a body do not mirror each other


def find_field(
    pixels: NDArray[Any], to_greys: Lut = as_floats, shown: Mask | None = None
) -> tuple[NDArray[Any], Mask | None, Placement | None]:
    """Return the pixels with all but the field black, the field, and where the film lies in it.

    `shown` is the opening of a shutter, which bounds the film however little it hides.
    """
    shown = _round_field(pixels, to_greys) if shown is None else shown
    if shown is None:
        return pixels, None, find_film(pixels, to_greys)
    pixels, box = blackened(pixels, shown, to_greys), Placement.around(shown)
    return pixels, shown, box.narrowed(find_film(box.cut(pixels), to_greys) or Placement())


def blackened(pixels: NDArray[Any], shown: Mask, to_greys: Lut) -> NDArray[Any]:
    """Give the pixels that are not shown the darkest value among the others."""
    seen = pixels[shown]
    ends = np.array([seen.min(), seen.max()])
    return np.where(shown, pixels, ends[to_greys(ends).argmin()])


def _round_field(pixels: NDArray[Any], to_greys: Lut) -> Mask | None:
    """Find a round or regular field on a light ground, which a crop would leave in its corners."""
    corners = glance(pixels, to_greys, 9)[::8, ::8]
    if np.ptp(corners) > PLAIN_SPREAD or corners.min() <= DARK:
        return None
    greys = thumbnail(pixels, to_greys).greys
    differs = np.abs(greys - greys[0, 0]) > 2 * PLAIN_SPREAD
    # Whatever lies between such pixels, as an opaque lung may, is inside.
    field = between(differs) | between(differs.T).T
    if not field.any():
        return None
    outside = ~Placement.around(field).cut(field)
    asymmetry = max(np.mean(outside & ~np.flip(outside, axis)) for axis in (0, 1))
    is_cornered = outside[[0, -1]][:, [0, -1]].all()
    least, most = CORNER_SHARES
    if not (is_cornered and max(least, asymmetry / MOST_ASYMMETRY) < outside.mean() < most):
        return None
    inner = Image.fromarray(field).convert("L").filter(ImageFilter.MinFilter(3))  # the rim is mixed
    shown = np.asarray(inner.resize(pixels.shape[::-1], Image.Resampling.BILINEAR)) > 192
    return shown if shown.any() else None
