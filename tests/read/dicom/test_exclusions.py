import pytest
from pydicom import uid

from lunglens.read import study_from_dataset
from lunglens.study import LeftOut, Study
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


def described(description, encoding="utf-8", make=xray_dataset, **tags):
    """Return what is made of a description whose encoding is not declared."""
    dataset = make(**{**UNSTATED, "SeriesDescription": description.encode(encoding), **tags})
    return study_from_dataset(dataset)


SPINES = (
    "THORACIC SPINE AP|Spine, thoracic|T-spine|Thoracic and lumbar spine|BWS ap|Brustwirbelsäule|"
    "Rachis thoracique face|Columna torácica|Coluna torácica|Colonna toracica|胸椎正位|흉추|"
    "Грудной отдел позвоночника|Thoracale wervelkolom|Kręgosłup piersiowy|Thoraco-lumbar|Rintaranka"
)
CHESTS = (
    "Thorax + BWS|Chest and thoracic spine|TDM thoracique et rachis|Torace|Tórax em pé|胸部正位|"
    "흉부|Органы грудной клетки|Thorax de face|Face|Ribs with PA chest|Tórax decúbito supino|"
    "Thorax face et profil|胸部正侧位|Dose report|Scout|Screen capture|COVID monitoring"
)
OTHERS = (
    "Thorax seitlich|Thorax profil|Tórax perfil|Torace laterale|胸部側面|흉부 측면|ОГК боковая|"
    "Ribs left|Knie Darstellung|Manchester hip|Genou droit|Cráneo|腹部"
)


@pytest.mark.parametrize("description", SPINES.split("|"))
@pytest.mark.parametrize("body_part", [None, "CHEST"])
def test_the_thoracic_spine_is_no_chest(description, body_part):
    assert "spine" in described(description, BodyPartExamined=body_part).reason


@pytest.mark.parametrize("description", CHESTS.split("|"))
def test_a_chest_film_is_read_in_any_language(description):
    assert isinstance(described(description, StudyDescription="Abdomen, Thorax"), Study)
    assert isinstance(described(description), Study)


@pytest.mark.parametrize("description", OTHERS.split("|"))
def test_other_parts_and_views_are_refused_in_any_language(description):
    assert described(description).status == "refused"


@pytest.mark.parametrize(
    ("spine", "chest", "encoding"),
    [
        ("Columna torácica", "Tórax", "latin-1"),
        ("Грудной отдел позвоночника", "Грудная клетка", "cp1251"),
        ("胸椎", "胸部", "gbk"),
        ("胸椎", "胸部", "shift_jis"),
        ("흉추", "흉부", "euc_kr"),
    ],
)
def test_an_undeclared_encoding_is_understood(spine, chest, encoding):
    assert "spine" in described(spine, encoding).reason
    assert isinstance(described(chest, encoding, BodyPartExamined="ABDOMEN"), Study)


def test_a_spine_film_is_refused_though_its_study_has_a_chest_film():
    tags = {"BodyPartExamined": "TSPINE", "StudyDescription": "Thorax + BWS"}
    assert study_from_dataset(xray_dataset(**tags)).status == "refused"
    assert isinstance(study_from_dataset(ct_dataset(**tags)), Study)


def test_a_single_image_is_left_out_only_if_it_can_be_what_it_is_called():
    assert isinstance(described("Topogram 0.6", make=ct_dataset), LeftOut)
    assert isinstance(described("Chest COVID monitoring", make=ct_dataset), Study)
    page = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "PixelSpacing": None}
    assert isinstance(described("Dose report", **page), LeftOut)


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
