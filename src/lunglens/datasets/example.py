"""A labelled study, and a data set of them."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from lunglens.read import open_study
from lunglens.study import Box, Kind, Study

Split: TypeAlias = Literal["train", "val", "test", "calibration"]
Findings: TypeAlias = dict[str, float | None]  # 1 present, 0 absent, -1 uncertain, None blank

AGE = re.compile(r"(\d+(?:[.,]\d+)?)\s*([ymwd]?)[a-z]*")
PER_YEAR = {"m": 12, "w": 52, "d": 365}


def age_in_years(cell: str) -> float | None:
    """Read `57`, `57.5`, `6 months`, and DICOM's `057Y` or `006M`."""
    found = AGE.fullmatch(cell.lower())
    return float(found[1].replace(",", ".")) / PER_YEAR.get(found[2], 1) if found else None


@dataclass(frozen=True, kw_only=True, slots=True)
class Example:
    """One image or scan with what is known of it. Nothing is decoded until it is opened."""

    path: Path
    label: str | None = None
    patient: str = ""  # the path, where the patient is unknown
    split: Split | None = None
    fold: int | None = None
    source: str | None = None
    findings: Findings = field(default_factory=dict, hash=False)
    box: Box | None = None
    mask: Path | None = None
    columns: dict[str, str] = field(default_factory=dict, hash=False)  # the table's other columns
    row: int | None = None  # as a spreadsheet or editor numbers it
    kind: Kind | None = None  # where the layout tells

    def __post_init__(self) -> None:
        if not self.patient:
            object.__setattr__(self, "patient", str(self.path))

    @property
    def patient_known(self) -> bool:
        return self.patient != str(self.path)

    @property
    def age_years(self) -> float | None:
        return age_in_years(self.value("age"))

    def within(self, scope: str) -> "Example":
        """Return the example with a patient id that cannot meet one from outside the scope."""
        return replace(self, patient=f"{scope}/{self.patient}") if self.patient_known else self

    def value(self, column: str) -> str:
        """Return any column as text; empty where it is unknown."""
        if column in ("label", "patient", "split", "fold", "source"):
            value = getattr(self, column)
            return "" if value is None else str(value)
        return self.columns.get(column, "")

    def open(self, kind: Kind | None = None) -> Study:
        """Return the study, with the crop box applied. Raises ReadError."""
        study = open_study(self.path, kind=kind or self.kind)
        return study if self.box is None else replace(study, box=self.box)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    name: str
    path: Path
    examples: list[Example]
    notes: tuple[str, ...] = ()  # what was left out and why; commands show these
