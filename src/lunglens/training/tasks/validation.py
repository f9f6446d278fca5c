"""The metrics that training follows on validation data."""

import numpy as np
from numpy.typing import NDArray

from lunglens import metrics
from lunglens.decide.calibration import softmax
from lunglens.runtime.outputs import Floats


def label_metrics(logits: Floats, truth: NDArray[np.bool_]) -> dict[str, float]:
    """Return accuracy, macro F1 and the mean AUROC of each class against the rest."""
    once = np.ones((1, len(truth)))
    predicted, probabilities = logits.argmax(axis=1), softmax(logits.astype(np.float64))
    areas = []
    for columns in metrics.scored_classes(truth):
        has, lacks = (~metrics.any_class(truth[:, side]) for side in (~columns, columns))
        if lacks.any():
            known, scores = has | lacks, probabilities[:, columns].sum(axis=1)
            areas.append(metrics.auroc_of(has[known], scores[known])(once[:, known])[0])
    found = {
        "accuracy": metrics.is_right(truth, predicted).mean(),
        "macro_f1": metrics.macro_f1_of(truth, predicted)(once)[0],
        "auroc": np.mean(areas) if areas else np.nan,
    }
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}
