"""The figures that training follows on validation data."""

import numpy as np
from numpy.typing import NDArray

from lunglens import metrics
from lunglens.decide.calibration import softmax
from lunglens.training.task import Outputs


def label_figures(logits: Outputs, truth: NDArray[np.bool_]) -> dict[str, float]:
    """Return accuracy, macro F1 and the mean AUROC of each class against the rest."""
    once = np.ones((1, len(truth)))
    predicted, chances = logits.argmax(axis=1), softmax(logits.astype(np.float64))
    areas = []
    for has, may_have, scores in zip(metrics.positives(truth).T, truth.T, chances.T, strict=True):
        clear = has | ~may_have
        if has.any() and not may_have.all():
            areas.append(metrics.auroc_of(has[clear], scores[clear])(once[:, clear])[0])
    figures = {
        "accuracy": metrics.is_right(truth, predicted).mean(),
        "macro_f1": metrics.macro_f1_of(truth, predicted)(once)[0],
        "auroc": np.mean(areas) if areas else np.nan,
    }
    return {name: float(value) for name, value in figures.items() if np.isfinite(value)}
