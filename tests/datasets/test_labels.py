from pathlib import Path

import pytest

from lunglens.datasets import Example, label_mask
from lunglens.errors import DataError
from lunglens.labels import canonical_label, class_names, propose_schema

THREE = ["normal", "pneumonia", "covid"]


def labelled(*labels):
    return [Example(path=Path("a"), label=canonical_label(label), row=2) for label in labels]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["COVID-19", "Pneumonia", "NORMAL", "Non_COVID"], THREE),
        (["covid", "non-COVID-19"], ["non-covid", "covid"]),
        (["covid", "non-covid", "normal"], ["normal", "non-covid", "covid"]),
        (["positive", "negative"], ["negative", "positive"]),
        (["normal", "covid|pneumonia"], THREE),
        (["grade 10", "Grade 2"], ["grade 2", "grade 10"]),
    ],
)
def test_classes(labels, classes):
    assert class_names(map(canonical_label, labels)) == classes


@pytest.mark.parametrize(
    ("label", "classes", "mask"),
    [
        ("non-covid", THREE, [1, 1, 0]),
        ("negative", THREE, [1, 1, 0]),
        ("pneumonia|covid", THREE, [0, 1, 1]),
        ("Viral Pneumonia", THREE, [0, 1, 0]),
        ("normal", ["covid", "non-covid"], [0, 1]),
        ("covid", ["normal", "pneumonia"], [0, 1]),
        ("tb", ["Normal", "TB"], [0, 1]),
    ],
)
def test_the_classes_that_a_label_allows(label, classes, mask):
    assert label_mask(labelled(label), propose_schema(classes)).astype(int).tolist() == [mask]


@pytest.mark.parametrize(
    ("label", "classes"),
    [
        ("positive", THREE),
        ("other", THREE),
        ("covd", ["covid", "non-covid"]),
        ("pneumonia", ["negative", "positive"]),
    ],
)
def test_a_label_that_fits_no_class_is_not_guessed(label, classes):
    with pytest.raises(DataError, match=f"'{label}': row 2"):
        label_mask(labelled(label), propose_schema(classes))
