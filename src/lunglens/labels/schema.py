"""The label schema, which travels with a model."""

from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Triage: TypeAlias = Literal["flagged", "review", "not-screened", "clear"]  # by priority


class Label(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    finding: bool
    words: str  # for people, fit for the middle of a sentence
    contains: tuple[str, ...] = ()  # narrower labels in data, which count as this one


class LabelSchema(BaseModel):
    """A model's labels, in the order of its logits."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    labels: tuple[Label, ...]
    any_finding: str  # the words for a finding whose cause is left open

    @property
    def names(self) -> list[str]:
        return [label.name for label in self.labels]

    @property
    def is_finding(self) -> NDArray[np.bool_]:
        return np.array([label.finding for label in self.labels])

    @property
    def findings(self) -> list[str]:
        return [label.name for label in self.labels if label.finding]

    @property
    def can_clear(self) -> bool:
        """Whether there are labels both for a finding and for none."""
        return 0 < len(self.findings) < len(self.labels)

    @property
    def clear_columns(self) -> NDArray[np.bool_]:
        """The labels that a scan's scores are taken against; the first, if all are findings."""
        return ~self.is_finding if self.can_clear else np.arange(len(self.labels)) == 0

    def words(self, names: Collection[str]) -> str:
        """Return the words for one label, or for any of several."""
        if len(names) > 1 and set(names) == set(self.findings):
            return self.any_finding
        named = dict.fromkeys(label.words for label in self.labels if label.name in names)
        return in_words(list(named), "or")

    def triage(self, possible: Collection[str]) -> Triage:
        """Return the triage of a study for which these labels are not ruled out."""
        findings = [name for name in self.findings if name in possible]
        if not findings:
            return "clear"
        # A model of findings alone establishes nothing until it names one.
        established = len(findings) == len(possible) and (self.can_clear or len(possible) == 1)
        return "flagged" if established else "review"


def in_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]
