"""Everything that is measured on a set of predictions; the schema of metrics.json."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

import numpy as np
from pydantic import BaseModel
from sklearn.metrics import average_precision_score

from lunglens import metrics
from lunglens.decide.verdict import NORMAL
from lunglens.evaluation.heatmaps import MapFigures
from lunglens.evaluation.key_figures import (
    against_rest,
    ill_against_normal,
    key_differences,
    key_figures,
    main_contrasts,
    pairs,
)
from lunglens.evaluation.predictions import Answer, Predictions
from lunglens.evaluation.subgroups import Subgroup
from lunglens.metrics import NO_ANSWER, ClassFigure, Estimate, Flags, Floats, is_right, positives
from lunglens.result import Status

FORMAT_VERSION = 1
RELIABILITY_BINS = 10
WORST_MISTAKES = 12


class Confusion(BaseModel):
    """Rows are the truth: the classes, then any partial labels."""

    rows: list[str]
    columns: list[str]
    matrix: list[list[int]]
    no_answer: list[int]


class ForcedChoice(BaseModel):
    count: int
    accuracy: Estimate | None
    precision: ClassFigure
    recall: ClassFigure
    f1: ClassFigure
    specificity: ClassFigure
    npv: ClassFigure
    confusion: Confusion
    auroc: dict[str, Estimate]
    average_precision: dict[str, float]


class Abstention(BaseModel):
    answers: dict[str, dict[str, int]]  # for each true label, how often each answer was given
    coverage: dict[str, Estimate]  # how often each true label stayed possible, where screened
    decided_only: ForcedChoice | None


class PairWithinSources(BaseModel):
    pair: str
    auroc: Estimate | None  # None if no source holds both
    patients: tuple[int, int] = (0, 0)
    sources: list[str] = []


class Reliability(BaseModel):
    calibration_error: float  # of the top probability, over bins of equal width
    brier_score: Estimate | None


class PredictiveValues(BaseModel):
    condition: str
    rule: str
    positive: Estimate | None
    negative: Estimate | None


class Mistake(BaseModel):
    path: str
    label: str
    most_likely: str
    possible: list[str]
    scores: dict[str, float]


class Comparison(BaseModel):
    other: str
    key_figures: dict[str, Estimate]  # the other's
    differences: dict[str, Estimate]  # this model's minus the other's
    only_this_right: int
    only_other_right: int


class Overlap(BaseModel):
    """Studies that the model has met before; None where it keeps no record."""

    training: int | None = None
    same_patient_as_training: int | None = None
    calibration: int | None = None


class Evaluation(BaseModel):
    format_version: int = FORMAT_VERSION
    model: str
    model_sha256: str | None
    data: str
    split: str
    labels: list[str]
    studies: int
    patients: int
    statuses: dict[str, int]
    warnings: list[str]
    overlap: Overlap
    key_figures: dict[str, Estimate]
    by_image: ForcedChoice
    by_patient: ForcedChoice
    with_abstention: Abstention
    within_sources: list[PairWithinSources]
    calibration: Reliability | None
    prevalence: float
    predictive_values: list[PredictiveValues]
    subgroups: dict[str, list[Subgroup]]
    other_findings: dict[str, int]  # answers for `other`, if the model has no class for it
    not_screened: dict[str, str]  # each refused or unreadable file, and why
    worst_mistakes: list[Mistake]
    heatmaps: dict[str, MapFigures]
    comparison: Comparison | None


def count_statuses(predictions: Predictions) -> dict[str, int]:
    return {status: int((predictions.status == status).sum()) for status in get_args(Status)}


def count_answers(answers: Sequence[Answer]) -> dict[str, int]:
    return dict(Counter(" or ".join(each.possible) or each.status for each in answers))


def forced_choice(predictions: Predictions) -> ForcedChoice:
    """Return the papers' figures. A study without an answer counts as a miss."""
    truth, forced, patients = predictions.truth, predictions.forced, predictions.patients
    each_class = [against_rest(predictions, label) for label in predictions.labels]
    contrasts = {each.name: each for each in (*main_contrasts(predictions), *each_class)}
    areas = {name: each.auroc(predictions) for name, each in contrasts.items()}
    return ForcedChoice(
        count=len(truth),
        accuracy=metrics.accuracy(truth, forced, patients),
        **metrics.class_figures(truth, forced, patients, predictions.labels),
        confusion=_confusion(predictions),
        auroc={name: area for name, area in areas.items() if area},
        average_precision={
            name: average_precision_score(each.first[each.among], each.scores[each.among])
            for name, each in contrasts.items()
            if areas[name]
        },
    )


def _true_names(predictions: Predictions) -> tuple[list[str], list[str]]:
    """Return each study's truth in the model's words, and the distinct names in their order."""
    labels = predictions.labels
    certain = predictions.truth.sum(axis=1) == 1
    columns = predictions.truth.argmax(axis=1)
    names = [
        labels[column] if sure else str(example.label)
        for example, sure, column in zip(predictions.examples, certain, columns, strict=True)
    ]
    return names, [*labels, *sorted(set(names).difference(labels))]


def _confusion(predictions: Predictions) -> Confusion:
    names, rows = _true_names(predictions)
    cells = Counter(zip(names, predictions.forced.tolist(), strict=True))
    return Confusion(
        rows=rows,
        columns=predictions.labels,
        matrix=[[cells[row, column] for column in range(len(predictions.labels))] for row in rows],
        no_answer=[cells[row, NO_ANSWER] for row in rows],
    )


def abstention(predictions: Predictions) -> Abstention:
    names, rows = _true_names(predictions)
    answers, coverage = {}, {}
    for row in rows:
        here = np.array(names) == row
        if here.any():
            answers[row] = count_answers(predictions.where(np.flatnonzero(here)).answers)
        here &= predictions.answered
        if share := metrics.share(predictions.truth_kept[here], predictions.patients[here]):
            coverage[row] = share
    decided = predictions.where(np.flatnonzero(predictions.status == "decided"))
    return Abstention(
        answers=answers,
        coverage=coverage,
        decided_only=forced_choice(decided) if decided.examples else None,
    )


def within_sources(predictions: Predictions) -> list[PairWithinSources]:
    """Return each pair of labels' AUROC with nothing gained from telling the sources apart."""
    found = []
    for pair in pairs(predictions):
        among = pair.among
        if not (pair.first[among].any() and pair.second[among].any()):
            continue
        area = metrics.auroc_within_sources(
            pair.first[among],
            pair.scores[among],
            predictions.patients[among],
            predictions.sources[among],
        )
        found.append(
            PairWithinSources(pair=pair.name, **(area._asdict() if area else {"auroc": None}))
        )
    return found


def with_probabilities(predictions: Predictions) -> Flags:
    """Return the studies with true probabilities; none if any has scores of another kind."""
    real = np.array([answer.are_probabilities for answer in predictions.answers])
    return real & np.array_equal(real, predictions.scored)


def reliability(predictions: Predictions) -> Reliability | None:
    among = with_probabilities(predictions) & positives(predictions.truth).any(axis=1)
    if not among.any():
        return None
    chances, truth = predictions.scores[among], predictions.truth[among]
    top = chances.max(axis=1)
    excess = np.bincount(probability_bins(top), top - is_right(truth, chances.argmax(axis=1)))
    return Reliability(
        calibration_error=np.abs(excess).sum() / len(top),
        brier_score=metrics.mean(((chances - truth) ** 2).sum(axis=1), predictions.patients[among]),
    )


def probability_bins(chances: Floats) -> metrics.Indices:
    return np.minimum(chances * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(np.intp)


def predictive_values(predictions: Predictions, prevalence: float) -> list[PredictiveValues]:
    """Return what a yes and a no would be worth where the condition has this prevalence."""
    labels, left, forced = predictions.labels, predictions.left, predictions.forced
    conditions = {
        label: (against_rest(predictions, label), np.array(labels) == label)
        for label in labels
        if label != NORMAL
    }
    if NORMAL in labels and len(labels) > 2:
        ill = (ill_against_normal(predictions), np.array(labels) != NORMAL)
        conditions = {"ill": ill, **conditions}
    values = []
    for condition, (sides, columns) in conditions.items():
        if not (sides.first.any() and sides.second.any()):
            continue
        named = np.isin(forced, np.flatnonzero(columns))
        rules = {"forced choice": (named, ~named & (forced != NO_ANSWER))}
        if (predictions.status == "uncertain").any():
            rules["with abstention"] = (
                ~metrics.any_class(left[:, ~columns]),
                ~metrics.any_class(left[:, columns]),
            )
        values += [
            PredictiveValues(
                condition=condition,
                rule=rule,
                positive=_worth(yes, sides.first, sides.second, prevalence, predictions),
                negative=_worth(no, sides.second, sides.first, 1 - prevalence, predictions),
            )
            for rule, (yes, no) in rules.items()
        ]
    return values


def _worth(
    said: Flags, right: Flags, wrong: Flags, prior: float, predictions: Predictions
) -> Estimate | None:
    """Apply Bayes' rule; the interval takes the worst and best ends of both rates."""
    hit, slip = (metrics.share(said[side], predictions.patients[side]) for side in (right, wrong))
    if not (hit and slip and (hit.value or slip.value)):
        return None
    true = prior * np.array([hit.value, hit.low, hit.high])
    false = (1 - prior) * np.array([slip.value, slip.high, slip.low])
    value, low, high = (true / (true + false)).tolist()
    return Estimate(value=value, low=low, high=high, count=int(said[right | wrong].sum()))


def worst_mistakes(predictions: Predictions) -> list[int]:
    """Return the wrong forced choices that ruled the truth out or gave it least, worst first."""
    truth = predictions.truth
    wrong = np.flatnonzero(~is_right(truth, predictions.forced) & (predictions.forced != NO_ANSWER))
    kept = predictions.truth_kept[wrong]
    given = (predictions.scores * truth).sum(axis=1)[wrong]
    return wrong[np.lexsort((given, kept))][:WORST_MISTAKES].tolist()


def mistake(predictions: Predictions, position: int) -> Mistake:
    example, answer = predictions.examples[position], predictions.answers[position]
    return Mistake(
        path=str(example.path),
        label=str(example.label),
        most_likely=str(answer.most_likely),
        possible=list(answer.possible),
        scores=dict(zip(predictions.labels, answer.scores or (), strict=False)),
    )


def compare(own: Predictions, other: Predictions) -> Comparison:
    own_right, other_right = (is_right(each.truth, each.forced) for each in (own, other))
    return Comparison(
        other=other.name,
        key_figures=key_figures(other),
        differences=key_differences(own, other),
        only_this_right=int((own_right & ~other_right).sum()),
        only_other_right=int((other_right & ~own_right).sum()),
    )
