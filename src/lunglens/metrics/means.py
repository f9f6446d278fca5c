"""Means and shares over studies, and predictive values."""

import numpy as np
from numpy.typing import ArrayLike

from lunglens.metrics.arrays import Flags, Floats, patient_numbers, ratio
from lunglens.metrics.bootstrap import (
    Estimate,
    Statistic,
    allowing,
    bootstrap,
    effective_patients,
    estimate,
)


def mean_of(
    values: ArrayLike, patients: ArrayLike | None = None, among: Flags | None = None
) -> Statistic:
    """Give the mean of values from 0 to 1, over all studies or some."""
    numbers = np.asarray(values, dtype=np.float64)
    patient = patient_numbers(patients, len(numbers))
    counted = np.ones(len(numbers)) if among is None else among.astype(np.float64)
    sums, studies = np.bincount(patient, numbers * counted), np.bincount(patient, counted)
    effective = effective_patients(studies)

    def statistic(weights: Floats, unseen: float = 0) -> Floats:
        return allowing(ratio(weights @ sums, weights @ studies), unseen, effective)

    return statistic


def mean(values: ArrayLike, patients: ArrayLike, limits: tuple[float, float]) -> Estimate | None:
    """Return the mean of values that may lie anywhere within the limits; None if there are none."""
    numbers = np.asarray(values, dtype=np.float64)
    if not numbers.size:
        return None
    least, most = numbers.min(initial=limits[0]), numbers.max(initial=limits[1])
    scaled = mean_of((numbers - least) / (most - least), patients)
    return estimate(least + (most - least) * bootstrap(scaled, patients), len(numbers))


def share(hits: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return the share of studies that are hits, or None if there are no studies."""
    return mean(hits, patients, (0, 1))


def predictive_value(
    said: Flags, right: Flags, wrong: Flags, prior: float, patients: ArrayLike
) -> Estimate | None:
    """Return how often an answer would be right, where a share `prior` of studies are `right`."""
    hit, slip = (mean_of(said, patients, side) for side in (right, wrong))

    def bayes(weights: Floats, unseen: float = 0) -> Floats:
        true = prior * hit(weights, unseen)
        return ratio(true, true + (1 - prior) * slip(weights, -unseen))

    return estimate(bootstrap(bayes, patients), int(said[right | wrong].sum()))
