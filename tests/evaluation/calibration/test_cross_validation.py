from pathlib import Path

import numpy as np
import pytest

from lunglens.datasets import Example
from lunglens.decide.calibration import Calibration
from lunglens.evaluation.calibration.cross_validation import Rule, calibrated, cross_validate
from lunglens.evaluation.calibration.threshold_transfer import PASSED, transfer
from lunglens.evaluation.predictions import Answer, Predictions
from lunglens.labels import propose_schema

ILL = np.arange(120) % 2 == 1
SCORES = np.where(ILL, 3, -3) + np.random.default_rng(0).normal(0, 1.5, len(ILL))
LABELS = ["normal", "pneumonia"]


def predictions(scores):
    examples = [
        Example(path=Path(str(n)), label=LABELS[int(ill)], fold=n % 3, source="ab"[n < 30])
        for n, ill in enumerate(ILL)
    ]
    answers = [Answer("uncertain", logits=np.array([0, score])) for score in scores]
    return Predictions(name="", schema=propose_schema(LABELS), examples=examples, answers=answers)


def test_no_rule_is_fitted_on_the_patients_that_it_answers_for():
    everyone, fitted_on = predictions(SCORES), []

    def held_out(key):
        return everyone.where(
            n for n, e in enumerate(everyone.examples) if key in (e.fold, e.source)
        )

    def fit(others):
        fitted_on.append({(e.fold, e.source) for e in others.examples})
        return calibrated(others)

    result = cross_validate(held_out, 3, ["b"], fit)
    every = fitted_on.pop()
    assert fitted_on == [{each for each in every if key not in each} for key in (0, 1, 2, "b")]
    assert (len(result.out_of_fold.examples), result.rule.calibration.patients) == (120, 120)
    assert len(result.by_source["b"].examples) == 30


def cleared(scores, calibration: Calibration):
    return int((~Rule(calibration).applied(predictions(scores)).left[ILL, 1]).sum())


@pytest.mark.parametrize(("missed", "outcome"), [(0, PASSED), (5, "lowered"), (20, "never ruled")])
def test_a_threshold_that_does_not_carry_over_is_made_safe(missed, outcome):
    calibration = calibrated(predictions(SCORES)).calibration
    final = np.where(ILL, 4.0, -4.0)
    final[np.flatnonzero(ILL)[:missed]] = -3 - np.arange(missed) / 10
    assert cleared(final, calibration) == missed
    safe, results, (limit,) = transfer(predictions(final).for_fitting(), calibration)
    assert outcome in limit
    assert [each.value for each in results] == pytest.approx([0, missed / 60])
    assert cleared(final, safe) <= (3 if outcome == "lowered" else 0)
    assert (safe == calibration) == (not missed)
    assert safe.groups[0] == calibration.groups[0]
