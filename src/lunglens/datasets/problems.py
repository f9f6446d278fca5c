"""Collecting every fault of a data set, so that the user mends them in one pass."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from lunglens.errors import DataError

SHOWN_PER_CAUSE = 50  # a wrong folder makes every row fail; the rest are given by row number

Value = TypeVar("Value")


class BadCell(Exception):
    """Its arguments are the cause and the value."""


class Problems:
    def __init__(self, source: Path) -> None:
        self._source = source
        self._by_cause: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def add(self, row: int, cause: str, value: str) -> None:
        self._by_cause[cause].append((row, value))

    def checked(self, row: int, read: Callable[..., Value | None], *cells: object) -> Value | None:
        """Return what `read` makes of the cells, or note its BadCell and return None."""
        try:
            return read(*cells)
        except BadCell as fault:
            self.add(row, *fault.args)
            return None

    def raise_if_any(self) -> None:
        count = sum(map(len, self._by_cause.values()))
        if not count:
            return
        lines = [f"{self._source} has {count:,} problem{'s' * (count > 1)}:"]
        for cause, rows in self._by_cause.items():
            lines += [f"  row {row}: {cause}: {value}" for row, value in rows[:SHOWN_PER_CAUSE]]
            if rest := [row for row, _ in rows[SHOWN_PER_CAUSE:]]:
                lines.append(f"  and the same in {len(rest):,} more: rows {_runs(rest)}")
        raise DataError("\n".join(lines))


def _runs(rows: list[int]) -> str:
    """Write 3, 4, 5, 9 as "3-5, 9"."""
    present = set(rows)
    starts = sorted(row for row in present if row - 1 not in present)
    ends = sorted(row for row in present if row + 1 not in present)
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
