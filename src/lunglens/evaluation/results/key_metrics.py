"""The few metrics given everywhere: on cards, for each subgroup, and between two models."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel

from lunglens import metrics
from lunglens.evaluation.predictions import Predictions
from lunglens.metrics import Estimate, Flags, Floats, is_right, positives
from lunglens.metrics.bootstrap import bootstrap, estimate

ACCURACY, MACRO_F1 = "Accuracy", "Macro F1"


Share: TypeAlias = tuple[Flags, Flags]  # the hits, and the studies that they are counted among


class Threshold(BaseModel):
    """The predictive values are at the data's own prevalence."""

    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None


class TriageMetrics(BaseModel):
    flagged: Threshold  # positive only if every label left is a finding
    not_clear: Threshold  # positive unless no label left is a finding


class Contrast(NamedTuple):
    """Two sides of the truth, and the score that should be higher on the first."""

    name: str
    first: Flags
    second: Flags
    scores: Floats

    @property
    def among(self) -> Flags:
        return (self.first | self.second) & ~np.isnan(self.scores)

    def auroc(self, predictions: Predictions) -> Estimate | None:
        among = self.among
        return metrics.auroc(self.first[among], self.scores[among], predictions.patients[among])


def against_rest(predictions: Predictions, label: str) -> Contrast:
    column = predictions.labels.index(label)
    has, lacks = predictions.sides(np.arange(len(predictions.labels)) == column)
    return Contrast(f"{label} against the rest", has, lacks, predictions.scores[:, column])


def pairs(predictions: Predictions, columns: Flags | None = None) -> Iterator[Contrast]:
    """Yield each label, or each of those in `columns`, against each earlier one."""
    has, scores = positives(predictions.truth), predictions.scores
    chosen = [each for each in enumerate(predictions.labels) if columns is None or columns[each[0]]]
    for (earlier, second), (later, first) in combinations(chosen, 2):
        both = scores[:, later] + scores[:, earlier]
        ranks = np.where(both == 0, 0.5, metrics.ratio(scores[:, later], both))
        yield Contrast(f"{first} against {second}", has[:, later], has[:, earlier], ranks)


def main_contrasts(predictions: Predictions) -> list[Contrast]:
    """Return what the model is first of all for: finding the ill, or separating its two labels."""
    labels, findings = predictions.labels, predictions.schema.is_finding
    absence = " or ".join(np.compress(~findings, labels))
    # Only the name differs: `covid against non-covid`, but `ill against normal`.
    if len(labels) == 2 and absence != "normal":
        return list(pairs(predictions))
    if not predictions.schema.can_clear:
        return [against_rest(predictions, label) for label in labels]
    score = 1 - predictions.scores[:, ~findings].sum(axis=1)
    contrasts = [Contrast(f"ill against {absence}", *predictions.sides(findings), score)]
    # Some sources say only `non-covid`, so nothing else can be measured on them.
    all_but_one = (predictions.truth.sum(axis=1) == len(labels) - 1) & (len(labels) > 2)
    for label in np.compress(findings, labels).tolist():
        _, has, lacks, scores = against_rest(predictions, label)
        if (partial := lacks & all_but_one).any():
            contrasts.append(Contrast(f"{label} against non-{label}", has, partial, scores))
    return contrasts


def _triage_shares(predictions: Predictions) -> dict[str, dict[str, Share]]:
    """Return each threshold's shares; nothing unless the model has labels on both sides."""
    if not predictions.schema.can_clear:
        return {}
    ill, well = predictions.sides(predictions.schema.is_finding)
    # With one side alone, a predictive value is 0 or 1 whatever the model says.
    known = (ill | well) & ill.any() & well.any()
    calls = {"flagged": predictions.triage == "flagged", "not_clear": predictions.triage != "clear"}
    return {
        threshold: {
            "sensitivity": (positive, ill),
            "specificity": (~positive, well),
            "ppv": (ill, positive & known),
            "npv": (well, ~positive & known),
        }
        for threshold, positive in calls.items()
    }


def triage_metrics(predictions: Predictions) -> TriageMetrics | None:
    """Return how well triage finds the studies with a finding, at its two thresholds."""
    thresholds = {
        threshold: {
            name: metrics.share(hits[among], predictions.patients[among])
            for name, (hits, among) in shares.items()
        }
        for threshold, shares in _triage_shares(predictions).items()
    }
    return TriageMetrics.model_validate(thresholds) if thresholds else None


def key_metrics(predictions: Predictions) -> dict[str, Estimate]:
    """Return those of the metrics that these studies can show."""
    found = {
        name: estimate(bootstrap(statistic, predictions.patients[among]), int(among.sum()))
        for name, among, statistic, _ in _statistics(predictions, predictions.scored)
    }
    return {name: each for name, each in found.items() if each}


def key_differences(first: Predictions, second: Predictions) -> dict[str, Estimate]:
    """Return each key metric of `first` minus that of `second`, on the same studies and draws."""
    scored = first.scored & second.scored
    both = zip(_statistics(first, scored), _statistics(second, scored), strict=True)
    found = {
        name: metrics.difference(own, other, first.patients[among], classes)
        for (name, among, own, classes), (_, _, other, _) in both
    }
    return {name: each for name, each in found.items() if each}


def _statistics(
    predictions: Predictions, scored: Flags
) -> Iterator[tuple[str, Flags, metrics.Statistic, Flags | None]]:
    """Yield each metric's name, studies, statistic and any classes that it compares."""
    truth, forced, patients = predictions.truth, predictions.forced, predictions.patients
    everyone = np.ones(len(truth), dtype=bool)
    for name, first, second, scores in main_contrasts(predictions):
        if (first & scored).any() and (second & scored).any():
            among = (first | second) & scored  # only an AUROC leaves out the unscored
            area = metrics.auroc_of(first[among], scores[among], patients[among])
            yield f"AUROC, {name}", among, area, first[among]
    yield ACCURACY, everyone, metrics.mean_of(is_right(truth, forced), patients), None
    # With one class present, F1 would only repeat recall and look better than it.
    if len(metrics.scored_classes(truth)) > 1:
        yield MACRO_F1, everyone, metrics.macro_f1_of(truth, forced, patients), truth
    shares = {
        f"{name.capitalize()}, {threshold.replace('_', ' ')}": each[name]
        for threshold, each in _triage_shares(predictions).items()
        for name in ("sensitivity", "specificity")
    } | {
        "True label ruled out": (~predictions.truth_kept, everyone),
        "Decided": (predictions.status == "decided", everyone),
        "Refused or unreadable": (~predictions.answered, everyone),
    }
    for name, (hits, among) in shares.items():
        if among.any():
            yield name, among, metrics.mean_of(hits[among], patients[among]), None
