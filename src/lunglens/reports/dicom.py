"""A result as DICOM, in its source's study: a Secondary Capture and a TID 1500 report."""

import hashlib
import logging
import re
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from textwrap import wrap
from typing import Any

import highdicom as hd
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.multival import MultiValue
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage
from pydicom.valuerep import DA, TM

from lunglens.errors import ReadError
from lunglens.read.dicom.exclusions import OWN_MANUFACTURER
from lunglens.read.dicom.file import listed
from lunglens.read.files import reading
from lunglens.read.sources import files_behind, header_of
from lunglens.reports.overlay import overlay
from lunglens.reports.triage import TRIAGE_WORDS
from lunglens.reports.viewer import key_view
from lunglens.result import Result, View
from lunglens.system.storage import write_atomically

# highdicom would print the name of a patient that it finds malformed.
warnings.filterwarnings("ignore", category=UserWarning, module=r"highdicom\.")
logging.getLogger("highdicom").setLevel(logging.ERROR)

RESEARCH_ONLY = "RESEARCH USE ONLY. Not a medical device; not for diagnosis."
PARTIAL = "PARTIAL: part of the scan is missing."
CAPTURE_SERIES, REPORT_SERIES = 9901, 9902  # after any series that a scanner makes
BANNER_WIDTH, BANNER_MARGIN, LINE_HEIGHT = 420, 6, 19
BANNER_CHARACTERS = 62  # in a line; a user's labels can be long
LONGEST_MEANING = 64  # of a code

# What files an object under the right patient and study. The rest of the header stays behind,
# since its faults would become ours.
IDENTITY = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
IDENTITY_IF_GIVEN = (
    *("IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "TypeOfPatientID"),
    *("OtherPatientIDsSequence", "IssuerOfAccessionNumberSequence", "StudyDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    "LongitudinalTemporalInformationModified",
)
TEXT_VRS = ("PN", "LO", "SH", "ST", "LT", "UC", "UT")
MOMENTS = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
NOBODY = dict.fromkeys((*IDENTITY, *MOMENTS, "PatientSex"), "")
OWN_MOMENTS = (
    ("ContentDate", "ContentTime"),
    ("InstanceCreationDate", "InstanceCreationTime"),
    ("DateOfSecondaryCapture", "TimeOfSecondaryCapture"),
)
REFERENCE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")

SCHEME = "99LUNGLENS"  # DICOM has no codes for a model's own labels
TRIAGE = Code("TRIAGE", SCHEME, "Triage")
SCORE = Code("SCORE", SCHEME, "Probability of any finding")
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
    result: Result,
    files: Sequence[str] | None = None,
    made_at: datetime | None = None,
    replaces: Sequence[tuple[str, str, str]] = (),
) -> list[Dataset]:
    """Return the capture, if there is a heatmap, and the report; none without an answer or study.

    `files` holds the study's file for each slice, if they are not where the result says.
    `replaces` holds the study, series and instance UID of each report that this one follows.
    """
    if result.status in ("refused", "error") or not result.study_uid:
        return []
    read = {piece.index: piece.file for piece in result.slices or ()} or {0: result.source}
    if files:
        read = {index: files[index] for index in read}
    with reading(result.source):
        behind = files_behind(read.values(), result.series_uid, result.id)
        if not behind:
            raise ReadError("Its DICOM files cannot be found again.")
        identity = _identity(header_of(behind[0]))
        by_file = {file: _source(header_of(file)) for file in behind}
    sources = list(by_file.values())
    # The same answer for the same images has the same UIDs, so that no PACS holds it twice.
    # The id goes by content, so that two people with the same UIDs never share ours.
    answer = result.model_dump_json(exclude={"source", "heatmap", "slices", "notes"})
    seed = f"{answer} {[source.SOPInstanceUID for source in sources]} {[*replaces]}"
    made_at = made_at or datetime.now()
    if zone := identity.get("TimezoneOffsetFromUTC"):  # it holds for every time in an object
        made_at = made_at.astimezone(datetime.strptime(zone, "%z").tzinfo)
    with reading(result.source):  # highdicom refuses some header values that the reader takes
        objects = [_report(result, sources, seed, replaces)]
        if view := key_view(result):
            shown = by_file.get(read.get(view.slice_index or 0, ""), sources[0])
            objects.insert(0, _capture(result, view, shown, seed))
    for made in objects:
        made.update(identity)
        for date, time in OWN_MOMENTS:
            if date in made or date == "ContentDate":
                made.update(_dataset({date: f"{made_at:%Y%m%d}", time: f"{made_at:%H%M%S}"}))
    return objects


def _dataset(by_keyword: dict[Any, Any]) -> Dataset:
    dataset = Dataset()
    dataset.update(by_keyword)
    return dataset


def _identity(header: Dataset) -> Dataset:
    """Return what files an object under a header's patient and study, in a valid form."""
    identity = _dataset(NOBODY)
    is_undeclared = header.get("SpecificCharacterSet") in (None, "", "ISO_IR 6")
    for keyword in filter(header.get, (*IDENTITY, *IDENTITY_IF_GIVEN)):
        identity.add(_copied(header[keyword], is_undeclared))
    for keyword, parse in MOMENTS.items():
        with suppress(ValueError, TypeError):
            if value := parse(header.get(keyword) or ""):
                setattr(
                    identity, keyword, str(value).replace(".", "") if parse is DA else str(value)
                )
    sex, zone = header.get("PatientSex"), str(header.get("TimezoneOffsetFromUTC"))
    identity.PatientSex = sex if sex in ("M", "F", "O") else ""
    if re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", zone):
        identity.TimezoneOffsetFromUTC = zone
    return identity


def _copied(element: DataElement, is_undeclared: bool) -> DataElement:
    """Return an element with its text decoded, to be written as UTF-8. Backslashes stay."""

    def decoded(value: object) -> str:
        if is_undeclared:  # pydicom assumes Latin-1, in which hardly a text is also valid UTF-8
            with suppress(UnicodeError):
                return str(value).encode("latin-1").decode()
        return str(value)

    value = element.value
    if element.VR == "SQ":
        value = [Dataset({x.tag: _copied(x, is_undeclared) for x in item}) for item in value]
    elif element.VR in TEXT_VRS and value:
        value = [*map(decoded, value)] if isinstance(value, MultiValue) else decoded(value)
    return DataElement(element.tag, element.VR, value, validation_mode=IGNORE)


def _source(header: Dataset) -> Dataset:
    """Return what highdicom needs of an image. It would refuse some names, so none is given."""
    source = _dataset(NOBODY)
    for keyword in REFERENCE:
        if not header.get(keyword):
            raise ReadError(f"It has no {keyword}, so no DICOM result can refer to it.")
        setattr(source, keyword, header.get(keyword))
    source.Manufacturer = " ".join(map(str, listed(header, "Manufacturer")))
    return source


def _uid(*parts: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ' '.join(parts)).int}"


def _common(result: Result, seed: str, series_number: int, what: str) -> dict[str, Any]:
    title = f"{what} (PARTIAL)" if result.partial else what
    return {
        "series_instance_uid": _uid(seed, what, "series"),
        "sop_instance_uid": _uid(seed, what, "instance"),
        "series_number": series_number,
        "instance_number": 1,
        "series_description": f"LungLens {title} - RESEARCH USE ONLY",
        "manufacturer": OWN_MANUFACTURER,
        "manufacturer_model_name": OWN_MANUFACTURER,
        "software_versions": version("lunglens"),
        "content_qualification": "RESEARCH",
        "specific_character_set": "ISO_IR 192",
    }


def _capture(result: Result, view: View, source: Dataset, seed: str) -> Dataset:
    pixels = np.asarray(_with_banner(overlay(result, view), result, view))
    seed += hashlib.sha256(pixels.tobytes()).hexdigest()
    capture = hd.sc.SCImage(
        pixel_array=pixels,
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),  # how the reader turns every CT slice
        study_instance_uid=source.StudyInstanceUID,
        **_common(result, seed, CAPTURE_SERIES, "heatmap"),
    )
    if result.kind == "xray":
        capture.PatientOrientation = []  # as its source lies, which few radiographs state
    capture.BodyPartExamined = "CHEST"
    capture.ImageComments = f"{RESEARCH_ONLY} {_answer(result)}." + f" {PARTIAL}" * result.partial
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    capture.SourceImageSequence = [reference]
    return capture


def _answer(result: Result) -> str:
    return f"{TRIAGE_WORDS[result.triage]}: {result.headline}"


def _with_banner(picture: Image.Image, result: Result, view: View) -> Image.Image:
    """Put the warning and the answer in the pixels, where no viewer can hide them."""
    texts = {RESEARCH_ONLY: "gold", f"LungLens. {_answer(result)}.": "white"}
    if view.slice_index is not None:
        scope = "the slices seen" if result.partial else "the whole scan"
        which = f"Slice {view.slice_index + 1} of {result.slice_count}"
        texts[f"That is for {scope}. {which}."] = "white"
    if result.partial:
        texts[PARTIAL] = "gold"
    lines = [(line, texts[text]) for text in texts for line in wrap(text, BANNER_CHARACTERS)]
    height = BANNER_MARGIN + LINE_HEIGHT * len(lines)
    page = Image.new("RGB", (max(picture.width, BANNER_WIDTH), picture.height + height))
    page.paste(picture, ((page.width - picture.width) // 2, height))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for number, (line, colour) in enumerate(lines):
        draw.text((BANNER_MARGIN, 4 + LINE_HEIGHT * number), line, colour, font)
    return page


def _report(
    result: Result, sources: list[Dataset], seed: str, replaces: Sequence[tuple[str, str, str]]
) -> Dataset:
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
    earlier = [
        _dataset(dict(zip(REFERENCE, (*uids, ComprehensiveSRStorage), strict=True)))
        for uids in replaces
    ]
    return hd.sr.ComprehensiveSR(
        evidence=sources,
        content=content,
        is_complete=not result.partial,
        previous_versions=earlier or None,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(SCHEME, "LungLens")],
        **_common(result, seed, REPORT_SERIES, "report"),
    )


def _findings(result: Result, sources: list[Dataset], seed: str) -> Any:
    assert result.model
    answers = [
        (TRIAGE, _code(result.triage.upper(), TRIAGE_WORDS[result.triage])),
        (STATUS, _code(result.status.upper(), result.status.capitalize())),
    ]
    answers += [
        (
            ANSWER if result.label else POSSIBLE,
            _code(f"L:{label}", result.words_for(label, result.possible)),
        )
        for label in result.possible
    ]
    probabilities = [(SCORE, result.score)] + [
        (_code(f"P:{'|'.join(each.labels)}", f"Probability: {each.words}"), each.probability)
        for each in result.groups
    ]
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(_uid(seed), "LungLens screening"),
        finding_sites=[hd.sr.FindingSite(CHEST)],
        algorithm_id=hd.sr.AlgorithmIdentification(
            f"LungLens {result.model.name}", result.model.sha256
        ),
        measurements=[
            hd.sr.Measurement(name, round(value, 6), NO_UNITS)
            for name, value in probabilities
            if value is not None  # a test or a vote gives none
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
