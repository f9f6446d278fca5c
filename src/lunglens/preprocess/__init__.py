"""From a study's pixels to what a network sees, the same for training and screening."""

from lunglens.preprocess.body import BODY_SEARCH_SIDE, body_box, body_mask
from lunglens.preprocess.greys import Grey, Preprocessing, resize, to_grey
from lunglens.preprocess.inputs import LEAST_READ_SIDE, Prepared, prepare, read_picture

__all__ = [
    "BODY_SEARCH_SIDE",
    "LEAST_READ_SIDE",
    "Grey",
    "Prepared",
    "Preprocessing",
    "body_box",
    "body_mask",
    "prepare",
    "read_picture",
    "resize",
    "to_grey",
]
