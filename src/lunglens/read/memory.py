"""Studies from arrays and data sets that are already in memory."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lunglens.errors import ReadError, UsageError
from lunglens.read.files import File, Found, Place, failed, reading, short_id
from lunglens.read.limits import check_size
from lunglens.read.pixels import intensity
from lunglens.study import Decoded, Kind, LeftOut, Pixels, Study, Units

if TYPE_CHECKING:
    from pydicom import Dataset

ARRAY_SOURCE, DATASET_SOURCE = "array", "dataset"
SMALLEST_SIDE = 5  # a shorter last axis holds colours


@dataclass(frozen=True, eq=False)
class ArrayDecoder:
    slices: NDArray[Any]
    ct_scale: intensity.CtScale | None

    def __call__(self, indices: Sequence[int]) -> Iterator[Pixels]:
        for index in indices:
            pixels = intensity.finite(np.array(self.slices[index], np.float32, order="C"))
            yield intensity.in_units(pixels, self.ct_scale)

    def decoded(self, least_side: int | None) -> Decoded:
        return intensity.xray(intensity.finite(np.array(self.slices[0], np.float32, order="C")))


def study_from_array(
    array: ArrayLike, *, kind: Kind | None = None, units: Units | None = None
) -> Study:
    """Return an image (rows, columns, maybe colours) or a scan (slices, rows, columns) as a study.

    Bone is bright. CT is axial, head first and front up, in HU or in a lung window.
    """
    from lunglens.read.pictures.modality import UNSETTLED, look_of

    with reading(ARRAY_SOURCE):
        slices = _as_slices(np.asarray(array))
        middle = intensity.finite(np.array(slices[len(slices) // 2], np.float32))
        if kind is None:
            is_ct = units == "hu" or look_of(middle).is_ct
            if is_ct is None or (len(slices) > 1 and not is_ct):
                raise ReadError(UNSETTLED.replace("--as ", "kind="))
            kind = "xray" if not is_ct else "ct-scan" if len(slices) > 1 else "ct-slice"
        if kind != "ct-scan" and len(slices) > 1:
            raise ReadError(f"One {kind} has two axes, but this has the shape {slices.shape}.")
        scale = None if kind == "xray" else _ct_scale(slices, middle, units)
    if kind == "xray" and units == "hu":
        raise UsageError("an X-ray has no Hounsfield units.")
    return Study(
        id=short_id(kind, slices.shape, sha256(slices.data).hexdigest()),
        source=ARRAY_SOURCE,
        kind=kind,
        units=scale.units if scale else "display",
        files=(ARRAY_SOURCE,) * len(slices),
        decoder=ArrayDecoder(slices, scale),
    )


def _as_slices(array: NDArray[Any]) -> NDArray[Any]:
    """Return a private copy with the axes slices, rows and columns."""
    if array.dtype.kind not in "iuf":
        raise ReadError(f"Pixels must be numbers, not {array.dtype}.")
    if array.ndim in (3, 4) and 0 < array.shape[-1] < SMALLEST_SIDE:
        grey = array[..., :3] @ intensity.LUMA if array.shape[-1] >= 3 else array[..., 0]
        array = grey if array.dtype.kind == "f" else np.rint(grey).astype(array.dtype)
    if array.ndim not in (2, 3):
        raise ReadError(f"An image has two axes and a scan three, not the shape {array.shape}.")
    slices = array[None] if array.ndim == 2 else array
    count, rows, columns = slices.shape
    check_size(rows, columns, count)
    return np.array(slices, order="C")


def _ct_scale(slices: NDArray[Any], middle: Pixels, units: Units | None) -> intensity.CtScale:
    if units == "hu":
        return intensity.HU
    if slices.dtype == np.uint8:
        return intensity.EIGHT_BIT
    if units == "display":
        return intensity.CtScale("display", intensity.white_level(np.nanmax(slices)))
    return intensity.ct_scale(middle)


def study_from_dataset(dataset: "Dataset", *, kind: Kind | None = None) -> Found:
    """Read a pydicom data set exactly as its file would be read."""
    from lunglens.read.dicom.studies import DicomCollector

    buffer = io.BytesIO()
    try:
        with reading():
            stated = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
            known = stated or None not in dataset.original_encoding
            dataset.save_as(buffer, implicit_vr=None if known else True)
    except ReadError as error:
        return failed(DATASET_SOURCE, error)
    collector = DicomCollector(kind)
    file = File(DATASET_SOURCE, "", buffer.tell(), content=buffer.getvalue())
    found = [*collector.add(file, Place()), *(item for _, item in collector.finish())]
    rows = [item for item in found if not isinstance(item, LeftOut)]
    if len(rows) > 1:
        return failed(DATASET_SOURCE, f"It holds {len(rows)} studies; save it and screen the file.")
    return (rows or found)[0]
