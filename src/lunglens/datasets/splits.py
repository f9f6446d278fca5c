"""Splits and folds that keep each patient on one side, stratified by label and source."""

import random
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from lunglens.datasets.example import Example, Split
from lunglens.errors import DataError

SHARES: Mapping[Split, float] = {"train": 0.7, "val": 0.15, "test": 0.15}
SPELLINGS: Mapping[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("calibration", "calibrate", "calib", "cal"), "calibration"),
}

Side = TypeVar("Side")
Pairs = Iterable[tuple[int, int]]


def split_in_name(name: str) -> Split | None:
    """Return the one split that a name such as `train_COVIDx_CT-2A` speaks of."""
    named = {SPELLINGS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPELLINGS}
    return named.pop() if len(named) == 1 else None


def repeats(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Pair each key that comes again with its first place."""
    first: dict[Hashable, int] = {}
    return [(first[key], i) for i, key in enumerate(keys) if first.setdefault(key, i) != i]


def linked_sets(count: int, pairs: Pairs) -> list[list[int]]:
    """Part the indices below `count` into sets, so that both of each pair are in one."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    ends = np.array(list(pairs), dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    members = defaultdict(list)
    for index, number in enumerate(connected_components(graph, directed=False)[1].tolist()):
        members[number].append(index)
    return list(members.values())


def patient_groups(examples: Sequence[Example], together: Pairs = ()) -> list[list[int]]:
    """Return the indices that no split may part: one patient, one file, or a given pair."""
    links = [*repeats(e.patient for e in examples), *repeats(e.path for e in examples), *together]
    groups = linked_sets(len(examples), links)
    # Sorted, so that a seed gives the same split whatever the order of the rows.
    return sorted(groups, key=lambda group: min(str(examples[index].path) for index in group))


def with_splits(
    examples: Sequence[Example],
    *,
    seed: int,
    shares: Mapping[Split, float] = SHARES,
    together: Pairs = (),
) -> list[Example]:
    """Give every example a split, in the same order. `together` pairs up indices of copies.

    Given splits stand, but a missing `val` or `calibration` in `shares` is taken out of `train`.
    Given folds, the lowest is `test` and the next `val`.
    """
    groups = patient_groups(examples, together)
    splits = [example.split for example in examples]
    folds = sorted({example.fold for example in examples if example.fold is not None})
    if not any(splits) and len(folds) > 1:
        held: list[Split] = [split for split in ("test", "val") if split in shares]
        by_fold = dict(zip(folds[:-1], held, strict=False))
        splits = [None if e.fold is None else by_fold.get(e.fold, "train") for e in examples]
    # A table that marks only its test rows does not want more of them.
    marks_test = "test" in splits and "train" not in splits
    open_shares = {s: share for s, share in shares.items() if not (s == "test" and marks_test)}
    _fill(splits, examples, groups, open_shares, seed)
    lacking: dict[Split, float] = {s: shares[s] for s in shares if s != "test" and s not in splits}
    if lacking:
        for group in groups:
            if all(splits[index] == "train" for index in group):
                for index in group:
                    splits[index] = None
        lacking["train"] = 1 - sum(share for split, share in lacking.items() if split != "train")
        _fill(splits, examples, groups, lacking, seed)
    return [
        e if e.split == s else replace(e, split=s) for e, s in zip(examples, splits, strict=True)
    ]


def with_folds(
    examples: Sequence[Example], count: int, *, seed: int, together: Pairs = ()
) -> list[Example]:
    """Give every example a fold from 0 to `count` - 1. Given folds stand if there are as many."""
    groups = patient_groups(examples, together)
    if not 2 <= count <= len(groups):
        raise DataError(f"{count} folds cannot be made of {len(groups)} patients.")
    given = sorted({example.fold for example in examples if example.fold is not None})
    renumbered = {fold: index for index, fold in enumerate(given) if len(given) == count}
    folds = [None if e.fold is None else renumbered.get(e.fold) for e in examples]
    if free := _follow_groups(folds, groups):
        for group, fold in zip(free, _dealt_folds(examples, free, count, seed), strict=True):
            for index in group:
                folds[index] = fold
    return [replace(example, fold=fold) for example, fold in zip(examples, folds, strict=True)]


def _dealt_folds(
    examples: Sequence[Example], groups: list[list[int]], count: int, seed: int
) -> list[int]:
    """Return a fold for each group, so that each label of each source spreads over all."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    if (count := min(count, len(groups))) == 1:
        return [0]
    numbers = np.random.default_rng(seed).permutation(len(groups))
    owners = np.repeat(numbers, list(map(len, groups)))
    strata = [f"{examples[i].label}/{examples[i].source}" for group in groups for i in group]
    if max(Counter(strata).values()) < count:
        strata = [""] * len(strata)
    folds = np.zeros(len(groups), int)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rare labels
        for fold, (_, own) in enumerate(StratifiedGroupKFold(count).split(owners, strata, owners)):
            folds[owners[own]] = fold
    return folds[numbers].tolist()


def _follow_groups(sides: list[Side | None], groups: list[list[int]]) -> list[list[int]]:
    """Put each index with the placed members of its group, and return the groups that have none."""
    for group in groups:
        placed = next((sides[index] for index in group if sides[index] is not None), None)
        for index in group:
            if sides[index] is None:
                sides[index] = placed
    return [group for group in groups if sides[group[0]] is None]


def _fill(
    sides: list[Split | None],
    examples: Sequence[Example],
    groups: list[list[int]],
    shares: Mapping[Split, float],
    seed: int,
) -> None:
    """Deal each open group where most is owed; scikit-learn has only equal parts for groups."""
    frequency = Counter(example.label or "" for example in examples)
    free = _follow_groups(sides, groups)
    random.Random(seed).shuffle(free)
    # Dealing one source after another spreads each over the sides.
    free.sort(key=lambda group: min(examples[index].source or "" for index in group))
    by_label: dict[str, Counter[Split]] = defaultdict(Counter)
    in_all: Counter[Split] = Counter()
    for group in free:
        labels = {examples[index].label or "" for index in group}
        dealt = by_label[min(labels, key=lambda label: (frequency[label], label))]
        order = [(dealt[s] / share, -share, in_all[s]) for s, share in shares.items()]
        side = list(shares)[order.index(min(order))]
        dealt[side] += len(group)
        in_all[side] += len(group)
        for index in group:
            sides[index] = side
