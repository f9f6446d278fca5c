"""COVIDx CT and COVIDx CXR: text lists without a header, put into a manifest's form."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path

from lunglens.datasets.example import Example
from lunglens.datasets.manifest import ALIASES, examples_of
from lunglens.datasets.problems import Problems
from lunglens.datasets.splits import split_in_name
from lunglens.datasets.tables import Row, Table, read_table, read_text

CT_LINE = re.compile(
    r"(?P<path>.+\.\w+)\s+(?P<label>\d+)"
    r"\s+(?P<xmin>-?\d+)\s+(?P<ymin>-?\d+)\s+(?P<xmax>-?\d+)\s+(?P<ymax>-?\d+)"
)
CT_LABELS = {"0": "normal", "1": "pneumonia", "2": "covid"}
# Where metadata.csv is absent: `patient76` inside the name, or the name up to its first number.
CT_PATIENT = re.compile(r"(?<=_)patient\d+|^(?!.*_patient\d).*?[-_](?!covid)[a-z]*\d+", re.I)
CXR_LINE = re.compile(
    r"(?P<patient>[^\t,;]+?)\s+(?P<path>\S+\.\w+)"
    r"\s+(?P<label>normal|pneumonia|covid-19|negative|positive)(\s+(?P<source>\S+))?",
    re.IGNORECASE,
)
# Only here is it known what these words are positive and negative for.
CXR_LABELS = {"positive": "covid", "negative": "non-covid"}


def is_covidx(path: Path) -> bool:
    first = read_text(path).lstrip().partition("\n")[0].strip()
    return any(pattern.fullmatch(first) for pattern in (CT_LINE, CXR_LINE))


def read_covidx(path: Path) -> list[Example]:
    """Return the examples of one list."""
    lines = [line.strip() for line in read_text(path).splitlines()]
    if CT_LINE.fullmatch(next(filter(None, lines))):
        return _ct_examples(path, _table(path, lines, CT_LINE, "file class xmin ymin xmax ymax"))
    return _cxr_examples(path, _table(path, lines, CXR_LINE, "patient file label [source]"))


def _table(path: Path, lines: list[str], pattern: re.Pattern[str], form: str) -> Table:
    table = Table(path, list(pattern.groupindex), [], Problems(path))
    for number, line in enumerate(lines, 1):
        if match := pattern.fullmatch(line):
            table.rows.append(Row(number, match.groupdict("")))
        elif line:
            table.problems.add(number, "the line is not of the form", form)
    return table


def _ct_examples(path: Path, table: Table) -> list[Example]:
    folder, patients = path.parent.resolve(), {}
    if (folder / "metadata.csv").is_file():
        metadata = read_table(folder / "metadata.csv", ["patient"], ALIASES)
        metadata.problems.raise_if_any()
        patients = {row.cells["patient"]: row.cells for row in metadata.rows}
        table.columns.extend(name for name in metadata.columns if name not in table.columns)
    for number, cells in table.rows:
        if cells["label"] not in CT_LABELS:
            table.problems.add(number, "the class is not 0, 1 or 2", cells["label"])
        patient = _ct_patient(cells["path"], patients)
        cells.update(
            patients.get(patient, {}),
            patient=patient,
            label=CT_LABELS.get(cells["label"], cells["label"]),
        )
    version = re.search(r"CT-(\d[A-Z])", path.stem)
    candidates = [folder / f"{version[1]}_images"] if version else []
    images = next(filter(Path.is_dir, [*candidates, *sorted(folder.glob("*images"))]), folder)
    return examples_of(table, images, "ct-slice")


def _ct_patient(file_name: str, listed: Container[str]) -> str:
    patient = next((run for run in _word_runs(file_name) if run in listed), None)
    return patient or (match[0] if (match := CT_PATIENT.search(file_name)) else "")


def _word_runs(name: str) -> Iterator[str]:
    """Yield each run of whole words: the earliest first and, of those, the longest."""
    breaks = [match.start() for match in re.finditer("[-_.]", name)]
    for start in (0, *(place + 1 for place in breaks)):
        yield from (name[start:end] for end in reversed(breaks) if end > start)


def _cxr_examples(path: Path, table: Table) -> list[Example]:
    for _, cells in table.rows:
        cells["label"] = CXR_LABELS.get(cells["label"].lower(), cells["label"])
    folder, split = path.parent.resolve(), split_in_name(path.stem) or "images"
    candidates = [folder / split, folder / "data" / split, folder / "images"]
    return examples_of(table, next(filter(Path.is_dir, candidates), folder), "xray")


def with_sources_apart(examples: list[Example]) -> list[Example]:
    """COVIDx joins collections that number their patients apart; equal ids there are chance."""
    sources = defaultdict(set)
    for example in examples:
        if example.source:
            sources[example.patient].add(example.source)
    return [e.within(e.source) if e.source and len(sources[e.patient]) > 1 else e for e in examples]
