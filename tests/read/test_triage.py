import pytest
from pydicom import uid

from lunglens.read import study_from_dataset
from lunglens.study import Study
from tests.phantoms import ct, ct_datasets, xray_dataset

UNSTATED = {"BodyPartExamined": None, "ViewPosition": None}


def ct_dataset(**tags):
    return ct_datasets(ct(1, 16), **tags)[0]


@pytest.mark.parametrize(
    ("make", "tags", "reason"),
    [
        (ct_dataset, {"Modality": "MR"}, "an MR image"),
        (xray_dataset, {"Modality": "US"}, "ultrasound"),
        (xray_dataset, {"Modality": None, "SOPClassUID": uid.MRImageStorage}, "MR Image"),
        (ct_dataset, {"BodyPartExamined": "HEAD", "StudyDescription": "Head and chest"}, "head"),
        (ct_dataset, {**UNSTATED, "SeriesDescription": "BRAIN_5mm"}, "brain"),
        (ct_dataset, {"BodyPartExamined": "ABDOMEN"}, "abdomen"),
        (xray_dataset, {"BodyPartExamined": "KNEE"}, "knee"),
        (xray_dataset, {"ViewPosition": "LL"}, "lateral"),
        (xray_dataset, {**UNSTATED, "SeriesDescription": "Chest LAT"}, "lateral"),
        (xray_dataset, {**UNSTATED, "PatientOrientation": ["A", "F"]}, "lateral"),
        (xray_dataset, {"PresentationIntentType": "FOR PROCESSING"}, "raw"),
    ],
)
def test_a_header_that_names_something_else_is_refused(make, tags, reason):
    refused = study_from_dataset(make(**tags))
    assert refused.status == "refused"
    assert reason in refused.reason


@pytest.mark.parametrize(
    ("make", "tags"),
    [
        (xray_dataset, UNSTATED),
        (xray_dataset, {**UNSTATED, "SeriesDescription": "Chest PA and lateral"}),
        (xray_dataset, {"StudyDescription": "CHEST LAT", "BodyPartExamined": "PORT CHEST"}),
        (xray_dataset, {"SeriesDescription": "Bilateral"}),
        (ct_dataset, {"BodyPartExamined": "ABDOMEN", "StudyDescription": "CT Thorax/Abdomen"}),
        (ct_dataset, {**UNSTATED, "ProtocolName": "Routine head first, arms up"}),
        (ct_dataset, {"SeriesDescription": "Low dose"}),
    ],
)
def test_a_header_that_may_be_a_frontal_chest_is_read(make, tags):
    assert isinstance(study_from_dataset(make(**tags)), Study)


def test_the_kind_does_not_overrule_a_header():
    assert study_from_dataset(xray_dataset(), kind="ct-slice").status == "refused"
    assert study_from_dataset(ct_dataset(), kind="xray").status == "refused"


@pytest.mark.parametrize(
    ("tags", "years"),
    [
        ({"PatientAge": "039Y"}, 39),
        ({"PatientAge": "48"}, 48),
        ({"PatientAge": "006M"}, 0.5),
        ({"PatientAge": None, "PatientBirthDate": "20100401"}, pytest.approx(10, abs=0.01)),
        ({"PatientAge": "000Y"}, None),
        ({"PatientAge": "000Y", "PatientBirthDate": "20191001"}, pytest.approx(0.5, abs=0.01)),
        ({"PatientAge": None, "PatientBirthDate": "18000101"}, None),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_age_is_read_unless_it_is_a_filler(tags, years):
    assert study_from_dataset(xray_dataset(**tags)).origin.age_years == years
