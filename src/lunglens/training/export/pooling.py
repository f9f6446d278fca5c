"""Choosing how a slice model's scores are pooled over a scan."""

import numpy as np

from lunglens import metrics
from lunglens.decide.calibration import Calibration, softmax
from lunglens.decide.fitting import fit_calibration
from lunglens.decide.scan_rules import ScanRule
from lunglens.evaluation.calibration.cross_validation import Rule
from lunglens.evaluation.predictions import Predictions
from lunglens.training.recipes.schema import ScanTraining

OFFSETS = np.linspace(-6, 6, 49)


def fit_pooling(scans: Predictions, rule: ScanRule, settings: ScanTraining) -> Rule:
    """Calibrate a rule on slices' logits. With `top_shares`, choose its share and offset too."""
    if settings.top_shares:
        tried = [_with_offset(scans, rule, share) for share in settings.top_shares]
        _, rule = min(tried, key=lambda pair: pair[0])
    scored = Rule(Calibration(), rule).applied(scans).for_fitting()
    return Rule(fit_calibration(scored, coverage=settings.coverage), rule)


def _with_offset(scans: Predictions, rule: ScanRule, share: float) -> tuple[float, ScanRule]:
    """The most suspicious slices of any scan lean to a finding; the offset takes that out.

    Returns the least Brier score, which a few very wrong scans sway less than the log loss.
    """
    rule = rule.model_copy(update={"top_share": share, "offset": 0.0})
    scored = Rule(Calibration(), rule).applied(scans).for_fitting()
    clear = scans.schema.clear_columns
    shifts = OFFSETS[:, None, None] * clear
    right = (softmax(scored.logits + shifts) * scored.truth).sum(axis=2)
    # The ill and the rest weigh the same: their mix in the data says nothing of a hospital's.
    ill = (~metrics.any_class(scored.truth[:, clear])).astype(int)
    weights = metrics.patient_weights(scored.patients)
    losses = np.average((1 - right) ** 2, 1, weights / np.bincount(ill, weights)[ill])
    return losses.min(), rule.model_copy(update={"offset": float(OFFSETS[losses.argmin()])})
