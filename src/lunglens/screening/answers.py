"""The fields that every result takes from its study, and results without a score."""

from collections.abc import Sequence
from typing import Any, Literal

from lunglens.decide.scan_rules import ABSENCES
from lunglens.result import ModelRef, Result
from lunglens.study import Rejected, Study


def result_for(study: Study | Rejected, labels: Sequence[str] = (), **answer: Any) -> Result:
    """Return a result that names its study and holds the given answer."""
    fields: dict[str, Any] = {"id": study.id, "source": study.source}
    if isinstance(study, Study):
        fields |= {"kind": study.kind, "notes": list(study.notes), "partial": bool(study.missing)}
    if origin := study.origin:
        fields |= {"study_uid": origin.study_uid, "series_uid": origin.series_uid}
        if len(set(origin.instance_uids)) == 1:
            fields["instance_uid"] = origin.instance_uids[0]
    if isinstance(study, Study) and study.missing and answer.get("possible"):
        answer |= _of_a_part(answer, study.missing, list(labels or answer["probabilities"]))
    return Result(**(fields | answer))


def _of_a_part(answer: dict[str, Any], missing: Sequence[str], labels: list[str]) -> dict[str, Any]:
    """A finding stands, but what was not seen may hold any. The forced choice stays."""
    if ABSENCES.isdisjoint(answer["possible"]):
        return {"reason": " ".join([answer["reason"], *missing])}
    reason = " ".join([*missing, "It cannot be cleared; a person should look."])
    return {"status": "uncertain", "label": None, "possible": labels, "reason": reason}


def unscored(
    study: Study | Rejected,
    status: Literal["error", "refused"],
    reason: str,
    model: ModelRef | None = None,
) -> Result:
    return result_for(study, status=status, reason=reason, model=model)
