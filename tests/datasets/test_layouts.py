import numpy as np
import pytest

from lunglens.datasets import findings_matrix, load_dataset
from lunglens.errors import DataError
from lunglens.labels import class_names
from lunglens.study import Box
from tests import phantoms

CT_PATIENTS = {
    "NCP_341_1834_0022.png": "NCP_341",
    "NCP_34_1_0001.png": "NCP_34",
    "137covid_patient76_SR_2_IM00012.png": "patient76",
    "LIDC-IDRI-0273-1.3.6.1-0098.png": "LIDC-IDRI-0273",
    "volume-covid19-A-0003_ct-0021.png": "volume-covid19-A-0003",
}
CHEXPERT = """Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Pneumonia,Pleural Effusion
{top}{split}/patient0000{n}/study1/view1_frontal.jpg,Female,68,Frontal,AP,1.0,,0.0
{top}{split}/patient0000{n}/study1/view2_lateral.jpg,Female,68,Lateral,,1.0,,0.0
{top}{split}/patient0000{n}/study2/view1_frontal.jpg,Female,69,Frontal,PA,,1.0,-1.0
"""


def facts(path, *fields, **options):
    examples = load_dataset(path, **options).examples
    return [tuple(example.value(field) for field in fields) for example in examples]


@pytest.mark.parametrize("has_metadata", [True, False])
def test_covidx_ct(tmp_path, touch, has_metadata):
    touch(*(f"2A_images/{name}" for name in CT_PATIENTS))
    lines = [f"{name} {n % 3} 5 6 500 400\n" for n, name in enumerate(CT_PATIENTS)]
    for split, part in {"test": lines[:1], "train": lines[1:4], "val": lines[4:]}.items():
        (tmp_path / f"{split}_COVIDx_CT-2A.txt").write_text("".join(part))
    if has_metadata:
        rows = [f"{patient},CNCB,M,COVID-19" for patient in CT_PATIENTS.values()]
        (tmp_path / "metadata.csv").write_text("\n".join(["patient id,source,sex,finding", *rows]))
    examples = load_dataset(tmp_path).examples
    assert {example.path.name: example.patient for example in examples} == CT_PATIENTS
    assert [(example.split, example.label) for example in examples[:3]] == [
        ("test", "normal"),
        ("train", "pneumonia"),
        ("train", "covid"),
    ]
    assert (examples[0].box, examples[0].kind) == (Box(5, 6, 500, 400), "ct-slice")
    assert examples[0].source == ("CNCB" if has_metadata else None)


def test_covidx_cxr(tmp_path, touch):
    touch("train/COVID(1).png", "train/a.jpeg", "train/b.png", "test/c.png")
    (tmp_path / "train.txt").write_text(
        "COVID 1 COVID(1).png positive sirm\n5 a.jpeg negative cohen\n\nx-1 b.png negative\n"
    )
    (tmp_path / "test.txt").write_text("5 c.png positive ricord\r\n")
    assert facts(tmp_path, "patient", "label", "split", "source") == [
        ("ricord/5", "covid", "test", "ricord"),
        ("COVID 1", "covid", "train", "sirm"),
        ("cohen/5", "non-covid", "train", "cohen"),
        ("x-1", "non-covid", "train", ""),
    ]
    assert facts(tmp_path / "test.txt", "patient", "split") == [("5", "test")]


def test_the_faults_of_all_lists_come_together(tmp_path):
    (tmp_path / "train.txt").write_text("1 a.png normal\nnonsense\n")
    (tmp_path / "test.txt").write_text("2 b.png COVID-19\n")
    with pytest.raises(DataError, match=r"(?s)test.txt.*b.png.*train.txt.*row 2.*row 1.*a.png"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("table_in", "images_in", "top"),
    [
        ("CheXpert-v1.0-small/", "CheXpert-v1.0-small/", "CheXpert-v1.0-small/"),
        ("", "", "CheXpert-v1.0-small/"),
        ("", "CheXpert-v1.0-small/", "CheXpert-v1.0-small/"),
        ("", "", ""),
    ],
)
def test_chexpert(tmp_path, touch, table_in, images_in, top):
    for n, split in enumerate(("train", "valid")):
        touch(*(f"{images_in}{split}/patient0000{n}/study{s}/view1_frontal.jpg" for s in (1, 2)))
        (tmp_path / f"{table_in}{split}.csv").write_text(CHEXPERT.format(top=top, split=split, n=n))
    assert facts(tmp_path, "patient", "split", "view", "label")[1:3] == [
        ("patient00000", "train", "PA", "pneumonia"),
        ("patient00001", "val", "AP", "normal"),
    ]
    dataset = load_dataset(tmp_path / f"{table_in}train.csv")
    matrix = findings_matrix(dataset.examples, ["Pneumonia", "Effusion"])
    np.testing.assert_array_equal(matrix, [[np.nan, 0], [1, -1]])
    assert "lateral" in dataset.notes[0]


def test_nih(tmp_path, touch):
    touch("images_001/images/00000001_000.png", "images_002/images/00000002_000.png")
    (tmp_path / "Data_Entry_2017.csv").write_text(
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,"
        "View Position,OriginalImage[Width,Height],\n"
        "00000001_000.png,Cardiomegaly|Effusion,0,1,58,M,PA,2682,2749,\n"
        "00000002_000.png,No Finding,0,2,81,F,AP,2500,2048,\n"
    )
    (tmp_path / "BBox_List_2017.csv").write_text("Image Index,Finding Label,Bbox [x,y,w,h]\n")
    (tmp_path / "train_val_list.txt").write_text("00000001_000.png")
    (tmp_path / "test_list.txt").write_text("00000002_000.png")
    assert facts(tmp_path, "patient", "split", "label", "age", "sex", "view") == [
        ("1", "train", "other", "58", "M", "PA"),
        ("2", "test", "normal", "81", "F", "AP"),
    ]
    examples = load_dataset(tmp_path).examples
    assert findings_matrix(examples, ["Pleural Effusion"]).tolist() == [[1], [0]]


def test_kermany_with_the_second_copy_that_its_archive_holds(tmp_path, touch):
    names = [
        "test/NORMAL/NORMAL2-IM-0115-0001.jpeg",
        "test/PNEUMONIA/person1_virus_6.jpeg",
        "train/NORMAL/IM-0115-0001.jpeg",
        "train/NORMAL/.DS_Store",
        "train/PNEUMONIA/person1_bacteria_1.jpeg",
        "train/PNEUMONIA/person1_bacteria_2.jpeg",
    ]
    for top in ("chest_xray", "chest_xray/chest_xray", "chest_xray/__MACOSX"):
        touch(*(f"{top}/{name}" for name in names))
    assert facts(tmp_path, "split", "label", "patient") == [
        ("test", "normal", "NORMAL2-IM-0115"),
        ("test", "pneumonia", "person1_virus"),
        ("train", "normal", "IM-0115"),
        ("train", "pneumonia", "person1_bacteria"),
        ("train", "pneumonia", "person1_bacteria"),
    ]


def test_cov19_ct_db_scans_of_one_name_are_different_patients(tmp_path, touch):
    scans = [f"{s}/{c}/ct_scan_0" for s in ("train", "val") for c in ("covid", "non-covid")]
    touch(*(f"{scan}/{name}" for scan in scans for name in ("0.jpg", "1.jpg", "._0.jpg")))
    touch("test/ct_scan_0/0.jpg")
    dataset = load_dataset(tmp_path)
    assert [example.path for example in dataset.examples] == [tmp_path / scan for scan in scans]
    assert len({example.patient for example in dataset.examples}) == 4
    assert {example.kind for example in dataset.examples} == {"ct-scan"}
    assert class_names(each.label for each in dataset.examples) == ["non-covid", "covid"]
    assert "in no class folder" in dataset.notes[0]


def test_content_tells_folders_of_scans_from_folders_of_radiographs(tmp_path):
    for n, label in enumerate(("covid", "normal")):
        phantoms.write_slice_pictures(tmp_path / f"ct/{label}/p{n}", phantoms.ct(seed=n))
        for k in range(3):
            image = phantoms.xray(seed=3 * n + k)
            phantoms.write_picture(tmp_path / f"xray/{label}/p{n}/{k}.png", image)
    assert facts(tmp_path / "ct", "patient") == [("p0",), ("p1",)]
    assert facts(tmp_path / "xray", "patient") == [("p0",)] * 3 + [("p1",)] * 3
    assert facts(tmp_path / "ct", "patient", kind="ct-slice") == [("p0",)] * 20 + [("p1",)] * 20


def test_masks_notes_and_loops_in_class_folders_are_no_examples(tmp_path, touch):
    touch("COVID/images/1.PNG", "COVID/masks/1.png", "COVID/notes.txt", "Lung Opacity/2.png")
    (tmp_path / "COVID/again").symlink_to(tmp_path)
    assert facts(tmp_path, "label") == [("covid",), ("lung opacity",)]


def test_a_hidden_folder_is_left_out_only_if_it_is_not_the_users(tmp_path, touch):
    touch("set/covid/.2021/1.png", "set/covid/.git/2.png", "set/normal/3.png", ".cache/3.png.lock")
    found = load_dataset(tmp_path, kind="xray").examples
    assert [(each.label, each.path.name) for each in found] == [
        ("covid", "1.png"),
        ("normal", "3.png"),
    ]


def test_dicom_headers_give_the_patients_without_passing_on_their_ids(tmp_path):
    for n, patient in enumerate(("MRN-1", "MRN-1", "MRN-2")):
        dataset = phantoms.xray_dataset(phantoms.xray(seed=n), PatientID=patient)
        phantoms.write_dicom(tmp_path / f"covid/{n}.dcm", dataset)
    (first,), (second,), (third,) = facts(tmp_path, "patient")
    assert first == second != third
    assert "MRN" not in first


def test_a_folder_with_no_labels_or_several_tables_is_refused(tmp_path, touch):
    touch("a.png")
    with pytest.raises(DataError, match="holds no labelled data"):
        load_dataset(tmp_path)
    for name in ("old.csv", "new.csv"):
        (tmp_path / name).write_text("path,label\na.png,covid\n")
    with pytest.raises(DataError, match=r"new.csv, old.csv. Name one"):
        load_dataset(tmp_path)


def test_real_scans_load_alike_from_their_folders_and_their_manifest(shared):
    listed = load_dataset(shared / "data/ct/scans.csv").examples
    found = load_dataset(shared / "data/ct/soares").examples
    assert {(e.path, e.label) for e in found} == {
        (e.path, e.label) for e in listed if e.source == "soares"
    }


def test_one_patient_is_known_without_a_preamble_in_a_subfolder_and_in_a_zip(tmp_path):
    def written(name, patient="MRN-1"):
        return phantoms.write_dicom(tmp_path / name, phantoms.xray_dataset(PatientID=patient))

    bare = written("bare.dcm")
    bare.write_bytes(bare.read_bytes()[132:])
    written("deep/series/IM0")
    archive = phantoms.write_zip(tmp_path / "packed", written("packed/IM0").parent)
    paths = [written("plain.dcm"), bare, tmp_path / "deep", archive, written("else.dcm", "MRN-2")]
    rows = [f"{path.name},covid" for path in paths]
    (tmp_path / "data.csv").write_text("\n".join(["path,label", *rows]))
    *same, other = (each.patient for each in load_dataset(tmp_path / "data.csv").examples)
    assert len(set(same)) == 1
    assert other not in same
