"""Decoding a large JPEG or JPEG 2000 at a fraction of its size, which skips most of the work."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def shrink_factor(shape: tuple[int, ...], least_side: int | None) -> int:
    """Return the largest power of two that leaves both sides at least this long."""
    return 1 << max(0, (min(shape) // least_side).bit_length() - 1) if least_side else 1


def draft(image: Image.Image, factor: int) -> None:
    """Let an open picture decode smaller, if it is a JPEG. Pillow goes down to an eighth."""
    image.draft(None, (image.width // factor, image.height // factor))


def shrunk_jpeg(encoded: bytes, shape: tuple[int, int], factor: int) -> NDArray[Any]:
    with _opened(encoded, "JPEG", shape) as image:
        draft(image, factor)
        return np.asarray(image.convert("L"))


def shrunk_jpeg_2000(
    encoded: bytes, shape: tuple[int, int], precision: int, factor: int
) -> NDArray[Any]:
    """Decode only the coarse levels of an unsigned grey image. Raises OSError if it has too few."""
    with _opened(encoded, "JPEG2000", shape) as image:
        # Pillow rounds the smaller size where OpenJPEG rounds it up, and fails unless they agree.
        while any(0 < side % factor < factor // 2 for side in image.size):
            factor //= 2
        image.reduce = factor.bit_length() - 1  # type: ignore[method-assign, assignment]
        image.load()
        array = np.asarray(image)
    return array >> (8 * array.itemsize - precision)  # Pillow fills the top bits


def _opened(encoded: bytes, form: str, shape: tuple[int, int]) -> Image.Image:
    image = Image.open(io.BytesIO(encoded), formats=[form])
    if image.size[::-1] != shape or len(image.getbands()) > 1:
        raise OSError("the codestream is not the grey image that its header describes")
    return image
