"""The file formats that are read. A new one needs a row here, and a module that reads it."""

import re
import zlib
from typing import NamedTuple

from lunglens.read.files import File

SNIFFED_BYTES = 1024
GZIP_START = b"\x1f\x8b"


class Format(NamedTuple):
    signature: bytes  # a pattern for the first bytes
    suffixes: str  # a file so named, but of no known content, is an error rather than left out
    # A function from a File and the kind asked for to what it holds; imported when first needed.
    # DICOM files and pictures have none, as several of them may make one study.
    reader: str = ""
    may_be_gzipped: bool = False


FORMATS = {
    # First, as the preamble may be a TIFF header. With none, group 2 or 8 starts the file.
    "dicom": Format(rb".{128}DICM|DICM\x02\0|\x02\0[\0-\2]\0|\0?\x08\0", "dcm|dicom|dic|ima"),
    "picture": Format(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|.{8}WEBP|BM.{4}\0{4}|"
        rb"II[*+]\0|MM\0[*+]|\0\0\0\x0cjP  |\xff\x4f\xff\x51",  # TIFF and JPEG 2000
        "png|jpe?g|jp2|tiff?|webp|bmp|gif",
    ),
    "zip": Format(rb"PK\x03\x04|PK\x05\x06", "zip"),
    "nifti": Format(
        rb".{344}n\+1\0|.{4}n\+2\0", r"nii|nii\.gz", "lunglens.read.nifti:nifti_studies", True
    ),
}


def sniff(file: File) -> str:
    """Return the format that a file's first bytes show, or else "empty", "text" or "unknown"."""
    with file.open() as stream:
        start = stream.read(SNIFFED_BYTES)
    content = start
    if start.startswith(GZIP_START):
        content = zlib.decompressobj(wbits=31).decompress(start, SNIFFED_BYTES)
    for name, form in FORMATS.items():
        if re.match(form.signature, content if form.may_be_gzipped else start, re.DOTALL):
            return name
    return "empty" if not start else "text" if content.isascii() and 0 not in content else "unknown"
