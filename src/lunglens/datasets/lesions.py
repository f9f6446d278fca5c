"""Where an example's lesions lie, from its mask or its boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.errors import ReadError
from lunglens.study import Box

LESION_GREY = 192  # masks mark lesions white; some mark the lungs mid-grey as well


def lesion_mask(
    mask: Path | None, boxes: Sequence[Box], shape: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Return the lesions of an image of the given shape. A mask may hold 0 and 1, or 0 and 255."""
    lesions = np.zeros(shape, dtype=bool)
    if mask:
        try:
            with Image.open(mask) as picture:
                grey = np.asarray(
                    picture.convert("L").resize(shape[::-1], Image.Resampling.NEAREST)
                )
        except OSError as error:
            raise ReadError(f"the mask {mask} is not a readable picture.") from error
        lesions = grey >= (1 if grey.max() == 1 else LESION_GREY)
    for box in boxes:
        lesions[max(box.top, 0) : box.bottom, max(box.left, 0) : box.right] = True
    return lesions
