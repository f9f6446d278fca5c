"""Patients from DICOM headers, for data that names none: a split by file would leak them."""

import hashlib
from dataclasses import replace
from pathlib import Path

from lunglens.datasets.example import Example
from lunglens.datasets.folders import listing
from lunglens.read.walking import WORD_SUFFIX

KEYS = ("PatientID", "StudyInstanceUID")
DICOM_SUFFIXES = (".dcm", ".dicom", ".dic", ".ima")


def with_dicom_patients(examples: list[Example]) -> list[Example]:
    """Fill in unknown patients with a hash of the id, so that the id is not passed on."""
    headers = {
        index: header
        for index, example in enumerate(examples)
        if not example.patient_known and (header := _header(example))
    }
    # An anonymiser may give everyone the same id; then the study is the best that is left.
    key = next((key for key in KEYS if len({h[key] for h in headers.values()} - {""}) > 1), None)
    examples = list(examples)
    for index, header in headers.items():
        if key and header[key]:
            digest = hashlib.sha256(header[key].encode()).hexdigest()
            examples[index] = replace(examples[index], patient=f"dicom-{digest[:12]}")
    return examples


def _header(example: Example) -> dict[str, str]:
    files = listing(example.path)[1] if example.kind == "ct-scan" else [example.path]
    if (file := next(filter(_may_be_dicom, files), None)) is None:
        return {}
    import pydicom  # slow to import, and pictures never need it

    try:
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=list(KEYS))
        return {key: str(header.get(key) or "").strip() for key in KEYS}
    except Exception:  # whatever is wrong with the file is reported when its pixels are read
        return {}


def _may_be_dicom(file: Path) -> bool:
    return file.suffix.lower() in DICOM_SUFFIXES or not WORD_SUFFIX.search(file.name)
