"""Reading a large X-ray at a fraction of its size, all that a network or a report needs."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.study import Pixels

MOST_JPEG_SHRINK = 8


def shrink_factor(shape: tuple[int, ...], least_side: int | None) -> int:
    """Return the largest power of two that leaves both sides at least this long."""
    return 1 << max(0, (min(shape) // least_side).bit_length() - 1) if least_side else 1


def shrunk(array: NDArray[Any], factor: int) -> Pixels:
    """Return the means of whole squares. Pillow's `reduce` is ten times slower, through floats."""
    if factor == 1:
        return array.astype(np.float32, copy=False)
    height, width = (side // factor * factor for side in array.shape)
    rows = array[:height, :width].reshape(-1, factor, width).sum(axis=1, dtype=np.float32)
    sums = rows[:, ::factor].copy()
    for column in range(1, factor):
        sums += rows[:, column::factor]
    sums /= factor**2
    return sums


def draft(image: Image.Image, factor: int) -> int:
    """Let an open JPEG decode smaller, and return by how much it is still to be shrunk."""
    width, height = image.size
    scale = min(factor, MOST_JPEG_SHRINK)
    image.draft(None, (width // scale, height // scale))
    return factor // round(width / image.width)


def shrunk_jpeg(encoded: bytes, factor: int) -> Pixels:
    with Image.open(io.BytesIO(encoded), formats=["JPEG"]) as image:
        rest = draft(image, factor)
        return shrunk(np.asarray(image.convert("L")), rest)


def shrunk_jpeg_2000(encoded: bytes, precision: int, factor: int) -> Pixels:
    """Decode only the coarse levels of an unsigned grey image. Raises OSError if it has too few."""
    with Image.open(io.BytesIO(encoded), formats=["JPEG2000"]) as image:
        # Pillow rounds the smaller size where OpenJPEG rounds it up, and fails unless they agree.
        scale = factor
        while any(0 < side % scale < scale // 2 for side in image.size):
            scale //= 2
        image.reduce = scale.bit_length() - 1  # type: ignore[method-assign, assignment]
        image.load()
        array = np.asarray(image)
    stored = array >> (8 * array.itemsize - precision)  # Pillow fills the top bits
    return shrunk(stored, factor // scale)
