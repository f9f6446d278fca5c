"""Choosing how a slice model's scores are pooled, and judging that choice by cross-validation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lunglens import metrics
from lunglens.datasets import Example
from lunglens.decide.calibration import Calibration, Floats, softmax
from lunglens.decide.fitting import fit_calibration
from lunglens.decide.scan_rules import ScanRule, clear_column, pool
from lunglens.decide.slices import spread
from lunglens.decide.verdict import verdict
from lunglens.evaluation.card import figures_of
from lunglens.evaluation.cross_fitting import joined
from lunglens.evaluation.key_figures import against_rest
from lunglens.evaluation.predictions import Answer, Predictions
from lunglens.models.spec import Figure
from lunglens.training.recipe import ScanTraining
from lunglens.training.scan_cache import Stack

# Where one class has the longer scans, any rule that sees more slices could gain from that alone.
EQUAL_COUNT = 8
OFFSETS = np.linspace(-6, 6, 49)
FEWEST_ON_A_SIDE = 5  # scans of a source, for it to get figures of its own


class ScoredScan(NamedTuple):
    """A scan, and the logits for each slice from a model that did not learn from its patient."""

    example: Example
    stack: Stack
    logits: Floats

    def thinned(self, count: int) -> "ScoredScan":
        kept = np.unique(spread(self.stack.chosen(ScanRule()), count))
        depths, shares = self.stack.depths[kept], self.stack.lung_shares[kept]
        stack = self.stack._replace(depths=depths, lung_shares=shares)
        return ScoredScan(self.example, stack, self.logits[kept])


@dataclass(frozen=True)
class Pooling:
    """A rule to start from. With `top_shares`, its share and offset are chosen from the scans."""

    labels: list[str]
    rule: ScanRule
    settings: ScanTraining

    def fit(self, scans: Sequence[ScoredScan]) -> tuple[ScanRule, Calibration]:
        rule = self.rule
        if self.settings.top_shares:
            tried = [self._with_offset(scans, share) for share in self.settings.top_shares]
            _, rule = min(tried, key=lambda pair: pair[0])
        scored = self.answers(scans, rule, Calibration()).for_fitting()
        return rule, fit_calibration(scored, coverage=self.settings.coverage)

    def answers(
        self, scans: Sequence[ScoredScan], rule: ScanRule, calibration: Calibration
    ) -> Predictions:
        def answer(scan: ScoredScan) -> Answer:
            logits = pool(scan.logits[scan.stack.chosen(rule)], self.labels, rule).logits
            found = verdict(logits, self.labels, calibration)
            scores = list(found.probabilities.values())
            return Answer(
                *(found.status, found.most_likely, found.possible, scores),
                are_probabilities=True,
                logits=logits.astype(np.float32),
            )

        examples = [scan.example for scan in scans]
        answers = list(map(answer, scans))
        return Predictions(name="", labels=self.labels, examples=examples, answers=answers)

    def cross_validated(self, scans: Sequence[ScoredScan]) -> Predictions:
        """Answer for each fold with the rule and calibration that the other folds give."""
        return joined([self.answers(own, *self.fit(others)) for own, others in _by_fold(scans)])

    def _with_offset(self, scans: Sequence[ScoredScan], share: float) -> tuple[float, ScanRule]:
        """The most suspicious slices of any scan lean to a finding; the offset takes that out.

        Returns the least Brier score, which a few very wrong scans sway less than the log loss.
        """
        rule = self.rule.model_copy(update={"top_share": share, "offset": 0.0})
        scored = self.answers(scans, rule, Calibration()).for_fitting()
        shifts = OFFSETS[:, None, None] * np.eye(len(self.labels))[clear_column(self.labels)]
        right = (softmax(scored.logits + shifts) * scored.truth).sum(axis=2)
        # The ill and the rest weigh the same: their mix in the data says nothing of a hospital's.
        ill = (~scored.truth[:, clear_column(self.labels)]).astype(int)
        weights = metrics.patient_weights(scored.patients)
        losses = np.average((1 - right) ** 2, 1, weights / np.bincount(ill, weights)[ill])
        return losses.min(), rule.model_copy(update={"offset": float(OFFSETS[losses.argmin()])})


def _by_fold(scans: Sequence[ScoredScan]) -> Iterator[tuple[list[ScoredScan], list[ScoredScan]]]:
    for fold in sorted({scan.example.fold or 0 for scan in scans}):
        own = [scan for scan in scans if scan.example.fold == fold]
        yield own, [scan for scan in scans if scan.example.fold != fold]


def cross_validation_figures(pooling: Pooling, scans: Sequence[ScoredScan]) -> list[Figure]:
    """Return the card's figures, beside those of equal slice counts and of simpler rules."""
    middle = ScanRule(slices="central", pooling=pooling.rule.pooling)
    judged = pooling.cross_validated(scans)
    rivals = {
        "": judged,
        f", {EQUAL_COUNT} slices of each scan": pooling.cross_validated(
            [scan.thinned(EQUAL_COUNT) for scan in scans]
        ),
        ", central 40%": replace(pooling, rule=middle).cross_validated(scans),
    }
    label = "covid" if "covid" in pooling.labels else pooling.labels[-1]
    choices = {name: each.forced == pooling.labels.index(label) for name, each in rivals.items()}
    has, lacks = against_rest(judged, label)[1:3]
    figures = figures_of(judged, "cross-validation")
    for source in np.unique(judged.sources).tolist():
        among = (judged.sources == source) & (has | lacks)
        if min(has[among].sum(), lacks[among].sum()) < FEWEST_ON_A_SIDE:
            continue
        truth, patients = np.stack([lacks, has], axis=1)[among], judged.patients[among]
        choices[", scan length alone"] = _by_length(scans, among, truth)
        for name, choice in choices.items():
            measured = {
                f"Macro F1, {label} against the rest": metrics.macro_f1(
                    truth, choice[among].astype(int), patients
                ),
                "Left uncertain": metrics.share(rivals[name].status[among] != "decided", patients)
                if name in rivals
                else None,
            }
            figures += [
                Figure(name=what, data=f"cross-validation, {source}{name}", **found.model_dump())
                for what, found in measured.items()
                if found
            ]
    return figures


def _by_length(
    scans: Sequence[ScoredScan], among: metrics.Flags, truth: metrics.Flags
) -> metrics.Flags:
    """Return the choices of the best limit on the number of slices, set on the other folds."""
    ordered = [scan for own, _ in _by_fold(scans) for scan in own]
    lengths = np.array([len(scan.logits) for scan in ordered])
    folds = np.array([scan.example.fold for scan in ordered])
    limits = np.unique(lengths)[:, None]
    rules = np.concatenate([lengths >= limits, lengths < limits])
    scorers: list[Callable[[Floats], Floats]] = [
        metrics.macro_f1_of(truth, rule[among].astype(int)) for rule in rules
    ]
    choices = np.zeros(len(lengths), bool)
    for fold in np.unique(folds):
        weights = (folds[among] != fold)[None].astype(float)
        best = np.nanargmax([scorer(weights)[0] for scorer in scorers])
        choices[folds == fold] = rules[best, folds == fold]
    return choices
