"""Labels, the classes that they make, and which classes each label allows."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from unicodedata import normalize

import numpy as np
from natsort import natsorted
from numpy.typing import NDArray

from lunglens.datasets.example import Example
from lunglens.errors import DataError

USUAL_ORDER = ("normal", "negative", "non-covid", "pneumonia", "covid")
NOT_COVID = ("non-covid", "negative")
# A model that lacks a label's own class takes the first of these that it has.
HELD_BY = {
    "normal": NOT_COVID,
    "other": NOT_COVID,
    "pneumonia": NOT_COVID,
    "viral pneumonia": ("pneumonia", *NOT_COVID),
    "bacterial pneumonia": ("pneumonia", *NOT_COVID),
    "covid": ("pneumonia",),
}
_COVID = r"(covid([ _-]?19)?|sars[ _-]?cov[ _-]?2)"


@lru_cache(maxsize=4096)
def canonical_label(text: str) -> str:
    """Return the one spelling of a label: `COVID-19` is `covid`, `Non_COVID` is `non-covid`."""
    if "|" in text:
        return "|".join(sorted({canonical_label(part) for part in text.split("|")} - {""}))
    label = re.sub("[\u2010-\u2015]", "-", " ".join(normalize("NFKC", text).lower().split()))
    label = label.rstrip(".")
    if re.fullmatch(_COVID, label):
        return "covid"
    return "non-covid" if re.fullmatch(f"no[nt]?[ _-]?{_COVID}", label) else label


def class_names(examples: Iterable[Example]) -> list[str]:
    """Return the classes that a model of this data has."""
    names = {name for e in examples if e.label for name in e.label.split("|")}
    # Beside covid and a single other class, `non-covid` cannot be short for several.
    if "covid" in names and len(names - {"covid", *NOT_COVID}) > 1:
        names -= set(NOT_COVID)
    elif "covid" in names and "non-covid" in names:
        names.discard("negative")
    return [name for name in USUAL_ORDER if name in names] + natsorted(names - set(USUAL_ORDER))


def allowed_classes(label: str, classes: Sequence[str]) -> set[str]:
    """Return the classes that a label may stand for; none if it does not fit."""
    if label in classes:
        return {label}
    if "|" in label:
        parts = [allowed_classes(part, classes) for part in label.split("|")]
        return set().union(*parts) if all(parts) else set()
    if label in NOT_COVID:
        return set(classes) - {"covid"} if "covid" in classes else set()
    holders = [name for name in HELD_BY.get(label, ()) if name in classes]
    if "covid" not in classes:  # then `negative` is negative for something else
        holders = [name for name in holders if name not in NOT_COVID]
    return set(holders[:1])


def label_mask(examples: Sequence[Example], labels: Sequence[str]) -> NDArray[np.bool_]:
    """Return, for each example, the classes that it may belong to. Raises DataError."""
    classes = [canonical_label(name) for name in labels]
    rows = {}
    for label in {example.label for example in examples}:
        allowed = allowed_classes(label, classes) if label else set()
        rows[label] = [name in allowed for name in classes]
    if misfits := [example for example in examples if not any(rows[example.label])]:
        raise DataError(_misfit_message(misfits, labels))
    mask = np.array([rows[example.label] for example in examples], dtype=bool)
    return mask.reshape(len(examples), len(classes))


def _misfit_message(misfits: list[Example], labels: Sequence[str]) -> str:
    lines = [f"Some labels fit none of the classes {', '.join(labels)}:"]
    for label in dict.fromkeys(example.label for example in misfits[:1000]):
        first, *rest = (example for example in misfits if example.label == label)
        where = f"row {first.row}" if first.row else str(first.path)
        what = f"'{label}'" if label else "no label"
        lines.append(f"  {what}: {where}" + (f" and {len(rest):,} more" if rest else ""))
        if label == "positive":
            lines.append("  'positive' does not say for what. If it means COVID-19, write 'covid'.")
    lines.append("Rename them or take them out. 'a|b' stands for either of two classes.")
    return "\n".join(lines)
