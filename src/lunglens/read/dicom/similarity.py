"""What CT pixels settle where headers cannot: one image sent twice, or two bodies."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from lunglens.errors import LungLensError
from lunglens.read.dicom.header import Frame, locations_mm
from lunglens.read.dicom.pixels.decoders import CtDecoder
from lunglens.study import Pixels

if TYPE_CHECKING:
    from lunglens.system.workers import Workers

SIDE = 32  # a pixel is then about 1 cm: noise averages out, and a small lesion does not
AIR_TO_BONE_HU = (-1000, 400)
LUNG_WINDOW_WIDTH_HU = 1500
# The corners, where text may be burnt in, lie outside the scanner's round field.
FIELD = np.hypot(*np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]) <= 1
SAME_IMAGE_HU = 40  # at any pixel; slices 2 mm apart differ somewhere by over 100
# Mean differences between thumbnails: two bodies' start at 120. One body's grow with the distance
# between its slices, to about 130 at the 10 mm of the thickest slices in use.
OTHER_BODY_HU, HU_PER_MM, THICKEST_MM = 80, 5, 10


class Thumbnails:
    """Compares slices, decoding each once. A slice that does not decode differs by NaN."""

    def __init__(self, workers: "Workers | None") -> None:
        self._workers = workers
        self._kept: dict[CtDecoder, Pixels] = {}

    def are_one_image(self, first: Frame, second: Frame) -> bool:
        """Say whether two slices differ by no more than lossy packing or a small edit makes."""
        return bool(abs(self._of(first) - self._of(second))[FIELD].max() < SAME_IMAGE_HU)

    def mean_difference_hu(self, first: Frame, second: Frame) -> float:
        return float(abs(self._of(first) - self._of(second)).mean())

    def are_two_bodies(self, first: Frame, second: Frame, farthest_mm: float = THICKEST_MM) -> bool:
        """Say whether neighbours differ by more than their distance, up to a limit, explains."""
        distance_mm = min(np.ptp(locations_mm([first, second])), farthest_mm)
        return bool(
            self.mean_difference_hu(first, second) > OTHER_BODY_HU + HU_PER_MM * distance_mm
        )

    def _of(self, frame: Frame) -> Pixels:
        decoder = CtDecoder(((frame.header.file, frame.number or None),), frame.header.units)
        if decoder not in self._kept:
            small: object = None
            with suppress(LungLensError):
                pool = self._workers
                small = pool.submit(_thumbnail, decoder).result() if pool else _thumbnail(decoder)
            blank = np.full((SIDE, SIDE), np.nan, np.float32)
            self._kept[decoder] = small if isinstance(small, np.ndarray) else blank
        return self._kept[decoder]


def _thumbnail(decoder: CtDecoder) -> Pixels:
    pixels = next(decoder([0]))
    hu = pixels.clip(*AIR_TO_BONE_HU) if decoder.units == "hu" else pixels * LUNG_WINDOW_WIDTH_HU
    return np.asarray(Image.fromarray(hu).resize((SIDE, SIDE), Image.Resampling.BOX))
