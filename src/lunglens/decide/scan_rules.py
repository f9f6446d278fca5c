"""From the scores of a scan's slices to one set of logits, and ADLeaST's test."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from lunglens.decide.calibration import Floats
from lunglens.decide.slices import (
    CCAT_STRIDE,
    Indices,
    LungShares,
    ccat_windows,
    central,
    over_lungs,
    spread,
)

# Labels that stand for the absence of what a model looks for. Every other label is a finding.
ABSENCES = {"normal", "non-covid", "negative", "healthy", "no finding", "control", "clear"}
TARGET_SD = math.sqrt(0.2)  # of ADLeaST's targets, at -1 and +1


class ScanRule(BaseModel):
    """Which slices a model reads, and how they make one answer. docs/scans.md describes each."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    slices: Literal["lungs", "central"] = "lungs"
    count: int = Field(default=32, ge=1, le=512)
    fraction: float = Field(default=0.4, gt=0, le=1)
    pooling: Literal["top", "mean", "wilcoxon"] = "top"
    top_share: float = Field(default=0.15, gt=0, le=1)
    offset: float = 0.0
    alpha: float = Field(default=0.05, gt=0, lt=1)
    outlier_distance: float = Field(default=2 * TARGET_SD, gt=0)
    vote: Literal["possible", "forced"] = "possible"

    def chosen(self, depths: ArrayLike, lung_shares: LungShares) -> Indices:
        """Return the slices to score. Where no lungs are found, they spread over all the scan."""
        if self.slices == "central":
            return central(np.size(depths), self.fraction)
        found = over_lungs(depths, lung_shares, self.count)
        return self.chosen(depths, np.ones_like) if found is None else found

    def windows(self, depths: ArrayLike, lung_shares: LungShares, length: int) -> Indices:
        """Return CCAT's windows: its authors', or two that each run the length of the lungs."""
        if self.slices == "central":
            return ccat_windows(np.size(depths), length)
        both = spread(self.chosen(depths, lung_shares), CCAT_STRIDE * length)
        return both.reshape(length, CCAT_STRIDE).T


class Pooled(NamedTuple):
    logits: Floats
    dropped: NDArray[np.bool_]
    p: float | None = None
    too_few: bool = False  # the test could not have come out positive, whatever the scores


def clear_column(labels: Sequence[str]) -> int:
    """Return the label that stands for finding nothing; the first, if none is named like that."""
    return next((index for index, label in enumerate(labels) if label in ABSENCES), 0)


def finding_scores(logits: ArrayLike, labels: Sequence[str]) -> Floats:
    """Return each slice's log odds of any finding. For ADLeaST that is its output, y."""
    values, clear = np.asarray(logits, np.float64), clear_column(labels)
    return np.logaddexp.reduce(np.delete(values, clear, axis=1), axis=1) - values[:, clear]


def pool(logits: ArrayLike, labels: Sequence[str], rule: ScanRule) -> Pooled:
    """Return a scan's logits from its slices' logits [slices, classes]."""
    scores = finding_scores(logits, labels)
    if rule.pooling == "wilcoxon":
        return _tested(scores, clear_column(labels), rule)
    # Without a label for finding nothing, no slice is more suspicious than another.
    share = rule.top_share if rule.pooling == "top" and ABSENCES.intersection(labels) else 1
    # A share, and a part of the slice on its edge, so that the number of slices does not matter.
    weights = np.clip(share * len(scores) - np.arange(len(scores)), 0, 1)
    pooled = np.average(np.asarray(logits, np.float64)[np.argsort(-scores)], 0, weights)
    pooled[clear_column(labels)] += rule.offset
    return Pooled(pooled, np.zeros(len(scores), bool))


def _tested(scores: Floats, clear: int, rule: ScanRule) -> Pooled:
    """ADLeaST: drop the outliers, then test whether the median is above zero."""
    from scipy.stats import wilcoxon  # slow to import

    dropped = ~(np.abs(np.abs(scores) - 1) <= rule.outlier_distance)
    kept = scores[~dropped & (scores != 0)]
    p = float(wilcoxon(kept, alternative="greater").pvalue) if len(kept) else None
    too_few = 0.5 ** len(kept) >= rule.alpha  # the p of scores that are all positive
    logits = np.zeros(2)
    if p is None or too_few:
        logits[1 - clear] = np.median(scores)
    else:
        logits[1 - clear] = math.log(rule.alpha / max(p, np.finfo(float).tiny))
    return Pooled(logits, dropped, p, too_few)
