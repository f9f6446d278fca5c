"""Results as a flat table and as one JSON document. docs/results.md describes both."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TextIO

from lunglens.result import Result
from lunglens.study import LeftOut
from lunglens.system.spreadsheet import spreadsheet_text

FORMAT_VERSION = 2  # of results.json and results.csv

BEFORE_PROBABILITIES = (
    *("id", "source", "kind", "triage", "score"),
    *("status", "label", "possible", "most_likely"),
)
AFTER_PROBABILITIES = (
    *("reason", "notes", "partial", "heatmap", "slice_count", "slices_read", "signed_rank_p"),
    *("study_uid", "series_uid", "instance_uid", "model", "model_sha256"),
)


def labels_of(results: Iterable[Result]) -> list[str]:
    """Return every label that has a probability, in the order first met."""
    return list(dict.fromkeys(label for result in results for label in result.probabilities or ()))


def columns(labels: Sequence[str]) -> list[str]:
    return [*BEFORE_PROBABILITIES, *(f"p_{label}" for label in labels), *AFTER_PROBABILITIES]


def table_row(result: Result, labels: Sequence[str]) -> list[object]:
    """Return one value for each of `columns(labels)`."""
    cells = {
        **vars(result),
        **{f"p_{label}": value for label, value in (result.probabilities or {}).items()},
        "possible": "|".join(result.possible) or None,
        "notes": " ".join(result.notes) or None,
        "slices_read": None if result.slices is None else len(result.slices),
        "signed_rank_p": result.p,
        "model": result.model and result.model.name,
        "model_sha256": result.model and result.model.sha256,
    }
    return [cells.get(column) for column in columns(labels)]


def write_csv(results: Iterable[Result], file: TextIO, labels: Sequence[str] | None = None) -> None:
    """Write a row for each study. Given the labels, it holds one result at a time."""
    if labels is None:
        results = list(results)
        labels = labels_of(results)
    writer = csv.writer(file)
    writer.writerow([*columns(labels), "format_version"])
    for result in results:
        writer.writerow([*map(spreadsheet_text, table_row(result, labels)), FORMAT_VERSION])


def write_json(results: Iterable[Result], left_out: Iterable[LeftOut], file: TextIO) -> None:
    """Write one document with a line for each study, holding one result at a time."""
    file.write(f'{{"format_version": {FORMAT_VERSION},\n"results": ')
    _write_array((result.model_dump_json() for result in results), file)
    file.write(',\n"left_out": ')
    _write_array((json.dumps(asdict(entry)) for entry in left_out), file)
    file.write("}\n")


def _write_array(items: Iterable[str], file: TextIO) -> None:
    file.write("[")
    for number, item in enumerate(items):
        file.write(f",\n{item}" if number else f"\n{item}")
    file.write("\n]")
