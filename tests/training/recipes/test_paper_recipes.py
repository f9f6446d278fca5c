"""The xViTCOS recipes on small synthetic folders, laid out as their data sets are downloaded."""

from itertools import count

import numpy as np

from lunglens.training.recipes.loading import load_recipe
from lunglens.training.run import fit
from tests import phantoms
from tests.training.planted import SMALL

BRIEF = SMALL | {"epochs": 1}
CHEXPERT_COLUMNS = (
    "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Enlarged Cardiomediastinum,Cardiomegaly,"
    "Lung Opacity,Lung Lesion,Edema,Consolidation,Pneumonia,Atelectasis,Pneumothorax,"
    "Pleural Effusion,Pleural Other,Fracture,Support Devices"
)
CHEXPERT_FINDINGS = ["1.0,,,,,,,,,0.0,,,,1.0", ",,1.0,1.0,,-1.0,1.0,,1.0,,1.0,,,"]
SEEDS = count()


def write_xray(path):
    phantoms.write_picture(path, phantoms.xray((72, 64), seed=next(SEEDS)))


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def write_chexpert(downloads):
    for split, patients in {"train": range(1, 13), "valid": range(64541, 64545)}.items():
        rows = [CHEXPERT_COLUMNS]
        for n in patients:
            study = f"CheXpert-v1.0-small/{split}/patient{n:05}/study1"
            for name, view in {"view1_frontal": "Frontal,AP", "view2_lateral": "Lateral,"}.items():
                write_xray(downloads / study / f"{name}.jpg")
                rows.append(f"{study}/{name}.jpg,Female,68,{view},{CHEXPERT_FINDINGS[n % 2]}")
        write_lines(downloads / f"CheXpert-v1.0-small/{split}.csv", rows)


def write_kermany(folder):
    for split, patients in {
        "train": range(10),
        "val": range(10, 11),
        "test": range(11, 14),
    }.items():
        for n in patients:
            write_xray(folder / split / f"NORMAL/IM-{n:04}-0001.jpeg")
            write_xray(folder / split / f"PNEUMONIA/person{n}_bacteria_{n}.jpeg")


def write_covidx_cxr(folder):
    for split, patients in {"train": range(24), "test": range(24, 30)}.items():
        for n in patients:
            write_xray(folder / split / f"{n}.png")
        lines = (f"{n} {n}.png {'positive cohen' if n % 2 else 'negative rsna'}" for n in patients)
        write_lines(folder / f"{split}.txt", lines)


def write_covidx_ct(folder):
    metadata = ["patient id,source,country,sex,age,finding,verified finding,slice selection,view"]
    for split, patients in {"train": range(9), "val": range(9, 15), "test": range(15, 18)}.items():
        lines = []
        for n in patients:
            prefix, finding = [("Normal", "Normal"), ("CP", "Pneumonia"), ("NCP", "COVID-19")][
                n % 3
            ]
            metadata.append(f"{prefix}_{n},CNCB,China,M,50,{finding},Yes,Expert,Axial")
            for index, image in enumerate(phantoms.lung_window(phantoms.ct(2, seed=n))):
                name = f"{prefix}_{n}_{1000 + n}_{index:04}.png"
                phantoms.write_picture(folder / "2A_images" / name, image)
                lines.append(f"{name} {n % 3} 2 6 62 58")
        write_lines(folder / f"{split}_COVIDx_CT-2A.txt", lines)
    write_lines(folder / "metadata.csv", metadata)


def test_the_xray_recipe_learns_findings_and_then_three_classes(tmp_path):
    write_chexpert(tmp_path)
    write_kermany(tmp_path / "chest_xray")
    write_covidx_cxr(tmp_path / "COVIDx-CXR-2")

    trained = fit(load_recipe("xvitcos-xray", BRIEF), tmp_path, tmp_path / "run")

    data = trained.learner.data
    assert [e.path.name for e in data.at(data.indices("findings"))] == ["view1_frontal.jpg"] * 16
    assert len(data.indices("target")) == 28 + 15  # all of Kermany, and COVIDx CXR's positives
    assert {e.split for e in data.examples} == {"train", "val", "calibration", "test"}
    scores = trained.scores("test")
    tested = data.at(scores.indices)
    assert {e.label for e in tested} == {"normal", "pneumonia", "covid"}
    assert all("test" in e.path.relative_to(tmp_path).parts for e in tested)
    assert scores.logits.shape == (9, 3)
    assert np.isfinite(scores.logits).all()


def test_the_ct_recipe_keeps_the_given_splits_and_boxes(tmp_path):
    write_covidx_ct(tmp_path / "COVIDx-CT-2A")

    trained = fit(load_recipe("xvitcos-ct", BRIEF), tmp_path / "COVIDx-CT-2A", tmp_path / "run")

    data = trained.learner.data
    assert all(example.box for example in data.examples)
    assert len(data.indices("target", "train")) == 18
    assert len(data.indices("target", "val")) == len(data.indices("target", "calibration")) == 6
    scores = trained.scores("test")
    assert {e.patient for e in data.at(scores.indices)} == {"Normal_15", "CP_16", "NCP_17"}
    assert scores.logits.shape == (6, 3)
    assert np.isfinite(scores.logits).all()
