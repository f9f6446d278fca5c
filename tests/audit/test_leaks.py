from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lunglens.audit import copies
from lunglens.audit.leaks import leaking_pairs, require_no_leaks, same_image_pairs
from lunglens.datasets import Example, with_splits
from lunglens.errors import DataError
from lunglens.preprocess import resize
from tests import phantoms
from tests.audit.chests import altered, chest


def check(examples, images):
    require_no_leaks(examples, same_image_pairs(examples, images))


def leaks_in(examples, images):
    return leaking_pairs(examples, same_image_pairs(examples, images))


@pytest.fixture
def images():
    return np.stack([chest(seed) for seed in range(20)])


@pytest.fixture
def examples():
    return [
        Example(
            path=Path(f"{n}.png"), patient=f"MRN{n}", split="train" if n < 15 else "test", row=n + 2
        )
        for n in range(20)
    ]


def test_an_altered_copy_leaks_only_across_the_split(examples, images):
    images[1] = resize(altered(images[0]), 128, 128)
    check(examples, images)
    images[19] = resize(altered(images[4]), 128, 128)
    assert leaks_in(examples, images) == [(4, 19)]
    with pytest.raises(DataError, match=r"row 21 \(test\) and row 6 \(train\)"):
        check(examples, images)


def test_a_leaking_patient_is_named_by_rows_not_by_id(examples, images):
    examples[19] = replace(examples[19], patient="MRN0")
    with pytest.raises(DataError, match=r"row 21 \(test\) and row 2 \(train\)") as raised:
        check(examples, images)
    assert "MRN" not in str(raised.value)


def test_folds_and_identical_files_are_checked_without_images(tmp_path):
    for name, content in {"a": "same", "b": "same", "c": "other"}.items():
        (tmp_path / name).write_text(content)
    examples = [Example(path=tmp_path / name, fold=fold) for fold, name in enumerate("abc")]
    check(examples[1:], None)
    with pytest.raises(DataError, match="Images in more than one fold"):
        check(examples, None)


def test_blank_images_and_phantoms_of_one_template_are_no_copies(examples):
    slices = [phantoms.lung_window(phantoms.ct(1, seed=seed))[0] for seed in range(20)]
    radiographs = [phantoms.xray((128, 128), seed=seed) for seed in range(20)]
    for images in (np.zeros((20, 96, 96), np.uint8), np.stack(slices), np.stack(radiographs)):
        assert leaks_in(examples, images) == []


def test_every_one_of_many_copies_is_found_across_tiles(examples, images, monkeypatch):
    monkeypatch.setattr(copies, "TILE", 6)
    for index in range(11):
        images[index] = images[19] + index  # the first is identical, the rest brighter
    assert leaks_in(examples, images) == [(index, 19) for index in range(11)]


def test_a_split_made_around_the_copies_does_not_leak(examples, images):
    images[10:] = images[:10] + 5
    undivided = [replace(example, split=None) for example in examples]
    assert leaks_in(with_splits(undivided, seed=0), images)
    together = same_image_pairs(undivided, images)
    assert not leaks_in(with_splits(undivided, seed=0, together=together), images)
