from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lunglens.datasets import Example, with_folds, with_splits
from lunglens.errors import DataError


def cohort(patients=100, **fields):
    """Every tenth patient has covid, and each has one to three images."""
    return [
        Example(
            path=Path(f"{p}-{k}"), patient=str(p), label="normal" if p % 10 else "covid", **fields
        )
        for p in range(patients)
        for k in range(1 + p % 3)
    ]


@given(st.integers(0, 1000), st.integers(30, 150))
def test_a_split_is_by_patient_stratified_and_blind_to_row_order(seed, patients):
    examples = with_splits(cohort(patients), seed=seed)
    assert len({(example.patient, example.split) for example in examples}) == patients
    assert len({(example.label, example.split) for example in examples}) == 6
    share = sum(example.split == "train" for example in examples) / len(examples)
    assert share == pytest.approx(0.7, abs=0.1)
    assert with_splits(cohort(patients)[::-1], seed=seed) == examples[::-1]
    assert with_splits(cohort(patients), seed=seed + 1) != examples


def test_given_splits_stand_and_a_missing_val_comes_out_of_train():
    whole = with_splits(cohort(), seed=0)
    assert with_splits(whole, seed=1) == whole
    without = [replace(e, split="train") if e.split == "val" else e for e in whole]
    changes = {
        (a.split, b.split) for a, b in zip(without, with_splits(without, seed=1), strict=True)
    }
    assert changes == {("train", "train"), ("train", "val"), ("test", "test")}


def test_a_row_without_a_split_follows_its_patient():
    examples = [replace(e, split="test") if e.path.name == "2-0" else e for e in cohort()]
    assert {e.patient for e in with_splits(examples, seed=0) if e.split == "test"} == {"2"}


def test_copies_stay_together():
    examples = cohort()
    pairs = [(index, len(examples) - 1 - index) for index in range(0, 60, 6)]
    split = with_splits(examples, seed=0, together=pairs)
    folded = with_folds(examples, 5, seed=0, together=pairs)
    assert all(
        split[a].split == split[b].split and folded[a].fold == folded[b].fold for a, b in pairs
    )


def test_folds_spread_each_source_and_fill_the_gaps_in_given_ones():
    examples = [replace(e, source="ab"[int(e.patient) < 15]) for e in cohort()]
    folded = with_folds(examples, 5, seed=0)
    assert len({(example.source, example.fold) for example in folded}) == 10
    assert (
        with_folds(examples[::-1], 5, seed=0)
        == folded[::-1]
        != with_folds(examples, 5, seed=1)[::-1]
    )
    for gaps in (1, 4, 40):
        filled = with_folds([*examples[:gaps], *folded[gaps:]], 5, seed=0)
        assert filled[gaps:] == folded[gaps:]
        assert len({(example.patient, example.fold) for example in filled}) == 100
        assert {example.fold for example in filled} == set(range(5))


def test_folds_are_even_stand_once_given_and_make_a_split():
    examples = with_folds(cohort(), 5, seed=0)
    sizes = Counter(example.fold for example in examples).values()
    assert max(sizes) - min(sizes) <= 4
    assert len({(example.label, example.fold) for example in examples}) == 10
    assert with_folds(examples, 5, seed=9) == examples
    sides = {example.fold: example.split for example in with_splits(examples, seed=0)}
    assert sides == {0: "test", 1: "val", 2: "train", 3: "train", 4: "train"}
    with pytest.raises(DataError, match="5 folds cannot be made of 3 patients"):
        with_folds(cohort(3), 5, seed=0)
