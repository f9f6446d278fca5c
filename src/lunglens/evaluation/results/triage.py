"""How well the triage of studies finds those with a finding, at its two thresholds."""

from typing import NamedTuple

from pydantic import BaseModel

from lunglens import metrics
from lunglens.evaluation.predictions import Predictions
from lunglens.metrics import Estimate, Flags


class Share(NamedTuple):
    hits: Flags
    among: Flags

    def estimate(self, predictions: Predictions) -> Estimate | None:
        return metrics.share(self.hits[self.among], predictions.patients[self.among])


class Threshold(BaseModel):
    """The predictive values are at the data's own prevalence."""

    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None


class TriageMetrics(BaseModel):
    flagged: Threshold  # positive only if every label left is a finding
    not_clear: Threshold  # positive unless no label left is a finding


def triage_shares(predictions: Predictions) -> dict[str, dict[str, Share]]:
    """Return each threshold's shares; nothing unless the model has labels on both sides."""
    if not predictions.schema.can_clear:
        return {}
    ill, well = predictions.sides(predictions.schema.is_finding)
    # With one side alone, a predictive value is 0 or 1 whatever the model says.
    known = (ill | well) & ill.any() & well.any()
    calls = {"flagged": predictions.triage == "flagged", "not_clear": predictions.triage != "clear"}
    return {
        threshold: {
            "sensitivity": Share(positive, ill),
            "specificity": Share(~positive, well),
            "ppv": Share(ill, positive & known),
            "npv": Share(well, ~positive & known),
        }
        for threshold, positive in calls.items()
    }


def triage(predictions: Predictions) -> TriageMetrics | None:
    thresholds = {
        threshold: {name: share.estimate(predictions) for name, share in shares.items()}
        for threshold, shares in triage_shares(predictions).items()
    }
    return TriageMetrics.model_validate(thresholds) if thresholds else None
