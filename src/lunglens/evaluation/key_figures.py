"""The few figures given everywhere: on cards, for each subgroup, and between two models."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lunglens import metrics
from lunglens.decide.verdict import NORMAL
from lunglens.evaluation.predictions import Predictions
from lunglens.metrics import Estimate, Flags, Floats, is_right, positives

ACCURACY, MACRO_F1 = "Accuracy", "Macro F1"
TRUTH_RULED_OUT, NOT_SCREENED = "True label ruled out", "Refused or unreadable"


class Share(NamedTuple):
    name: str
    hits: Flags
    among: Flags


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
    truth = predictions.truth
    has, lacks = positives(truth)[:, column], ~truth[:, column]
    return Contrast(f"{label} against the rest", has, lacks, predictions.scores[:, column])


def ill_against_normal(predictions: Predictions) -> Contrast:
    normal = against_rest(predictions, NORMAL)
    return Contrast("ill against normal", normal.second, normal.first, 1 - normal.scores)


def pairs(predictions: Predictions) -> Iterator[Contrast]:
    """Yield each label against each earlier one."""
    has, scores = positives(predictions.truth), predictions.scores
    for (earlier, second), (later, first) in combinations(enumerate(predictions.labels), 2):
        both = scores[:, later] + scores[:, earlier]
        ranks = np.where(both == 0, 0.5, metrics.ratio(scores[:, later], both))
        yield Contrast(f"{first} against {second}", has[:, later], has[:, earlier], ranks)


def main_contrasts(predictions: Predictions) -> list[Contrast]:
    """Return what the model is first of all for: finding the ill, or telling its two labels."""
    labels = predictions.labels
    if NORMAL not in labels:
        if len(labels) == 2:
            return list(pairs(predictions))
        return [against_rest(predictions, label) for label in labels]
    ill = ill_against_normal(predictions)
    if "covid" not in labels:
        return [ill]
    # Some sources say only `non-covid`, so nothing else can be measured on them.
    covid = against_rest(predictions, "covid")
    partial = covid.second & (predictions.truth.sum(axis=1) == len(labels) - 1) & ~ill.second
    return [ill, Contrast("covid against non-covid", covid.first, partial, covid.scores)]


def abstention_shares(predictions: Predictions) -> list[Share]:
    """A refused or unreadable study stays in every count, with nothing ruled out or decided."""
    left, everyone = predictions.left, np.ones(len(predictions.examples), dtype=bool)
    decided = predictions.status == "decided"
    shares = [
        Share(TRUTH_RULED_OUT, ~predictions.truth_kept, everyone),
        Share("Decided", decided, everyone),
        Share(NOT_SCREENED, ~predictions.answered, everyone),
    ]
    if NORMAL not in predictions.labels:
        return shares
    ill, normal = ill_against_normal(predictions)[1:3]
    normal_left = left[:, predictions.labels.index(NORMAL)]
    return [
        *shares,
        Share("Ill, called normal", decided & normal_left, ill),
        Share("Ill, normal ruled out", ~normal_left, ill),
        Share("Normal, called normal", decided & normal_left, normal),
        Share("Normal, normal ruled out", ~normal_left, normal),
    ]


def key_figures(predictions: Predictions) -> dict[str, Estimate]:
    """Return those of the figures that these studies can show."""
    truth, forced, patients = predictions.truth, predictions.forced, predictions.patients
    figures = {
        **{f"AUROC, {each.name}": each.auroc(predictions) for each in main_contrasts(predictions)},
        ACCURACY: metrics.accuracy(truth, forced, patients),
        # With one class present, F1 would only repeat recall and look better than it.
        MACRO_F1: metrics.macro_f1(truth, forced, patients) if _has_two(truth) else None,
        **{
            name: metrics.share(hits[among], patients[among])
            for name, hits, among in abstention_shares(predictions)
        },
    }
    return {name: figure for name, figure in figures.items() if figure}


def key_differences(first: Predictions, second: Predictions) -> dict[str, Estimate]:
    """Return each key figure of `first` minus that of `second`, on the same studies and draws."""
    differences = {}
    for (name, among, own), (_, _, other) in zip(
        _statistics(first, second), _statistics(second, first), strict=True
    ):
        if among.any():
            differences[name] = metrics.difference(own, other, first.patients[among])
    return {name: figure for name, figure in differences.items() if figure}


def _statistics(
    own: Predictions, other: Predictions
) -> Iterator[tuple[str, Flags, metrics.Statistic]]:
    for contrast in main_contrasts(own):
        among = contrast.among & other.scored
        area = metrics.auroc_of(contrast.first[among], contrast.scores[among])
        yield f"AUROC, {contrast.name}", among, area
    everyone = np.ones(len(own.examples), dtype=bool)
    yield ACCURACY, everyone, metrics.mean_of(is_right(own.truth, own.forced))
    yield MACRO_F1, everyone & _has_two(own.truth), metrics.macro_f1_of(own.truth, own.forced)
    for name, hits, among in abstention_shares(own):
        yield name, among, metrics.mean_of(hits[among])


def _has_two(truth: Flags) -> bool:
    return bool((truth != truth[0]).any())
