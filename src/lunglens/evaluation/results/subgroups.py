"""The key metrics for each value of a column."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from natsort import natsorted
from pydantic import BaseModel

from lunglens.datasets import Example
from lunglens.datasets.example import age_in_years
from lunglens.datasets.tables import column_name, number
from lunglens.errors import UsageError
from lunglens.evaluation.predictions import Predictions
from lunglens.evaluation.results.key_metrics import key_metrics
from lunglens.metrics import Estimate

USUAL_COLUMNS = ("source", "view", "sex", "age")
AGE_EDGES = (18, 40, 60, 80)
MOST_NUMBERS = 8  # a column with more distinct numbers is cut at its quartiles
MOST_GROUPS = 30
UNKNOWN, THE_REST = "(unknown)", "(the rest)"


class Subgroup(BaseModel):
    value: str
    studies: int
    patients: int
    key_figures: dict[str, Estimate]


def subgroup_columns(examples: Sequence[Example], asked: Sequence[str]) -> list[str]:
    """Return the usual columns where they vary, and those asked for. Raises UsageError."""
    names = [column_name(name) for name in asked]
    every = dict.fromkeys(["label", "patient", "split", "fold", "source", *examples[0].columns])
    for name in names:
        if not any(example.value(name) for example in examples):
            filled = [each for each in every if any(example.value(each) for example in examples)]
            raise UsageError(f"the data has no values for {name}. It has: {', '.join(filled)}.")
    usual = [name for name in USUAL_COLUMNS if len({each.value(name) for each in examples}) > 1]
    return list(dict.fromkeys([*usual, *names]))


def subgroups(predictions: Predictions, column: str) -> list[Subgroup]:
    """Return a subgroup for each value or band, so that every study is in exactly one."""
    cells = [example.value(column) for example in predictions.examples]
    counts = Counter(filter(None, cells))
    names = _bands(column, cells) or _commonest(counts)
    members: dict[str, list[int]] = {name: [] for name in (*names.values(), THE_REST, UNKNOWN)}
    for position, cell in enumerate(cells):
        members[names.get(cell, THE_REST) if cell else UNKNOWN].append(position)
    parts = {name: predictions.where(positions) for name, positions in members.items() if positions}
    return [
        Subgroup(
            value=name,
            studies=len(part.examples),
            patients=part.patient_count,
            key_figures=key_metrics(part),
        )
        for name, part in parts.items()
    ]


def _commonest(counts: Counter[str]) -> dict[str, str]:
    """Name each common value by its commonest spelling: `ap` is counted with `AP`."""
    spelling = {cell.casefold(): cell for cell, _ in reversed(counts.most_common())}
    return {
        cell: spelling[cell.casefold()] for cell in natsorted(dict(counts.most_common(MOST_GROUPS)))
    }


def _quantity(column: str, cell: str) -> float:
    """Raises ValueError."""
    years = age_in_years(cell) if column == "age" else None
    return number(cell) if years is None else years


def _bands(column: str, cells: Sequence[str]) -> dict[str, str]:
    """Return each cell's band in rising order, if the column holds ages or many numbers."""
    try:
        numbers = {cell: _quantity(column, cell) for cell in set(cells) if cell}
    except ValueError:
        return {}
    if column == "age":
        edges = np.array(AGE_EDGES)
    elif len(numbers) > MOST_NUMBERS and column not in ("patient", "source", "fold"):
        every = [numbers[cell] for cell in cells if cell]
        edges = np.unique(np.quantile(every, [0.25, 0.5, 0.75], method="higher"))
    else:
        return {}
    bands = [
        f"under {edges[0]:g}",
        *(f"{low:g} to under {high:g}" for low, high in pairwise(edges)),
        f"{edges[-1]:g} and over",
    ]
    rising = sorted(numbers, key=numbers.__getitem__)
    return {cell: bands[np.searchsorted(edges, numbers[cell], side="right")] for cell in rising}
