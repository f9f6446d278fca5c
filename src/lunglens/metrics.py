"""Figures with 95% intervals, from a bootstrap that draws patients rather than images.

Truth is a mask [n, classes], since a partial label such as `non-covid` allows several classes.
A prediction is a class index, or NO_ANSWER, which counts as wrong.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel
from scipy import sparse

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
# Takes how often each study was drawn [draws, n]; gives one figure or more per draw, or NaN.
Statistic: TypeAlias = Callable[[Floats], Floats]

NO_ANSWER = -1
DRAWS = 1000
WEIGHTS_AT_ONCE = 500_000  # bounds the bootstrap's memory at any size of data
# With few patients, or hardly a mistake to draw, a bootstrap is far too sure of itself: three
# right out of three gives [1, 1]. Such an interval is widened to the score interval.
FEW_PATIENTS = 30
FEW_EVENTS = 5
Z_95 = 1.959964
CANDIDATES = np.linspace(0, 1, 10_001)  # true values that a score interval tries
CLASS_FIGURES = ("precision", "recall", "f1", "specificity", "npv")


class Estimate(BaseModel):
    """A figure, its 95% interval, and the number of studies behind it."""

    value: float
    low: float
    high: float
    count: int


class ClassFigure(BaseModel):
    """One figure for each class and averaged over the classes present; None where undefined."""

    per_class: dict[str, Estimate | None]
    macro: Estimate | None
    weighted: Estimate | None


class WithinSources(NamedTuple):
    auroc: Estimate
    patients: tuple[int, int]  # positive, negative
    sources: list[str]


def codes(names: ArrayLike) -> Indices:
    """Number the distinct names from 0."""
    return np.unique(np.asarray(names), return_inverse=True)[1]


def patient_weights(patients: ArrayLike) -> Floats:
    """Return a weight per study such that each patient weighs 1."""
    patient = codes(patients)
    return 1 / np.bincount(patient)[patient]


def positives(truth: Flags) -> Flags:
    """Return where a study certainly has a class. Where `truth` is False it certainly has not."""
    return truth & (truth.sum(axis=-1, keepdims=True) == 1)


def any_class(mask: Flags) -> Flags:
    """Return which studies have any class set in a mask [n, classes]."""
    return np.asarray(mask.any(axis=1))


def is_right(truth: Flags, predicted: ArrayLike) -> Flags:
    return any_class(truth & (np.asarray(predicted)[:, None] == np.arange(truth.shape[1])))


def resample(statistic: Statistic, patients: ArrayLike) -> tuple[Floats, Floats]:
    """Return a statistic and its bootstrap draws. The same patients always give the same draws."""
    patient = codes(patients)
    count = int(patient.max()) + 1
    random = np.random.default_rng(0)
    step = max(1, WEIGHTS_AT_ONCE // len(patient))
    draws = []
    for start in range(0, DRAWS, step):
        drawn = random.integers(count, size=(min(step, DRAWS - start), count))
        times = np.array([np.bincount(row, minlength=count) for row in drawn], dtype=np.float64)
        draws.append(statistic(times.take(patient, axis=1)))
    return statistic(np.ones((1, len(patient))))[0], np.concatenate(draws)


def share(hits: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return the share of studies that are hits, or None if there are no studies."""
    flags = np.asarray(hits, dtype=np.float64)
    if not flags.size:
        return None
    value, draws = resample(mean_of(flags), patients)
    return _share_estimate(value, draws, len(flags), np.unique(np.asarray(patients)).size)


def mean(values: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return the mean over studies, or None if there are none."""
    numbers = np.asarray(values, dtype=np.float64)
    return (
        bootstrap_estimate(*resample(mean_of(numbers), patients), len(numbers))
        if numbers.size
        else None
    )


def accuracy(truth: Flags, predicted: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return the share of predictions that the label allows."""
    return share(is_right(truth, predicted), patients)


def macro_f1(truth: Flags, predicted: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return F1 averaged over the classes that some study certainly has."""
    labels = [str(column) for column in range(truth.shape[1])]
    return class_figures(truth, predicted, patients, labels)["f1"].macro


def auroc(positive: ArrayLike, scores: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return the area under the ROC curve, or None unless both sides are present."""
    flags, patient = np.asarray(positive, dtype=bool), codes(patients)
    if flags.all() or not flags.any():
        return None
    value, draws = resample(auroc_of(flags, scores), patient)
    sides = [np.unique(patient[side]).size for side in (flags, ~flags)]
    estimate = bootstrap_estimate(value, draws, len(flags))
    return estimate and _widened(estimate, min(sides), _auroc_variance(*sides))


def auroc_within_sources(
    positive: ArrayLike, scores: ArrayLike, patients: ArrayLike, sources: ArrayLike
) -> WithinSources | None:
    """Return the AUROC over pairs of patients from one source, or None if no source has both.

    Whatever only tells sources apart gains nothing. A patient counts once however many images
    they have, and the interval is a score interval, which holds for a handful of patients too.
    """
    flags, source, patient = np.asarray(positive, dtype=bool), np.asarray(sources), codes(patients)
    names = np.intersect1d(source[flags], source[~flags])
    if not names.size:
        return None
    areas, sides = [], []
    for name in names:
        here = source == name
        weights = patient_weights(2 * patient[here] + flags[here])
        areas.append(auroc_of(flags[here], np.asarray(scores)[here])(weights[None])[0])
        sides.append([np.unique(patient[here & side]).size for side in (flags, ~flags)])
    parts = np.prod(sides, axis=1) / np.sum(sides, axis=1)  # van Elteren's weights
    parts /= parts.sum()
    value = float(np.clip(parts @ areas, 0, 1))
    variance = parts**2 @ np.array([_auroc_variance(*pair) for pair in sides])
    low, high = _score_interval(value, variance)
    estimate = Estimate(value=value, low=low, high=high, count=int(np.isin(source, names).sum()))
    with_it, without = np.sum(sides, axis=0).tolist()
    return WithinSources(estimate, (with_it, without), names.tolist())


def class_figures(
    truth: Flags, predicted: ArrayLike, patients: ArrayLike, labels: Sequence[str]
) -> dict[str, ClassFigure]:
    """Return each of CLASS_FIGURES, with each class taken against the rest."""
    fractions = _fractions_of(truth, predicted)
    values, draws = resample(_class_figures_of(truth, predicted), patients)
    studies = fractions(np.ones((1, len(truth))))[1][0]
    people = fractions(patient_weights(patients)[None])[1][0]
    everyone = np.unique(np.asarray(patients)).size
    figures = {}
    for row, name in enumerate(CLASS_FIGURES):
        behind = [*zip(studies[row], people[row], strict=True), *[(len(truth), everyone)] * 2]
        *each, macro, weighted = (
            _share_estimate(values[row, column], draws[:, row, column], round(count), heads)
            for column, (count, heads) in enumerate(behind)
        )
        per_class = dict(zip(labels, each, strict=True))
        figures[name] = ClassFigure(per_class=per_class, macro=macro, weighted=weighted)
    return figures


def difference(first: Statistic, second: Statistic, patients: ArrayLike) -> Estimate | None:
    """Return `first` minus `second`, both taken on the same draws of patients."""
    value, draws = resample(lambda weights: first(weights) - second(weights), patients)
    return bootstrap_estimate(value, draws, np.size(patients))


def mean_of(values: ArrayLike) -> Statistic:
    numbers = np.asarray(values, dtype=np.float64)
    return lambda weights: ratio(weights @ numbers, weights.sum(axis=1))


def auroc_of(positive: Flags, scores: ArrayLike) -> Statistic:
    """Sort once, so that each draw costs one running sum. A tie counts half."""
    numbers = np.asarray(scores)
    others = np.flatnonzero(~positive)[np.argsort(numbers[~positive])]
    below, up_to = (
        np.searchsorted(numbers[others], numbers[positive], side) for side in ("left", "right")
    )

    def area(weights: Floats) -> Floats:
        running = np.zeros((len(weights), len(others) + 1))
        np.cumsum(weights.take(others, axis=1), axis=1, out=running[:, 1:])
        own = weights.compress(positive, axis=1)
        wins = (own * (running.take(below, axis=1) + running.take(up_to, axis=1))).sum(axis=1) / 2
        return ratio(wins, own.sum(axis=1) * running[:, -1])

    return area


def macro_f1_of(truth: Flags, predicted: ArrayLike) -> Statistic:
    figures = _class_figures_of(truth, predicted)
    return lambda weights: figures(weights)[:, CLASS_FIGURES.index("f1"), -2]


def _class_figures_of(truth: Flags, predicted: ArrayLike) -> Statistic:
    """Give [draws, CLASS_FIGURES, classes + 2]; the last two are the macro and weighted means."""
    fractions = _fractions_of(truth, predicted)

    def figures(weights: Floats) -> Floats:
        above, below = fractions(weights)
        each = ratio(above, below)
        support = below[:, [CLASS_FIGURES.index("recall")]]
        # A class that is present but never named has precision 0 in a mean, as in scikit-learn.
        counted = each.copy()
        counted[:, 0] = np.nan_to_num(each[:, 0])
        parts = [np.isfinite(counted) * part for part in (support > 0, support)]
        means = [ratio(np.nansum(counted * part, axis=2), part.sum(axis=2)) for part in parts]
        return np.concatenate([each, np.stack(means, axis=2)], axis=2)

    return figures


def _fractions_of(truth: Flags, predicted: ArrayLike) -> Callable[[Floats], tuple[Floats, Floats]]:
    """Give the numerators and denominators [draws, CLASS_FIGURES, classes]."""
    answer = np.asarray(predicted)[:, None]
    has, lacks = positives(truth), ~truth
    named = answer == np.arange(truth.shape[1])
    denied = ~named & (answer != NO_ANSWER)
    cells = [has & named, lacks & named, lacks & denied, has & denied, has, lacks]
    members = sparse.csr_array(np.concatenate(cells, axis=1), dtype=np.float64)

    def fractions(weights: Floats) -> tuple[Floats, Floats]:
        tp, fp, tn, fn, having, lacking = np.split(weights @ members, len(cells), axis=1)
        above = [tp, tp, tp, tn, tn]
        below = [tp + fp, having, (tp + fp + having) / 2, lacking, tn + fn]
        return np.stack(above, axis=1), np.stack(below, axis=1)

    return fractions


def ratio(above: Floats, below: Floats) -> Floats:
    """Divide, giving NaN where the figure is undefined."""
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)


def bootstrap_estimate(value: Floats, draws: Floats, count: int) -> Estimate | None:
    """Return the percentile interval, or None if the figure is undefined."""
    if np.isnan(value):
        return None
    low, high = np.nanquantile(draws, [0.025, 0.975]).tolist()
    middle = float(value)
    return Estimate(value=middle, low=min(low, middle), high=max(high, middle), count=count)


def _share_estimate(value: Floats, draws: Floats, count: int, patients: float) -> Estimate | None:
    estimate = bootstrap_estimate(value, draws, count)
    return estimate and _widened(estimate, patients, CANDIDATES * (1 - CANDIDATES) / patients)


def _widened(estimate: Estimate, patients: float, variance: Floats) -> Estimate:
    events = patients * min(estimate.value, 1 - estimate.value)
    if patients >= FEW_PATIENTS and events >= FEW_EVENTS and estimate.low < estimate.high:
        return estimate
    low, high = _score_interval(estimate.value, variance)
    return estimate.model_copy(
        update={"low": min(low, estimate.low), "high": max(high, estimate.high)}
    )


def _score_interval(value: float, variance: Floats) -> tuple[float, float]:
    """Return the range of true values that `value` is near enough to; Wilson's, for a share."""
    near = CANDIDATES[(CANDIDATES - value) ** 2 <= Z_95**2 * variance]
    return float(near.min(initial=value)), float(near.max(initial=value))


def _auroc_variance(with_it: int, without: int) -> Floats:
    """Return Hanley and McNeil's variance at each candidate, in its symmetric form."""
    area, others = CANDIDATES, (with_it + without) / 2 - 1
    spread = 1 + others * ((1 - area) / (2 - area) + area / (1 + area))
    return area * (1 - area) * spread / (with_it * without)
