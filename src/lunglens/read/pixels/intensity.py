"""From stored values to the units of a study, whatever the container."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lunglens.errors import ReadError
from lunglens.geometry.placement import Placement
from lunglens.read.pixels.field import find_field
from lunglens.read.pixels.lut import Value, as_lut
from lunglens.study import Decoded, Pixels, Units

SAMPLE_SIDE = 256  # statistics need no more pixels than this square holds
CLIPPED_SHARE = 0.001  # at each end, so that a few dead or hot pixels do not set the range
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

LOWEST_HU = -1024  # scanners fill the corners with this or with anything lower
AIR_HU = (-1100, -700)
TISSUE_HU = (-200, 200)
LEAST_SHARE = 0.02  # of a slice's pixels, for air and for soft tissue each
WHITE_LEVELS = (1, 255, 1023, 4095, 65535)
TISSUE_BRIGHTNESS = 0.8  # a lung window shows soft tissue nearly white
LEAST_TISSUE_SHARE = 0.05


class CtScale(NamedTuple):
    units: Units
    white: float = 255  # the top of the window, if the units are not HU


HU, EIGHT_BIT = CtScale("hu"), CtScale("display")


def sample(pixels: NDArray[Value], film: Placement | None = None) -> NDArray[Value]:
    """Return an even spread of the pixels of an image, or of the film in it."""
    if film and film.is_skewed:
        across = (np.arange(SAMPLE_SIDE) + 0.5) / SAMPLE_SIDE
        x, y = film.in_picture(np.dstack(np.meshgrid(across, across))).clip(0, 1 - 1e-9).T
        return pixels[(y * pixels.shape[0]).astype(int), (x * pixels.shape[1]).astype(int)]
    pixels = film.cut(pixels) if film else pixels
    step = max(1, min(pixels.shape) // SAMPLE_SIDE)
    return pixels[::step, ::step]


def finite(pixels: Pixels) -> Pixels:
    """Give pixels that are not numbers the darkest value, in place."""
    valid = np.isfinite(pixels)
    if not valid.any():
        raise ReadError("No pixel holds a number.")
    if not valid.all():
        pixels[~valid] = pixels[valid].min()
    return pixels


def rescaled(pixels: Pixels, black: float, white: float) -> Pixels:
    """Map `black` to 0 and `white` to 1 and clip, in place."""
    pixels -= np.float32(black)
    pixels /= np.float32(white - black or 1)
    return np.clip(pixels, 0, 1, out=pixels)


def stretched(pixels: Pixels, sampled: "Pixels | None" = None) -> Pixels:
    """Spread an X-ray over 0 to 1, in place, going by the given sample of it or by its own.

    Every X-ray goes through this, 8-bit ones too. The result is the same for any gain and offset,
    so bit depth, which files often misstate or do not state, cannot change it.
    """
    sampled = sample(pixels) if sampled is None else sampled
    black, white = np.quantile(sampled, [CLIPPED_SHARE, 1 - CLIPPED_SHARE])
    return rescaled(pixels, black, white)


def xray(stored: NDArray[Any]) -> Decoded:
    """Find an X-ray's film and stretch the picture by that alone, perhaps in place."""
    height, width = stored.shape
    stored, _, film = find_field(stored)
    values, indices = as_lut(stored)
    sampled = sample(stored, film).astype(np.float32)
    return Decoded(stretched(values, sampled), (height, width), indices, film)


def share_within(pixels: Pixels, low: float, high: float) -> float:
    values = sample(pixels)
    return float(np.mean((values >= low) & (values <= high)))


def looks_like_hu(pixels: Pixels) -> bool:
    """Say whether a slice has both air and soft tissue where Hounsfield units put them."""
    return min(share_within(pixels, *AIR_HU), share_within(pixels, *TISSUE_HU)) >= LEAST_SHARE


def not_hu(pixels: Pixels) -> ReadError:
    hint = " The rescale intercept seems to be lost." if looks_like_hu(pixels - 1024) else ""
    return ReadError(
        f"The values run from {pixels.min():g} to {pixels.max():g}, which is not CT in Hounsfield "
        f"units (air at -1000, water at 0).{hint} Export the scan in HU."
    )


def white_level(brightest: float) -> float:
    """Return the top of the usual range that holds the values."""
    return next((white for white in WHITE_LEVELS if brightest <= white), float(brightest))


def ct_scale(pixels: Pixels) -> CtScale:
    """Return the units of a CT slice that states none, and its white level if it is windowed."""
    if looks_like_hu(pixels):
        return HU
    white = white_level(pixels.max())
    is_windowed = share_within(pixels, TISSUE_BRIGHTNESS * white, white) >= LEAST_TISSUE_SHARE
    if pixels.min() >= 0 and white in WHITE_LEVELS and is_windowed:
        return CtScale("display", white)
    raise not_hu(pixels)


def in_units(pixels: Pixels, scale: CtScale | None) -> Pixels:
    """Finish an X-ray, which has no scale, or a CT slice, whose greys have a meaning; in place."""
    if scale is None:
        return xray(pixels).values
    if scale.units == "hu":
        return np.maximum(pixels, LOWEST_HU, out=pixels)
    return rescaled(pixels, 0, scale.white)
