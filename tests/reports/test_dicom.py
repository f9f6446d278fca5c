import subprocess
import sys
from datetime import UTC, datetime

import highdicom as hd
import pydicom
import pytest

import lunglens
from lunglens.decide.decision import Decision
from lunglens.read import find_studies, open_study
from lunglens.reports.dicom import RESEARCH_ONLY, dicom_objects, write_dicom
from lunglens.result import SliceScore
from lunglens.study import LeftOut
from tests import phantoms
from tests.needs import program
from tests.reports.made import TUBERCULOSIS, xray

UNTIDY = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Müller^Zoë",
    "PatientSex": "U",
    "PatientAge": "51",
    "PatientBirthDate": "1970.13.45",
    "StudyDate": "2020.04.01",
    "StudyTime": None,
}


@pytest.fixture(scope="module")
def model(tiny_model):
    model = lunglens.load_model(tiny_model)
    yield model
    model.close()


def screened(model, folder, **tags):
    return model.screen(phantoms.write_dicom(folder / "in.dcm", phantoms.xray_dataset(**tags)))[0]


def decision_of(result):
    return {field: getattr(result, field) for field in Decision._fields}


def evaluations(group):
    return [(each.name.value, each.value.value) for each in group.get_qualitative_evaluations()]


def answer_of(result):
    return [("TRIAGE", result.triage.upper()), ("STATUS", result.status.upper())]


def validation_errors(paths):
    runs = (subprocess.run([program("dciodvfy"), path], capture_output=True) for path in paths)
    lines = [line for run in runs for line in run.stderr.decode(errors="replace").splitlines()]
    assert {"SCImage", "ComprehensiveSR"} <= set(lines)
    return [line for line in lines if "Error" in line]


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("tags", [{"AccessionNumber": "A1"}, UNTIDY])
def test_both_objects_are_valid_research_output_in_the_sources_study(model, tmp_path, tags):
    result = screened(model, tmp_path, **tags)
    paths, source = write_dicom(result, tmp_path / "out"), pydicom.dcmread(result.source)
    for made in map(pydicom.dcmread, paths):
        for keyword in ("StudyInstanceUID", "PatientID", "PatientName", "AccessionNumber"):
            assert made.get(keyword) == source.get(keyword, "")
        assert (made.StudyDate, made.ContentQualification) == ("20200401", "RESEARCH")
        assert "RESEARCH USE ONLY" in made.SeriesDescription
    assert validation_errors(paths) == []


def test_a_real_radiograph_gives_valid_objects(model, tmp_path):
    (result,) = model.screen(pydicom.data.get_testdata_file("RG1_J2KI.dcm", download=False))
    assert validation_errors(write_dicom(result, tmp_path)) == []


def test_the_report_reads_back_as_tid_1500(model, tmp_path):
    result = screened(model, tmp_path)
    report = hd.sr.srread(write_dicom(result, tmp_path)[1])
    (group,) = report.content.get_image_measurement_groups()
    values = {each.name.value: each.value for each in group.get_measurements()}
    normal = result.probabilities["normal"]
    expected = {"SCORE": 1 - normal, "P:normal": normal, "P:pneumonia|covid": 1 - normal}
    assert values == pytest.approx(expected, abs=1e-6)
    assert evaluations(group)[:2] == answer_of(result)
    assert group.source_images[0].referenced_sop_instance_uid == result.instance_uid
    comments = {element.value for element in report.iterall() if element.keyword == "TextValue"}
    assert {RESEARCH_ONLY, result.reason} <= comments


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)], ids=["axial", "coronal"])
def test_a_scan_in_a_zip_refers_to_its_own_slices(model, tmp_path, axes):
    datasets = phantoms.ct_datasets(axes=axes)
    scan = open_study(
        phantoms.write_zip(tmp_path / "ct", phantoms.write_series(tmp_path / "ct", datasets))
    )
    slices = [SliceScore(index=n, file=scan.files[n], score=1) for n in range(6, 14)]
    as_scan = {"kind": "ct-scan", "slices": slices, "slice_count": scan.slice_count}
    uids = {"study_uid": scan.origin.study_uid, "series_uid": scan.origin.series_uid}
    paths = write_dicom(screened(model, tmp_path).model_copy(update=as_scan | uids), tmp_path)
    referred = [evidence[2] for evidence in hd.sr.srread(paths[1]).get_evidence()]
    used = datasets[6:14] if axes[0] == 0 else datasets
    assert referred == [each.SOPInstanceUID for each in used]
    assert validation_errors(paths) == []


def test_uids_follow_the_answer(model, tmp_path):
    result = screened(model, tmp_path)
    changed = result.model_copy(update={"reason": "Another answer."})
    first, again, other = (
        {each.SOPInstanceUID for each in dicom_objects(given)}
        for given in (result, result, changed)
    )
    assert first == again
    assert len(first | other) == 4


def test_own_output_is_left_out(model, tmp_path):
    write_dicom(screened(model, tmp_path), tmp_path / "elsewhere")
    found = list(find_studies([tmp_path / "elsewhere"]))
    assert [type(each) for each in found] == [LeftOut, LeftOut]
    assert all("own output" in each.reason for each in found)


def test_pictures_and_errors_have_no_objects(model, tmp_path):
    cut = phantoms.write_dicom(tmp_path / "cut.dcm", phantoms.xray_dataset())
    cut.write_bytes(cut.read_bytes()[:-500])
    results = model.screen([cut, phantoms.write_picture(tmp_path / "a.png", phantoms.xray())])
    assert [write_dicom(result, tmp_path) for result in results] == [[], []]


def test_the_command_writes_them_and_prints_no_name(tiny_model, tmp_path):
    image = phantoms.write_dicom(tmp_path / "in.dcm", phantoms.xray_dataset(PatientName="Secret"))
    command = [sys.executable, "-m", "lunglens", "screen", image, "--dicom", "--model", tiny_model]
    run = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, check=True)
    assert len(list((tmp_path / "out").rglob("*.dcm"))) == 2
    assert b"Secret" not in run.stdout + run.stderr


def test_an_answer_by_a_test_or_a_vote_has_its_objects_too(model, tmp_path):
    result = screened(model, tmp_path).model_copy(update=decision_of(xray("a", None)))
    paths = write_dicom(result, tmp_path)
    (group,) = hd.sr.srread(paths[1]).content.get_image_measurement_groups()
    assert group.get_measurements() == []
    assert evaluations(group)[:2] == answer_of(result)
    assert validation_errors(paths) == []


@pytest.mark.parametrize("finding", [0.1, 0.5, 0.9])
def test_a_model_of_another_disease_never_says_pneumonia(model, tmp_path, finding):
    answer = xray("a", finding, labels=TUBERCULOSIS)
    own = decision_of(answer) | {"evidence": answer.evidence}
    paths = write_dicom(screened(model, tmp_path).model_copy(update=own), tmp_path)
    for text in (path.read_bytes().lower() for path in paths):
        assert (b"tuberculosis" in text, b"pneumonia" in text) == (True, False)
    assert validation_errors(paths) == []


def test_an_answer_for_a_part_says_so_and_a_later_one_names_it(model, tmp_path):
    whole = screened(model, tmp_path)
    part = whole.model_copy(update={"partial": True})
    paths = write_dicom(part, tmp_path)
    capture, report = map(pydicom.dcmread, paths)
    uids = (report.StudyInstanceUID, report.SeriesInstanceUID, report.SOPInstanceUID)
    later_capture, later = dicom_objects(whole, replaces=[uids])
    assert (report.CompletionFlag, later.CompletionFlag) == ("PARTIAL", "COMPLETE")
    assert ("PARTIAL" in capture.ImageComments, capture.Rows > later_capture.Rows) == (True, True)
    (series,) = later.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == report.SOPInstanceUID
    later.save_as(tmp_path / "later.dcm", enforce_file_format=True)
    assert validation_errors([*paths, tmp_path / "later.dcm"]) == []


@pytest.mark.parametrize(
    ("declared", "name", "encoding"),
    [
        (None, "Müller^Zoë=山田^太郎", "utf-8"),
        (None, "Müller^Zoë", "latin-1"),
        ("ISO_IR 144", "Иванов^Пётр", "iso8859-5"),
        (None, "Smith\\Jones^Ann", "ascii"),
    ],
)
def test_a_name_and_an_id_are_copied_as_they_came(model, tmp_path, declared, name, encoding):
    raw = name.encode(encoding)
    result = screened(
        model, tmp_path, SpecificCharacterSet=declared, PatientName=raw, PatientID=raw
    )
    for path in write_dicom(result, tmp_path):
        made = pydicom.dcmread(path)
        for keyword in ("PatientName", "PatientID"):
            assert made.get_item(keyword).value.rstrip() == name.encode()


def test_deidentification_and_the_time_zone_are_kept(model, tmp_path):
    method = pydicom.Dataset()
    method.update({"CodeValue": "113100", "CodingSchemeDesignator": "DCM", "CodeMeaning": "Basic"})
    tags = {
        "PatientIdentityRemoved": "YES",
        "DeidentificationMethod": ["Basic profile", "Dates shifted"],
        "DeidentificationMethodCodeSequence": [method],
        "LongitudinalTemporalInformationModified": "MODIFIED",
        "TimezoneOffsetFromUTC": "+0930",
    }
    result = screened(model, tmp_path, **tags)
    for made in dicom_objects(result, made_at=datetime(2024, 1, 1, 20, tzinfo=UTC)):
        assert {keyword: made.get(keyword) for keyword in tags} == tags
        assert (made.ContentDate, made.ContentTime) == ("20240102", "053000")
    assert validation_errors(write_dicom(result, tmp_path)) == []
