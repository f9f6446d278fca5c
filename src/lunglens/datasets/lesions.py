"""Where an example's lesions lie, from its mask or its boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.errors import ReadError
from lunglens.study import Box

LUNG_GREY = 128  # a mask may mark the lungs at this value, and lesions in white
LESION_GREY = 192


def lesion_mask(
    mask: Path | None, boxes: Sequence[Box], shape: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Return the lesions of an image of the given shape. A mask may hold 0 and 1, or 0 and 255."""
    lesions = np.zeros(shape, dtype=bool)
    if mask:
        try:
            with Image.open(mask) as picture:
                plain = picture if picture.mode == "P" else picture.convert("L")
                grey = np.asarray(plain.resize((shape[1], shape[0]), Image.Resampling.NEAREST))
        except OSError as error:
            raise ReadError(f"the mask {mask} is not a readable picture.") from error
        lesions = grey >= (LESION_GREY if grey.max() >= LUNG_GREY else 1)
    for box in boxes:
        if box.left >= shape[1] or box.top >= shape[0]:
            raise ReadError(
                f"the lesion box {tuple(box)} lies outside the {shape[1]} x {shape[0]} image. "
                "Give boxes in the pixels of the image as it is stored."
            )
        lesions[max(box.top, 0) : box.bottom, max(box.left, 0) : box.right] = True
    return lesions
