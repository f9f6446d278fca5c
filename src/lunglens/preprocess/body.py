"""Finding the trunk in a CT slice."""

import numpy as np
from numpy.typing import NDArray

from lunglens.preprocess.greys import Grey, resize
from lunglens.study import Box

BODY_SEARCH_SIDE = 128  # the body's outline needs no more
TISSUE_GREY = 140  # about -530 HU in a lung window: above lung and air, below fat
SMALLEST_BODY_PART = 0.25  # of the largest piece; the couch and cables are smaller
SMALLEST_BODY_SIDE = 0.3  # of the image's side; anything less is not a trunk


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
