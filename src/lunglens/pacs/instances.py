"""What a received DICOM object belongs to, and whether it is one that came before."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lunglens.read.dicom.file import numbers, parse, text
from lunglens.read.dicom.identity import Person, person_of
from lunglens.read.dicom.pixels.stored import stored_values
from lunglens.read.files import short_id

# isort: split
# lunglens.read.dicom must import pydicom first.
from pydicom import Dataset
from pydicom.uid import UID

# What bears on an image's answer or on where that is filed. Routers and codecs change the rest.
MEANING = (
    *("Modality", "StudyDate", "AccessionNumber", "FrameOfReferenceUID", "BodyPartExamined"),
    *("ViewPosition", "PatientOrientation", "PresentationIntentType", "PresentationLUTShape"),
)
MEASURES = (
    *("Rows", "Columns", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
    *("RescaleSlope", "RescaleIntercept"),
)


class Instance(NamedTuple):
    """A received object, as its header describes it."""

    uid: str  # fit to be a file's name
    series: str  # a key for its CT series; any other object has one of its own
    stack: str | None  # a key for its study's CT slices of one size and direction
    position: str
    person: Person
    frame_of_reference: str
    title: str  # finds the study in the PACS, without the patient's name or id

    @classmethod
    def of(cls, header: Dataset) -> Self:
        uid, study = str(header.SOPInstanceUID), header.get("StudyInstanceUID")
        modality, position = text(header, "Modality"), numbers(header, "ImagePositionPatient")
        stack = None
        if (
            modality.upper() == "CT"
            or is_ct_class(text(header, "SOPClassUID"))
            or (position and modality in ("", "OT", "SC"))
        ):
            direction = [round(x, 1) + 0.0 for x in numbers(header, "ImageOrientationPatient")]
            stack = short_id(study, direction, numbers(header, "Rows"))
        words = (text(header, name) for name in ("Modality", "StudyDate", "AccessionNumber"))
        return cls(
            uid=file_stem(uid),
            series=short_id(study, text(header, "SeriesInstanceUID"), None if stack else uid),
            stack=stack,
            position=str(position),
            person=person_of(header),
            frame_of_reference=text(header, "FrameOfReferenceUID"),
            title=re.sub(r"[/\\]", "-", " ".join(filter(None, words))).strip(". ") or "DICOM",
        )


def is_ct_class(sop_class: str) -> bool:
    return "CT Image" in UID(sop_class).name


def file_stem(uid: str) -> str:
    return uid if re.fullmatch(r"\d[\d.]{0,63}", uid) else short_id(uid)


class Content(NamedTuple):
    """What is equal for an object and its copy in another lossless transfer syntax."""

    header: str
    pixels: str
    damaged: bool


def content_of(path: Path) -> Content:
    """Decode a file, which only a worker process should do."""
    with path.open("rb") as file:
        dataset = parse(file, pixels=True)
    header = short_id(
        [text(dataset, keyword) for keyword in MEANING],
        [numbers(dataset, keyword) for keyword in MEASURES],
        text(dataset, "PhotometricInterpretation") == "MONOCHROME1",
    )
    pixels, damaged = hashlib.sha256(), False
    try:
        for frame in range(int(dataset.get("NumberOfFrames") or 1)):
            pixels.update(np.ascontiguousarray(stored_values(dataset, frame), np.float64).data)
    except Exception:  # whatever a codec raises
        pixels, damaged = hashlib.sha256(dataset.get("PixelData") or b""), True
    return Content(header, pixels.hexdigest(), damaged)
