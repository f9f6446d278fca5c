"""Metrics with 95% intervals that count patients rather than images. Pure functions on arrays."""

from lunglens.metrics.arrays import (
    Flags,
    Floats,
    Indices,
    any_class,
    numbered,
    patient_weights,
    ratio,
)
from lunglens.metrics.bootstrap import FEW_PATIENTS, Estimate, Statistic, difference
from lunglens.metrics.classes import (
    NO_ANSWER,
    ClassMetric,
    accuracy,
    class_metrics,
    is_right,
    macro_f1,
    macro_f1_of,
    positives,
    scored_classes,
)
from lunglens.metrics.means import mean, mean_of, predictive_value, share
from lunglens.metrics.ranking import auroc, auroc_of, auroc_within_sources

__all__ = [
    "FEW_PATIENTS", "NO_ANSWER", "ClassMetric", "Estimate", "Flags", "Floats", "Indices",
    "Statistic", "accuracy", "any_class", "auroc", "auroc_of", "auroc_within_sources",
    "class_metrics", "difference", "is_right", "macro_f1", "macro_f1_of", "mean", "mean_of",
    "numbered", "patient_weights", "positives", "predictive_value", "ratio", "scored_classes",
    "share",
]  # fmt: skip
