"""From a DICOM frame's stored values to HU, or to what a viewer shows."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.utils import get_j2k_parameters

from lunglens.read.dicom.file import numbers, of_frame, read_dicom, states_rescale, text
from lunglens.read.dicom.pixels.bits import rescale_of
from lunglens.read.dicom.pixels.shutter import SHUTTER_IGNORED, hides_chest, shutter_opening
from lunglens.read.dicom.pixels.stored import stored_values
from lunglens.read.files import File
from lunglens.read.pixels import intensity
from lunglens.read.pixels.anatomy import Lut
from lunglens.read.pixels.field import blackened, find_field
from lunglens.read.pixels.lut import as_lut
from lunglens.read.pixels.reduced import shrink_factor, shrunk_jpeg, shrunk_jpeg_2000
from lunglens.study import Decoded, Pixels, Units

LEAST_WINDOW_SHARE = 0.25  # a window that holds less of the image was meant for other pixels
JUMP = 1 / 3  # of the range: a wrap round, spread over two coarse pixels
SAMPLED_ROW_STEP = 16

SCALABLE = (uid.JPEGBaseline8Bit, uid.JPEG2000Lossless, uid.JPEG2000)


def xray_pixels(file: File, least_side: int | None) -> Decoded:
    dataset = read_dicom(file, pixels=True)
    shape = (int(dataset.Rows), int(dataset.Columns))
    is_padded = numbers(dataset, "PixelPaddingValue")  # known only by each pixel's exact value
    stored = None if is_padded else _coarse_levels(dataset, shape, shrink_factor(shape, least_side))
    stored = stored_values(dataset, 0) if stored is None else stored
    to_greys = _plain_lut(dataset, stored)
    if (padding := _padding(dataset, stored)) is not None:
        stored = blackened(stored, ~padding, to_greys)
    shown, notes = shutter_opening(dataset, stored.shape), list[str]()
    if shown is not None and hides_chest(stored, shown, to_greys):
        shown, notes = None, [SHUTTER_IGNORED]
    stored, shown, film = find_field(stored, to_greys, shown)

    sampled = intensity.sample(stored, film)
    is_body = np.ones(sampled.shape, bool) if shown is None else intensity.sample(shown, film)
    if padding is not None:
        is_body = is_body & ~intensity.sample(padding, film)
    body = _modality_values(dataset, 0, sampled[is_body | ~is_body.any()].astype(np.float32))

    values, indices = as_lut(stored)
    values = _through_voi(dataset, _modality_values(dataset, 0, values), body)
    if _is_inverted(dataset):
        np.negative(values, out=values)
    seen = (
        intensity.sample(values, film) if indices is None else values[sampled.view(indices.dtype)]
    )
    return Decoded(intensity.stretched(values, seen), shape, indices, film, tuple(notes))


def _plain_lut(dataset: Dataset, stored: NDArray[Any]) -> Lut:
    """Return the way to greys without a window, which can be chosen only once the film is found."""

    def modality(some: NDArray[Any]) -> Pixels:
        return _modality_values(dataset, 0, some.astype(np.float32))

    table = _voi_table(dataset, modality(intensity.sample(stored)))
    sign = np.float32(-1 if _is_inverted(dataset) else 1)
    if table is None:
        return lambda some: sign * modality(some)
    return lambda some: sign * _looked_up(dataset, table, modality(some))


def _coarse_levels(dataset: Dataset, shape: tuple[int, int], factor: int) -> NDArray[Any] | None:
    """Return shrunk stored values without decoding the fine detail, where the format allows."""
    syntax = dataset.file_meta.TransferSyntaxUID
    is_grey = text(dataset, "PhotometricInterpretation").startswith("MONOCHROME")
    if factor == 1 or syntax not in SCALABLE or not is_grey or dataset.get("PixelRepresentation"):
        return None
    frame = next(generate_frames(dataset.PixelData, number_of_frames=1))
    with suppress(OSError):  # the full decoder then reads it, or says what is wrong
        if syntax == uid.JPEGBaseline8Bit:
            return shrunk_jpeg(frame, shape, factor)
        stated = get_j2k_parameters(frame)
        bits = dataset.get("BitsStored")
        if stated.get("is_signed") is False and stated["precision"] == bits <= 16:
            coarse = shrunk_jpeg_2000(frame, shape, bits, factor)
            # Values that wrap round, from a wrong sign or lost bits, need the exact checks.
            steps = np.abs(np.diff(coarse[::SAMPLED_ROW_STEP].astype(np.int32)))
            return coarse if np.sum(steps > JUMP * 2**bits) < len(steps) / 2 else None
    return None


def ct_pixels(file: File, frame: int, units: Units, *, one_of_many: bool) -> Pixels:
    """Return a frame in HU, whatever window it states, or as it is if already cut to 8 bits."""
    dataset = _kept(file, file.version()) if one_of_many else read_dicom(file, pixels=True)
    stored = stored_values(dataset, frame).astype(np.float32)
    if units == "display":
        return intensity.rescaled(stored, *((255, 0) if _is_inverted(dataset) else (0, 255)))
    padding = _padding(dataset, stored)
    body = intensity.sample(stored) if padding is None else stored[~padding]
    if not states_rescale(dataset, frame) and body.min() >= intensity.TISSUE_HU[0]:
        raise intensity.not_hu(stored)  # in HU, something would be darker than fat
    pixels = _modality_values(dataset, frame, stored)
    if padding is not None:
        pixels[padding] = intensity.LOWEST_HU
    return intensity.in_units(pixels, intensity.HU)


@lru_cache(maxsize=1)
def _kept(file: File, version: tuple[int, ...]) -> Dataset:
    """Keep a multi-frame file parsed and indexed, so that each frame costs only itself."""
    dataset = read_dicom(file, pixels=True)
    if dataset.file_meta.TransferSyntaxUID.is_encapsulated and "ExtendedOffsetTable" not in dataset:
        frames = generate_frames(dataset.PixelData, number_of_frames=int(dataset.NumberOfFrames))
        dataset.PixelData = encapsulate(list(frames), has_bot=True)
    return dataset


def _as_stored(dataset: Dataset, value: float) -> float:
    """Undo the common slip of writing a negative 16-bit value as unsigned."""
    return value - 65536 if dataset.get("PixelRepresentation") and value >= 32768 else value


def _padding(dataset: Dataset, stored: NDArray[Any]) -> NDArray[np.bool_] | None:
    value = numbers(dataset, "PixelPaddingValue")
    ends = [_as_stored(dataset, end) for end in value + numbers(dataset, "PixelPaddingRangeLimit")]
    if not value:
        return None
    padding = (stored >= min(ends)) & (stored <= max(ends))
    return padding if padding.any() and not padding.all() else None


def _is_inverted(dataset: Dataset) -> bool:
    # A conforming file that sets both means one inversion, not two.
    return (
        text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
        or text(dataset, "PresentationLUTShape") == "INVERSE"
    )


def _modality_values(dataset: Dataset, frame: int, pixels: Pixels) -> Pixels:
    """Apply the modality LUT, or the rescale in place."""
    source = of_frame(dataset, frame, "PixelValueTransformationSequence")
    if tables := source.get("ModalityLUTSequence"):
        values = _looked_up(dataset, tables[0], pixels)
        if text(tables[0], "ModalityLUTType") == "HU":  # which only wrap round in unsigned entries
            values[values >= 32768] -= 65536
        return values
    slope, intercept = rescale_of(dataset, frame)
    pixels *= np.float32(slope)
    pixels += np.float32(intercept)
    return pixels


def _looked_up(dataset: Dataset, table: Dataset, pixels: Pixels) -> Pixels:
    # pydicom's version wraps round in tables of 8-bit entries that are longer than 256.
    count, first, _ = table.LUTDescriptor
    count, entries = count % 65536 or 65536, table.LUTData
    if isinstance(entries, bytes):
        word = "<u2" if dataset.original_encoding[1] else ">u2"
        entries = np.frombuffer(entries, word if len(entries) >= 2 * count else "u1")
    places = np.rint(pixels - np.float32(_as_stored(dataset, first))).astype(np.int32)
    return np.array(entries, np.float32)[:count].take(places, mode="clip")


def _fits(body: Pixels, low: float, high: float) -> bool:
    return high > low and float(np.mean((body >= low) & (body <= high))) >= LEAST_WINDOW_SHARE


def _voi_table(dataset: Dataset, body: Pixels) -> Dataset | None:
    for table in of_frame(dataset, 0, "FrameVOILUTSequence").get("VOILUTSequence") or ():
        descriptor = numbers(table, "LUTDescriptor")
        if len(descriptor) == 3 and table.get("LUTData"):
            first = _as_stored(dataset, descriptor[1])
            if _fits(body, first, first + (descriptor[0] % 65536 or 65536)):
                return cast(Dataset, table)
    return None


def _through_voi(dataset: Dataset, pixels: Pixels, body: Pixels) -> Pixels:
    """Apply the first VOI table or window that fits the image; with none, change nothing."""
    if (table := _voi_table(dataset, body)) is not None:
        return _looked_up(dataset, table, pixels)
    source = of_frame(dataset, 0, "FrameVOILUTSequence")
    for low, high in _windows(source):
        if _fits(body, low, high):
            if text(source, "VOILUTFunction") == "SIGMOID":
                # The standard's logistic curve, but for a gain and an offset.
                return np.tanh((pixels - (low + high) / 2) * (2 / (high - low)))
            return intensity.rescaled(pixels, low, high)
    return pixels


def _windows(source: Dataset) -> Iterator[tuple[float, float]]:
    linear = text(source, "VOILUTFunction") not in ("LINEAR_EXACT", "SIGMOID")
    centres, widths = numbers(source, "WindowCenter"), numbers(source, "WindowWidth")
    for centre, width in zip(centres, widths, strict=False):
        yield centre - width / 2, centre + width / 2 - linear
