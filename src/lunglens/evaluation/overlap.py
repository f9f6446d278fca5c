"""Which of an evaluation's patients a model, or its lineage, was trained or calibrated on."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from lunglens.datasets import Example
from lunglens.datasets.fingerprint import overlap
from lunglens.evaluation.calibration.refit import FINGERPRINT_FOLDER
from lunglens.evaluation.predictions import Predictions
from lunglens.metrics import Flags
from lunglens.models.folder import ModelFolder


class Overlap(BaseModel):
    """Studies of the split that the model has seen; None where it keeps no record."""

    training: int | None = None
    same_patient_as_training: int | None = None
    calibration: int | None = None


def find_overlap(
    model: ModelFolder, predictions: Predictions, everyone: Sequence[Example]
) -> tuple[Overlap, Flags]:
    """Return the counts, and which of the predictions are of patients that the model has seen."""
    examples = predictions.examples
    patients = {example.patient for example in examples}
    unreadable = {examples[i].path for i in np.flatnonzero(predictions.status == "error").tolist()}
    # A patient's other images may be in another split.
    related = [
        each for each in everyone if each.patient in patients and each.path not in unreadable
    ]

    def matches(record: Sequence[Example] | None) -> Flags:
        """Return which studies are in the record, and which are of its patients."""
        paths, owners = {e.path for e in record or ()}, {e.patient for e in record or ()}
        return np.transpose([(each.path in paths, each.patient in owners) for each in examples])

    trained = overlap(model.path, related)
    fitted = overlap(model.path / FINGERPRINT_FOLDER, related)
    (in_training, of_training), (in_fit, of_fit) = matches(trained), matches(fitted)
    counts = Overlap(calibration=None if fitted is None else int(in_fit.sum()))
    if trained is not None:
        counts.training = int(in_training.sum())
        counts.same_patient_as_training = int((of_training & ~in_training).sum())
    return counts, of_training | of_fit
