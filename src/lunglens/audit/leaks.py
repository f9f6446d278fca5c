"""Leaks: one patient, or one image, on two sides of a split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lunglens.audit.copies import find_copies
from lunglens.datasets import Example
from lunglens.datasets.fingerprint import content_hashes
from lunglens.datasets.splits import linked_sets, repeats
from lunglens.errors import DataError
from lunglens.metrics import numbered
from lunglens.preprocess import Grey

SHOWN = 10  # of each kind of leak in an error; the audit lists them all

IndexPair = tuple[int, int]


def is_parted(examples: Sequence[Example], members: Iterable[int], column: str) -> bool:
    """Tell whether the members lie on several sides of `column`: "split" or "fold"."""
    return len({examples[index].value(column) for index in members} - {""}) > 1


def leaking_patients(examples: Sequence[Example], column: str) -> list[list[int]]:
    """Return the indices of each known patient who is on several sides."""
    by_patient = defaultdict(list)
    for index, example in enumerate(examples):
        if example.patient_known:
            by_patient[example.patient].append(index)
    return [members for members in by_patient.values() if is_parted(examples, members, column)]


def same_image_pairs(examples: Sequence[Example], images: Grey | None) -> list[IndexPair]:
    """Return copies, which must lie on one side. `images` is [n, side, side].

    Without images, only identical files are found. Altered copies are not looked for within one
    patient.
    """
    if images is None:
        return repeats(content_hashes(examples))
    patients = numbered([example.patient for example in examples])
    alike = {(pair.first, pair.second) for pair in find_copies(images, patients)}
    return sorted(alike.union(repeats(example.path for example in examples)))


def leaking_pairs(examples: Sequence[Example], pairs: Iterable[IndexPair]) -> list[IndexPair]:
    """Return the indices of copies on different sides: of the split, or else of the folds."""
    column = _dividing_column(examples)
    leaks = set()
    for members in copy_sets(len(examples), pairs):
        one_of_each = {examples[index].value(column): index for index in members}.values()
        leaks |= {
            (min(index, other), max(index, other))
            for index in members
            for other in one_of_each
            if is_parted(examples, (index, other), column)
        }
    return sorted(leaks)


def copy_sets(count: int, pairs: Iterable[IndexPair]) -> list[list[int]]:
    """Join pairs that share a member."""
    return [members for members in linked_sets(count, pairs) if len(members) > 1]


def require_no_leaks(examples: Sequence[Example], copies: Iterable[IndexPair]) -> None:
    """Raise DataError if a patient or an image is on two sides."""
    column = _dividing_column(examples)
    leaks = {
        "Patients": leaking_patients(examples, column),
        "Images": [list(pair) for pair in leaking_pairs(examples, copies)],
    }
    lines = []
    for what, found in leaks.items():
        if found:
            lines.append(f"{what} in more than one {column} ({len(found):,}):")
            lines += [f"  {_places(examples, members, column)}" for members in found[:SHOWN]]
    if not lines:
        return
    if any(len({examples[i].source for i in members}) > 1 for members in leaks["Patients"]):
        lines.append("If two sources use one id for different people, put the source before it.")
    raise DataError(
        "\n".join(
            [
                "The data leaks, so a model would be tested on what it has learned.",
                *lines,
                "`lunglens audit DATA --out DIR` lists every leak and writes a mended manifest.",
            ]
        )
    )


def _dividing_column(examples: Sequence[Example]) -> str:
    return "split" if any(example.split for example in examples) else "fold"


def _places(examples: Sequence[Example], members: list[int], column: str) -> str:
    """Name one member on each side. Errors end up in logs, so they give rows, not patient ids."""
    by_side = {examples[index].value(column): examples[index] for index in reversed(members)}
    return " and ".join(
        f"{f'row {example.row}' if example.row else example.path} ({side})"
        for side, example in sorted(by_side.items())
        if side
    )
