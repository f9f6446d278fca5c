"""The fields that every result takes from its study, and results without a score."""

from typing import Any

from lunglens.result import UNSCORED_HEADLINES, ModelRef, Result, Unscored
from lunglens.study import Rejected, Study


def result_for(study: Study | Rejected, **answer: Any) -> Result:
    """Return a result that names its study and holds the given answer."""
    fields: dict[str, Any] = {"id": study.id, "source": study.source}
    if isinstance(study, Study):
        fields |= {"kind": study.kind, "notes": list(study.notes), "partial": bool(study.missing)}
    if origin := study.origin:
        fields |= {"study_uid": origin.study_uid, "series_uid": origin.series_uid}
        if len(set(origin.instance_uids)) == 1:
            fields["instance_uid"] = origin.instance_uids[0]
    return Result(**(fields | answer))


def unscored(
    study: Study | Rejected,
    status: Unscored,
    reason: str,
    model: ModelRef | None = None,
    **fields: Any,
) -> Result:
    fields |= {"triage": "not-screened", "headline": UNSCORED_HEADLINES[status]}
    return result_for(study, status=status, reason=reason, model=model, **fields)
