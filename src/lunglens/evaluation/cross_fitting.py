"""Calibrating from cross-validation, where there are too few patients to set any aside."""

from collections.abc import Sequence
from dataclasses import replace

from lunglens.decide.calibration import Calibration
from lunglens.decide.fitting import fit_calibration
from lunglens.decide.verdict import verdict
from lunglens.evaluation.predictions import Answer, Predictions


def cross_fit(by_fold: Sequence[Predictions]) -> tuple[Calibration, Predictions]:
    """Return the calibration from all folds, and each fold's answers under that of the others."""
    judged = [
        _judged(fold, _calibration(joined([other for other in by_fold if other is not fold])))
        for fold in by_fold
    ]
    return _calibration(joined(by_fold)), joined(judged)


def as_new_source(source: Predictions, everyone: Predictions) -> Predictions:
    """Return one source's answers under the calibration that the other patients give."""
    own = {example.patient for example in source.examples}
    others = (i for i, example in enumerate(everyone.examples) if example.patient not in own)
    return _judged(source, _calibration(everyone.where(others)))


def joined(parts: Sequence[Predictions]) -> Predictions:
    return replace(
        parts[0],
        examples=[example for part in parts for example in part.examples],
        answers=[answer for part in parts for answer in part.answers],
    )


def _calibration(predictions: Predictions) -> Calibration:
    return fit_calibration(predictions.for_fitting())


def _judged(predictions: Predictions, calibration: Calibration) -> Predictions:
    def judge(answer: Answer) -> Answer:
        if answer.logits is None:
            return answer
        new = verdict(answer.logits, predictions.labels, calibration)
        return answer._replace(
            status=new.status,
            most_likely=new.most_likely,
            possible=new.possible,
            scores=list(new.probabilities.values()),
            reason=new.reason,
        )

    return replace(predictions, answers=[judge(answer) for answer in predictions.answers])
