"""The arrays that metrics are computed on."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]


def numbered(names: ArrayLike) -> Indices:
    """Number the distinct names from 0."""
    return np.unique(np.asarray(names), return_inverse=True)[1]


def patient_numbers(patients: ArrayLike | None, studies: int) -> Indices:
    """Number the patients from 0. Without any, each study is a patient of its own."""
    return np.arange(studies) if patients is None else numbered(patients)


def patient_weights(patients: ArrayLike) -> Floats:
    """Return a weight per study such that each patient weighs 1."""
    patient = numbered(patients)
    return 1 / np.bincount(patient)[patient]


def any_class(mask: Flags) -> Flags:
    """Return which studies have any class set in a mask [n, classes]."""
    return np.asarray(mask.any(axis=1))


def ratio(above: Floats, below: Floats) -> Floats:
    """Divide, giving NaN where the metric is undefined."""
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)
