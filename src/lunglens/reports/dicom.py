"""A result as DICOM, in its source's study: a Secondary Capture and a TID 1500 report."""

import hashlib
import logging
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM

from lunglens.errors import ReadError
from lunglens.read.dicom_triage import OWN_MANUFACTURER
from lunglens.read.files import reading
from lunglens.read.sources import files_behind, header_of
from lunglens.reports.overlay import overlay
from lunglens.reports.triage import headline, label_text
from lunglens.reports.viewer import telling_view
from lunglens.result import Result, View
from lunglens.storage import write_atomically

# highdicom would print the name of a patient that it finds malformed.
warnings.filterwarnings("ignore", category=UserWarning, module=r"highdicom\.")
logging.getLogger("highdicom").setLevel(logging.ERROR)

RESEARCH_ONLY = "RESEARCH USE ONLY. Not a medical device; not for diagnosis."
CAPTURE_SERIES, REPORT_SERIES = 9901, 9902  # after any series that a scanner makes
BANNER_WIDTH, BANNER_HEIGHT = 420, 44
LONGEST_MEANING = 64  # of a code

# What files an object under the right patient and study. The rest of the header stays behind,
# since its faults would become ours.
IDENTITY = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
IDENTITY_IF_GIVEN = ("IssuerOfPatientID", "StudyDescription")
MOMENTS = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
REFERENCE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")

SCHEME = "99LUNGLENS"  # DICOM has no codes for a model's own labels
STATUS = Code("STATUS", SCHEME, "Screening status")
ANSWER = Code("ANSWER", SCHEME, "Answer")
POSSIBLE = Code("POSSIBLE", SCHEME, "Label not ruled out")
COMMENT = Code("121106", "DCM", "Comment")
DEVICE = hd.sr.CodedConcept("121007", "DCM", "Device")
NO_UNITS = Code("1", "UCUM", "no units")
CHEST = Code("816094009", "SCT", "Chest")
CHEST_XRAY = Code("399208008", "SCT", "Plain chest X-ray")
CHEST_CT = Code("169069000", "SCT", "CT of chest")


def write_dicom(result: Result, folder: Path) -> list[Path]:
    """Write a result's DICOM objects, if it has any, and return their paths."""
    paths = []
    for dataset in dicom_objects(result):
        folder.mkdir(parents=True, exist_ok=True)
        paths.append(folder / file_name(result, dataset))
        write_atomically(paths[-1], encoded(dataset))
    return paths


def file_name(result: Result, dataset: Dataset) -> str:
    return f"{result.id}-{'report' if dataset.Modality == 'SR' else 'heatmap'}.dcm"


def encoded(dataset: Dataset) -> bytes:
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def dicom_objects(
    result: Result, files: Sequence[str] | None = None, made_at: datetime | None = None
) -> list[Dataset]:
    """Return the capture, if there is a heatmap, and the report; none without an answer or study.

    `files` holds the study's file for each slice, if they are not where the result says.
    """
    if result.status in ("refused", "error") or not result.study_uid:
        return []
    read = {piece.index: piece.file for piece in result.slices or ()} or {0: result.source}
    if files:
        read = {index: files[index] for index in read}
    with reading(result.source):
        behind = files_behind(read.values(), result.series_uid)
        headers = {file: _source(header_of(file)) for file in behind}
        if not headers:
            raise ReadError("Its DICOM files cannot be found again.")
    sources = list(headers.values())
    # The same answer for the same images has the same UIDs, so that no PACS holds it twice.
    answer = result.model_dump_json(exclude={"id", "source", "heatmap", "slices", "notes"})
    seed = f"{answer} {[source.SOPInstanceUID for source in sources]}"
    made_at = made_at or datetime.now()
    with reading(result.source):  # highdicom refuses some header values that the reader takes
        objects = [_report(result, sources, seed, made_at)]
        if view := telling_view(result):
            shown = headers.get(read.get(view.slice_index or 0, ""), sources[0])
            objects.insert(0, _capture(result, view, shown, seed, made_at))
    return objects


def _source(header: Dataset) -> Dataset:
    """Return what the new objects need of a header, in a form that highdicom accepts."""
    source = Dataset()
    for keyword in REFERENCE:
        if not header.get(keyword):
            raise ReadError(f"It has no {keyword}, so no DICOM result can refer to it.")
        setattr(source, keyword, header.get(keyword))
    for keyword in (*IDENTITY, *filter(header.get, IDENTITY_IF_GIVEN)):
        setattr(source, keyword, str(header.get(keyword) or ""))
    for keyword, parse in MOMENTS.items():
        setattr(source, keyword, "")
        with suppress(ValueError, TypeError):
            if value := parse(header.get(keyword) or ""):
                setattr(source, keyword, str(value).replace(".", "") if parse is DA else str(value))
    sex = header.get("PatientSex")
    source.PatientSex = sex if sex in ("M", "F", "O") else ""
    source.Manufacturer = str(header.get("Manufacturer") or "")
    return source


def _uid(*parts: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ' '.join(parts)).int}"


def _common(seed: str, series_number: int, what: str, made_at: datetime) -> dict[str, Any]:
    return {
        "series_instance_uid": _uid(seed, what, "series"),
        "sop_instance_uid": _uid(seed, what, "instance"),
        "series_number": series_number,
        "instance_number": 1,
        "series_description": f"LungLens {what} - RESEARCH USE ONLY",
        "manufacturer": OWN_MANUFACTURER,
        "manufacturer_model_name": OWN_MANUFACTURER,
        "software_versions": version("lunglens"),
        "content_qualification": "RESEARCH",
        "content_date": made_at.date(),
        "content_time": made_at.time().replace(microsecond=0),
        "specific_character_set": "ISO_IR 192",
    }


def _capture(result: Result, view: View, source: Dataset, seed: str, made_at: datetime) -> Dataset:
    pixels = np.asarray(_with_banner(overlay(view), result, view))
    seed += hashlib.sha256(pixels.tobytes()).hexdigest()
    capture = hd.sc.SCImage(
        pixel_array=pixels,
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),  # how the reader turns every CT slice
        study_instance_uid=source.StudyInstanceUID,
        **_common(seed, CAPTURE_SERIES, "heatmap", made_at),
    )
    capture.copy_patient_and_study_information(source)
    if result.kind == "xray":
        capture.PatientOrientation = []  # as its source lies, which few radiographs state
    capture.BodyPartExamined = "CHEST"
    capture.ImageComments = f"{RESEARCH_ONLY} {headline(result)}."
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    capture.SourceImageSequence = [reference]
    return capture


def _with_banner(picture: Image.Image, result: Result, view: View) -> Image.Image:
    """Put the warning and the answer in the pixels, where no viewer can hide them."""
    page = Image.new("RGB", (max(picture.width, BANNER_WIDTH), picture.height + BANNER_HEIGHT))
    page.paste(picture, ((page.width - picture.width) // 2, BANNER_HEIGHT))
    answer = headline(result)
    if view.slice_index is not None:
        answer += f" (whole scan). Slice {view.slice_index + 1} of {result.slice_count}."
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    draw.text((6, 4), RESEARCH_ONLY, "gold", font)
    draw.text((6, 23), f"LungLens: {answer}", "white", font)
    return page


def _report(result: Result, sources: list[Dataset], seed: str, made_at: datetime) -> Dataset:
    observer = hd.sr.DeviceObserverIdentifyingAttributes(
        uid=_uid(OWN_MANUFACTURER), name=OWN_MANUFACTURER, manufacturer_name=OWN_MANUFACTURER
    )
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(
            observer_device_context=hd.sr.ObserverContext(DEVICE, observer)
        ),
        procedure_reported=CHEST_XRAY if result.kind == "xray" else CHEST_CT,
        imaging_measurements=[_findings(result, sources, seed)],
    )
    return hd.sr.ComprehensiveSR(
        evidence=sources,
        content=content,
        is_complete=True,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(SCHEME, "LungLens")],
        **_common(seed, REPORT_SERIES, "report", made_at),
    )


def _findings(result: Result, sources: list[Dataset], seed: str) -> Any:
    assert result.model
    answers = [(STATUS, _code(result.status.upper(), result.status.capitalize()))]
    answers += [
        (ANSWER if result.label else POSSIBLE, _code(f"L:{label}", label_text(label)))
        for label in ([result.label] if result.label else result.possible)
    ]
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(_uid(seed), "LungLens screening"),
        finding_sites=[hd.sr.FindingSite(CHEST)],
        algorithm_id=hd.sr.AlgorithmIdentification(
            f"LungLens {result.model.name}", result.model.sha256
        ),
        measurements=[
            hd.sr.Measurement(
                _code(f"P:{label}", f"Probability: {label_text(label)}"), round(value, 6), NO_UNITS
            )
            for label, value in (result.probabilities or {}).items()  # a test or a vote gives none
        ]
        or None,
        qualitative_evaluations=[hd.sr.QualitativeEvaluation(*answer) for answer in answers],
        source_images=[
            hd.sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID)
            for source in sources
        ],
    )
    comments = [RESEARCH_ONLY, result.reason, *result.notes]
    if result.slices:
        comments.append(f"{len(result.slices)} of {result.slice_count} slices were read.")
    group[0].ContentSequence.extend(
        hd.sr.TextContentItem(COMMENT, comment, "CONTAINS") for comment in comments
    )
    return group


def _code(value: str, meaning: str) -> Code:
    """Return a private code. A user's label may hold a backslash, which DICOM splits at."""
    return Code(value.replace("\\", "/"), SCHEME, meaning.replace("\\", "/")[:LONGEST_MEANING])
