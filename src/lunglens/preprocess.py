"""From a study's pixels to what a network sees. Training and screening both call `prepare`."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from pydantic import BaseModel, ConfigDict, Field

from lunglens.errors import ReadError
from lunglens.read.codes import spelled_out
from lunglens.study import Box, Pixels, Study, Units

Grey: TypeAlias = NDArray[np.uint8]

LEAST_READ_SIDE = 700  # enough for a report's picture, so that one decoding serves both
BODY_SEARCH_SIDE = 128  # the body's outline needs no more
TISSUE_GREY = 140  # about -530 HU in a lung window: above lung and air, below fat
SMALLEST_BODY_PART = 0.25  # of the largest piece; the couch and cables are smaller
SMALLEST_BODY_SIDE = 0.3  # of the image's side; anything less is not a trunk


class Preprocessing(BaseModel):
    """How a model's input is made. It travels with the weights."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: int = Field(default=224, ge=16, le=1024)
    window_level_hu: float = -600
    window_width_hu: float = Field(default=1500, gt=0)
    crop: Literal["none", "body"] = "none"
    # A Gaussian's sigma, in the network's pixels. Fine detail can give an image's source away.
    smooth: float = Field(default=0, ge=0, le=8)


class Prepared(NamedTuple):
    pixels: Grey
    # The part of the original that `pixels` shows: left, top, right, bottom, from 0 to 1.
    region: tuple[float, float, float, float]


def to_grey(pixels: Pixels, units: Units, settings: Preprocessing) -> Grey:
    """Return the image in 8 bits; HU go through the model's own window."""
    if units == "hu":
        scaled = pixels - np.float32(settings.window_level_hu - settings.window_width_hu / 2)
        scaled *= np.float32(255 / settings.window_width_hu)
    else:
        scaled = pixels * np.float32(255)
    scaled += np.float32(0.5)
    return np.clip(scaled, 0, 255, out=scaled).astype(np.uint8)


def read_grey(
    study: Study, settings: Preprocessing, least_side: int | None = LEAST_READ_SIDE
) -> tuple[Grey, tuple[int, int]]:
    """Decode an image, smaller where that is quicker, and return it with its shape in the file."""
    values, full_shape, codes = study.decoded(least_side and max(least_side, 2 * settings.size))
    return spelled_out(to_grey(values, study.units, settings), codes), full_shape


def resize(grey: Grey, width: int, height: int) -> Grey:
    """Resize with antialiasing."""
    return np.asarray(Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR))


def body_mask(grey: Grey) -> NDArray[np.bool_]:
    """Return the trunk of a lung-window CT slice, lungs included, on a small square grid."""
    from scipy import ndimage  # slow to import, and X-rays never need it

    tissue = resize(grey, BODY_SEARCH_SIDE, BODY_SEARCH_SIDE) > TISSUE_GREY
    # Filling first keeps a thin chest wall; the opening then takes off the couch.
    pieces, count = ndimage.label(
        ndimage.binary_opening(ndimage.binary_fill_holes(tissue), None, 2)
    )
    areas = np.bincount(pieces.ravel(), minlength=2)
    areas[0] = 0
    return (areas >= SMALLEST_BODY_PART * areas.max())[pieces] if count else np.ones_like(tissue)


def body_box(grey: Grey) -> Box:
    """Return the body's bounding box in a CT slice, or the whole image if it shows no trunk."""
    height, width = grey.shape
    mask = body_mask(grey)
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if min(np.ptp(rows), np.ptp(columns)) < SMALLEST_BODY_SIDE * BODY_SEARCH_SIDE:
        return Box(0, 0, width, height)
    left, right = np.array([columns[0], columns[-1] + 1]) * width // BODY_SEARCH_SIDE
    top, bottom = np.array([rows[0], rows[-1] + 1]) * height // BODY_SEARCH_SIDE
    return Box(int(left), int(top), int(right), int(bottom))


def prepare(grey: Grey, settings: Preprocessing, box: Box | None = None) -> Prepared:
    """Crop to the given box, or as the model asks, and resize to the network's square."""
    height, width = grey.shape
    if box is None:
        box = body_box(grey) if settings.crop == "body" else Box(0, 0, width, height)
    if not (0 <= box.left < box.right <= width and 0 <= box.top < box.bottom <= height):
        raise ReadError(f"the crop box {tuple(box)} does not lie in the {width} x {height} image.")
    cropped = grey[box.top : box.bottom, box.left : box.right]
    region = (box.left / width, box.top / height, box.right / width, box.bottom / height)
    pixels = resize(cropped, settings.size, settings.size)
    if settings.smooth:
        pixels = np.asarray(
            Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(settings.smooth))
        )
    return Prepared(pixels, region)
