"""Decoding a DICOM frame to its stored values, in any transfer syntax that is read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lunglens.errors import ReadError
from lunglens.read import tones
from lunglens.read.dicom_file import text

# isort: split
# dicom_file must import pydicom first.
from pydicom import Dataset, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut

# Each transfer syntax that is read, with the fastest of the installed decoders for it.
PLUGINS: dict[str, str] = {
    uid.ExplicitVRLittleEndian: "",
    uid.ImplicitVRLittleEndian: "",
    uid.DeflatedExplicitVRLittleEndian: "",
    uid.ExplicitVRBigEndian: "",
    uid.RLELossless: "",
    uid.JPEGLosslessSV1: "gdcm",
    uid.JPEGLossless: "gdcm",
    uid.JPEGLSLossless: "pyjpegls",
    uid.JPEG2000Lossless: "pylibjpeg",
    uid.HTJ2KLossless: "pylibjpeg",
    uid.HTJ2KLosslessRPCL: "pylibjpeg",
    uid.JPEGLSNearLossless: "pyjpegls",
    uid.JPEG2000: "pylibjpeg",
    uid.HTJ2K: "pylibjpeg",
    uid.JPEGBaseline8Bit: "pillow",
    uid.JPEGExtended12Bit: "pillow",
}
TRANSFER_SYNTAXES = tuple(PLUGINS)  # lossless ones first


def stored_values(dataset: Dataset, frame: int) -> NDArray[Any]:
    """Decode one frame to grey stored values."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in PLUGINS:
        raise ReadError(f"The transfer syntax {syntax.name} is not read; export it uncompressed.")
    plugin, bits = PLUGINS[syntax], dataset.get("BitsStored") or dataset.BitsAllocated
    if plugin == "pillow" and bits > 8:
        if "pylibjpeg" not in get_decoder(syntax).available_plugins:
            raise ReadError(
                "12-bit JPEG needs a decoder that is under the GPL and so not included: "
                "pip install pylibjpeg-libjpeg"
            )
        plugin = "pylibjpeg"
    high_bit = dataset.get("HighBit") or 0
    unused_low = 0 if syntax.is_compressed else max(0, high_bit + 1 - bits)
    try:
        array, _ = get_decoder(syntax).as_array(
            dataset, index=frame, decoding_plugin=plugin, bits_stored=bits + unused_low
        )
    except RuntimeError as error:  # the codecs' own words help nobody
        raise ReadError(
            f"The pixel data ({syntax.name}) is damaged and does not decode."
        ) from error
    if unused_low:
        array >>= unused_low
    if text(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        array = apply_color_lut(array, dataset)
    if array.ndim == 3:
        array = np.rint(array[..., :3].astype(np.float32) @ tones.LUMA)
    return tones.finite(array.astype(np.float32)) if array.dtype.kind == "f" else array
