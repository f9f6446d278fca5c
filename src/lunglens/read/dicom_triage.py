"""What a header alone settles: that a file is no study, or no chest X-ray or chest CT."""

from collections.abc import Sequence
from math import inf
from re import Pattern
from typing import Literal, TypeAlias

import numpy as np
from pydicom import uid

from lunglens.read import dicom_terms as terms
from lunglens.read.dicom_header import Frame, Header, Labels
from lunglens.read.dicom_stacks import directions, is_placed
from lunglens.read.dicom_terms import body_part_in, mentions

Technique: TypeAlias = Literal["xray", "ct", "unstated", "other"]

OWN_MANUFACTURER = "LungLens"  # marks what LungLens writes, so that it is never screened in turn

XRAY_MODALITIES = {"CR", "DX", "DR", "RG"}
XRAY_STORAGE = ("Computed Radiography", "Digital X-Ray")
UNSTATED_MODALITIES = {"", "OT", "SC"}
MODALITY_NAMES = {
    "MR": "an MR image",
    "US": "an ultrasound image",
    "PT": "a PET image",
    "NM": "a nuclear medicine image",
    "MG": "a mammogram",
    "XA": "an angiogram",
    "RF": "a fluoroscopy image",
    "XC": "a photograph",
}
NOT_IMAGE_MODALITIES = {
    "SR",
    "PR",
    "KO",
    "DOC",
    "SEG",
    "REG",
    "ECG",
    "RTDOSE",
    "RTSTRUCT",
    "RTPLAN",
}
NOT_FRONTAL_CODES = {"LL", "RL", "LLD", "RLD", "LLO", "RLO", "LAO", "RAO", "LPO", "RPO"}
FEWEST_IN_SCAN = 5  # positions; a localiser or a bolus tracker has up to four
THINNEST_SLAB_MM = 5
DOSE_REPORT = "A dose report or screenshot."


def technique(header: Header) -> Technique:
    labels = header.labels
    if labels.modality in XRAY_MODALITIES:
        return "xray"
    if labels.modality == "CT":
        return "ct"
    if labels.modality not in UNSTATED_MODALITIES:
        return "other"
    storage = _storage(labels)
    if "CT Image" in storage:
        return "ct"
    if storage.startswith(XRAY_STORAGE):
        return "xray"
    return "other" if "Image" in storage and "Secondary Capture" not in storage else "unstated"


def _storage(labels: Labels) -> str:
    """Return the name of a standard SOP class, or nothing."""
    known = uid.UID(labels.sop_class)
    return known.name if known.keyword else ""


def why_left_out(header: Header) -> str | None:
    """Return why a file is no study, whatever its series holds, or None if it may be one."""
    labels, storage = header.labels, _storage(header.labels)
    if labels.manufacturer == OWN_MANUFACTURER:
        return "LungLens's own output."
    if labels.sop_class == uid.MediaStorageDirectoryStorage:
        return "A DICOMDIR index."
    if labels.modality in NOT_IMAGE_MODALITIES or (
        storage and "Image" not in storage and not all(header.shape)
    ):
        return f"Not an image to screen: {storage or labels.modality}."
    if technique(header) == "ct":
        if mentions(terms.PROJECTION, labels.image_type):  # a code, not someone's description
            return "A projection or rendering, not slices."
        if all(header.shape) and not labels.photometric.startswith("MONOCHROME"):
            return "A colour screenshot."
    return None


def is_dose_page(frame: Frame) -> bool:
    """Say whether a radiograph is called a dose report, and has nothing of a radiograph."""
    labels = frame.header.labels
    return (
        _is_called(terms.DOSE_REPORT, labels)
        and not (frame.spacing or labels.view)
        and not _storage(labels).startswith(XRAY_STORAGE)
    )


def why_no_slices(frames: Sequence[Frame], *, beside_scan: bool) -> str | None:
    """Return why CT images of one direction are no study. Words count if the geometry agrees."""
    first, labels = frames[0], frames[0].header.labels
    placed = is_placed(first)
    normal = directions(first)[0] if placed else None
    places = {round(float(np.dot(normal, f.position)), 1) for f in frames if normal is not None}
    if mentions(terms.PROJECTION, labels.series_description) and _are_slabs(first, places):
        return "A projection or rendering, not slices."
    if len(places) >= FEWEST_IN_SCAN:
        return None
    # Many images with no position may be slices that lost it, unless their type says otherwise.
    if not placed and len(frames) >= FEWEST_IN_SCAN:
        labels = labels._replace(series_description="")
    if _is_called(terms.DOSE_REPORT, labels) or (
        _is_called(terms.SCREENSHOT, labels) and not (placed and first.header.has_rescale)
    ):
        return DOSE_REPORT
    repeats = placed and len(frames) >= FEWEST_IN_SCAN
    called_tracker = _is_called(terms.BOLUS_TRACKING, labels)
    if _is_called(terms.LOCALISER, labels) or called_tracker + beside_scan + repeats >= 2:
        return "A localiser."
    return None


def _is_called(words: Pattern[str], labels: Labels) -> bool:
    return mentions(words, labels.image_type) or mentions(words, labels.series_description)


def _are_slabs(first: Frame, places: set[float]) -> bool:
    """Projections lie nowhere, or are thick and either overlap or were made from other slices."""
    derived = "DERIVED" in first.header.labels.image_type
    if not places or (derived and len(places) < FEWEST_IN_SCAN):
        return True
    step_mm = (max(places) - min(places)) / (len(places) - 1) if len(places) > 1 else inf
    return first.thickness_mm >= THINNEST_SLAB_MM and (derived or first.thickness_mm > 2 * step_mm)


def why_refused(header: Header) -> str | None:
    """Return how the header shows that this is no frontal chest X-ray or chest CT, or None."""
    labels = header.labels
    if technique(header) == "other":
        stated = labels.modality if labels.modality not in UNSTATED_MODALITIES else _storage(labels)
        what = MODALITY_NAMES.get(stated, f"of modality {stated}")
        return f"The header says that this is {what}, not an X-ray or CT."
    if part := _other_body_part(labels, is_ct=technique(header) == "ct"):
        return f"The header gives the body part as {part}, not the chest."
    if technique(header) == "ct":
        return None
    if _is_not_frontal(labels):
        return "The header says that this is a lateral or oblique view; only frontal ones are read."
    if labels.intent == "FOR PROCESSING":
        return "This is raw detector data (FOR PROCESSING); send the image made for presentation."
    return None


def _other_body_part(labels: Labels, *, is_ct: bool) -> str | None:
    """Return the other body part that a header names. Its most specific field counts first."""
    if labels.body_part.upper() == "FACE":  # in a description, it is French for frontal
        return "face"
    fields = (
        labels.body_part,
        labels.series_description,
        labels.protocol,
        labels.study_description,
    )
    parts = list(map(body_part_in, fields))
    regions = [part and part.region for part in parts]
    if regions[1] == "spine":  # which is often filed under the chest
        return "spine"
    first = next(filter(None, parts), None)
    if first is None or first.region == "chest":
        return None
    # A radiograph of the spine stays one, though its study also holds one of the chest.
    others = regions[:2] if first.region == "spine" and not is_ct else regions
    return None if first.region != "far" and "chest" in others else first.name


def _is_not_frontal(labels: Labels) -> bool:
    view, description = labels.view, labels.series_description
    if view.upper() in NOT_FRONTAL_CODES or mentions(terms.NOT_FRONTAL, view):
        return True
    if mentions(terms.FRONTAL, view) or mentions(terms.FRONTAL, description):
        return False
    return labels.row_direction in ("A", "P") or mentions(terms.NOT_FRONTAL, description)
