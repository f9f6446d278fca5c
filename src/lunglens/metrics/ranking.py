"""The area under the ROC curve, pooled and within sources."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lunglens.metrics.arrays import (
    Flags,
    Floats,
    Indices,
    numbered,
    patient_numbers,
    patient_weights,
    ratio,
)
from lunglens.metrics.bootstrap import (
    ALPHA,
    Estimate,
    Statistic,
    allowing,
    bootstrap,
    effective_patients,
    estimate,
)

# At worst a patient looks like any of the other side, which loses half of their pairs, not all.
UNSEEN_SHARE = 0.5
FEWEST_FOR_SPREAD = 5  # patients on a side; fewer do not show how their scores are spread
Z_95 = 1.959964
CANDIDATES = np.linspace(0, 1, 10_001)  # true values that a score interval tries


class WithinSources(NamedTuple):
    auroc: Estimate
    patients: tuple[int, int]  # positive, negative
    sources: list[str]


def auroc(
    positive: ArrayLike, scores: ArrayLike, patients: ArrayLike, alpha: float = ALPHA
) -> Estimate | None:
    """Return the area under the ROC curve, or None unless both sides are present."""
    flags = np.asarray(positive, dtype=bool)
    if flags.all() or not flags.any():
        return None
    return estimate(bootstrap(auroc_of(flags, scores, patients), patients, alpha), len(flags))


def auroc_of(positive: Flags, scores: ArrayLike, patients: ArrayLike | None = None) -> Statistic:
    """Sort once, so that each draw costs one running sum. A tie counts half."""
    numbers, patient = np.asarray(scores), patient_numbers(patients, len(positive))
    others, below, up_to = _ranked(numbers, positive)
    own, others = patient[positive], patient[others]
    fewest = np.min([effective_patients(np.bincount(side)) for side in (own, others)])

    def area(weights: Floats, unseen: float = 0) -> Floats:
        running = np.zeros((len(weights), len(others) + 1))
        np.cumsum(weights.take(others, axis=1), axis=1, out=running[:, 1:])
        ours, beaten = weights.take(own, axis=1), running.take(below, 1) + running.take(up_to, 1)
        wins = np.einsum("dn,dn->d", ours, beaten) / 2
        pairs = ours.sum(axis=1) * running[:, -1]
        return allowing(ratio(wins, pairs), UNSEEN_SHARE * unseen, fewest)

    return area


def auroc_within_sources(
    positive: ArrayLike, scores: ArrayLike, patients: ArrayLike, sources: ArrayLike
) -> WithinSources | None:
    """Return the AUROC over pairs of patients from one source, or None if no source has both.

    Recognising a source gains nothing. A patient counts once however many images
    they have, and the interval is a score interval, which holds for a handful of patients too.
    """
    flags, source, patient = (
        np.asarray(positive, dtype=bool),
        np.asarray(sources),
        numbered(patients),
    )
    names = np.intersect1d(source[flags], source[~flags])
    if not names.size:
        return None
    areas, spreads, sides = [], [], []
    for name in names:
        here = source == name
        own, numbers = flags[here], np.asarray(scores, dtype=np.float64)[here]
        both = _placements(numbers, own, patient[here]), _placements(-numbers, ~own, patient[here])
        areas.append(both[0].mean())
        spreads.append(sum(each.var() / max(1, len(each) - 1) for each in both))  # DeLong's
        sides.append([len(each) for each in both])
    parts = np.prod(sides, axis=1) / np.sum(sides, axis=1)  # van Elteren's weights
    parts /= parts.sum()
    value = float(np.clip(parts @ areas, 0, 1))
    variance = parts**2 @ np.array([_hanley_mcneil(*pair) for pair in sides])
    # That formula takes both sides to be equally spread. Where the data varies more, it is scaled.
    if assumed := np.interp(value, CANDIDATES, variance):
        variance *= max(1, parts**2 @ spreads / assumed)
    with_it, without = np.sum(sides, axis=0).tolist()
    if (fewest := min(with_it, without)) < FEWEST_FOR_SPREAD:
        variance = np.maximum(variance, CANDIDATES * (1 - CANDIDATES) / fewest)  # its upper limit
    near = CANDIDATES[(CANDIDATES - value) ** 2 <= Z_95**2 * variance]
    low, high = float(near.min(initial=value)), float(near.max(initial=value))
    found = Estimate(value=value, low=low, high=high, count=int(np.isin(source, names).sum()))
    return WithinSources(found, (with_it, without), names.tolist())


def _ranked(scores: Floats, side: Flags) -> tuple[Indices, Indices, Indices]:
    """Return the other side in rising order, and how many lie below and up to each of this side."""
    others = np.flatnonzero(~side)[np.argsort(scores[~side])]
    below = np.searchsorted(scores[others], scores[side], "left")
    return others, below, np.searchsorted(scores[others], scores[side], "right")


def _placements(scores: Floats, side: Flags, patient: Indices) -> Floats:
    """Return, for each patient of one side, the share of the other side's that they outrank."""
    others, below, up_to = _ranked(scores, side)
    running = np.r_[0, patient_weights(patient[others]).cumsum()]
    own = numbered(patient[side])
    beaten = (running[below] + running[up_to]) / (2 * running[-1])
    return np.bincount(own, beaten) / np.bincount(own)


def _hanley_mcneil(with_it: int, without: int) -> Floats:
    """Return the AUROC's variance at each candidate, in Newcombe's symmetric form."""
    area, others = CANDIDATES, (with_it + without) / 2 - 1
    spread = 1 + others * ((1 - area) / (2 - area) + area / (1 + area))
    return area * (1 - area) * spread / (with_it * without)
