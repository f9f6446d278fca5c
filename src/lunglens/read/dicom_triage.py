"""What a header alone settles: that a file is no study, or no chest X-ray or chest CT."""

import re
from typing import Literal, TypeAlias

from pydicom import uid

from lunglens.read.dicom_header import Header, Labels

Technique: TypeAlias = Literal["xray", "ct", "unstated", "other"]

OWN_MANUFACTURER = "LungLens"  # marks what LungLens writes, so that it is never screened in turn

XRAY_MODALITIES = {"CR", "DX", "DR", "RG"}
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


def _words(pattern: str) -> re.Pattern[str]:
    """Match whole words, where digits and underscores also part words."""
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


LOCALISER = _words(
    "locali[sz]er|scout|topogram+e?|surview|scanogram|"
    "(pre)?monitoring|smart ?prep|tracker|locator"  # one level, watched for contrast to arrive
)
REPORT = _words(
    "dose[ _]?(report|info|record|summary)|patient[ _]protocol|ct_som5 prot|"
    "screen[ _]?(save|shot|capture)"
)
PROJECTION = _words("mip|minip|vrt")
CHEST = re.compile(
    r"chest|t(h?o|ó)ra[xc]|lung|pulm|poumon|polmon|torso|whole.?body|heart|cardi|胸|肺|груд|"
    r"(?<![a-z])(thor|thx|cxr|cap|tap|ctpa|hrct|pe)(?![a-z])",
    re.IGNORECASE,
)
FAR_FROM_CHEST = _words(
    "head(?!.?first)|brain|skull|sinus(es)?|orbits?|face|jaw|mandible|teeth|sch(ä|ae)del|"
    "extremity|limb|hand|finger|thumb|wrist|forearm|elbow|humerus|hip|femur|thigh|knee|leg|"
    "tibia|calf|ankle|foot|toe|calcaneus"
)
# Scans that include the chest are often filed under one of these.
NEAR_CHEST = _words(
    "abdomen(pelvis)?|abd|pelvis|liver|kidney|kub|pancreas|colon|bladder|prostate|"
    "neck|headneck|shoulder|clavicle|arm(?!.?(up|down))|(c|t|l|s|ls)?spine"
)
FRONTAL = _words("pa|ap|frontal|antero-posterior|postero-anterior")
NOT_FRONTAL = _words("lat|lateral|seitlich|profil|oblique|decubitus")
NOT_FRONTAL_CODES = {"LL", "RL", "LLD", "RLD", "LLO", "RLO", "LAO", "RAO", "LPO", "RPO"}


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
    if storage.startswith(("Computed Radiography", "Digital X-Ray")):
        return "xray"
    return "other" if "Image" in storage and "Secondary Capture" not in storage else "unstated"


def _storage(labels: Labels) -> str:
    """Return the name of a standard SOP class, or nothing."""
    known = uid.UID(labels.sop_class)
    return known.name if known.keyword else ""


def why_left_out(header: Header) -> str | None:
    """Return why a file is no study, or None if it may be one."""
    labels, storage = header.labels, _storage(header.labels)
    if labels.manufacturer == OWN_MANUFACTURER:
        return "LungLens's own output."
    if labels.sop_class == uid.MediaStorageDirectoryStorage:
        return "A DICOMDIR index."
    if labels.modality in NOT_IMAGE_MODALITIES or (
        storage and "Image" not in storage and not all(header.shape)
    ):
        return f"Not an image to screen: {storage or labels.modality}."
    described = f"{labels.image_type} {labels.series_description}"
    if technique(header) in ("ct", "unstated") and REPORT.search(described):
        return "A dose report or screenshot."
    if technique(header) == "xray" and REPORT.search(labels.series_description):
        return "A dose report or screenshot."
    if technique(header) == "ct":
        if LOCALISER.search(described):
            return "A localiser."
        if PROJECTION.search(described):
            return "A projection or rendering, not slices."
        if all(header.shape) and not labels.photometric.startswith("MONOCHROME"):
            return "A colour screenshot."
    return None


def why_refused(header: Header) -> str | None:
    """Return how the header shows that this is no frontal chest X-ray or chest CT, or None."""
    labels = header.labels
    if technique(header) == "other":
        stated = labels.modality if labels.modality not in UNSTATED_MODALITIES else _storage(labels)
        what = MODALITY_NAMES.get(stated, f"of modality {stated}")
        return f"The header says that this is {what}, not an X-ray or CT."
    if part := _other_body_part(labels):
        return f"The header gives the body part as {part.lower()}, not the chest."
    if technique(header) == "ct":
        return None
    if _is_not_frontal(labels):
        return "The header says that this is a lateral or oblique view; only frontal ones are read."
    if labels.intent == "FOR PROCESSING":
        return "This is raw detector data (FOR PROCESSING); send the image made for presentation."
    return None


def _other_body_part(labels: Labels) -> str | None:
    """Return the other body part that a header names. Its most specific field counts first."""
    fields = (
        labels.body_part,
        labels.series_description,
        labels.protocol,
        labels.study_description,
    )
    for field in fields:
        if CHEST.search(field):
            return None
        if far := FAR_FROM_CHEST.search(field):
            return far[0]
        if near := NEAR_CHEST.search(field):
            return None if any(map(CHEST.search, fields)) else near[0]
    return None


def _is_not_frontal(labels: Labels) -> bool:
    if labels.view.upper() in NOT_FRONTAL_CODES or NOT_FRONTAL.search(labels.view):
        return True
    if FRONTAL.search(labels.view) or FRONTAL.search(labels.series_description):
        return False
    return labels.row_direction in ("A", "P") or bool(NOT_FRONTAL.search(labels.series_description))
