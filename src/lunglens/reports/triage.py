"""How an answer reads to a person, and how soon someone should look at it."""

from typing import Literal, TypeAlias

from lunglens.decide.scan_rules import ABSENCES
from lunglens.decide.verdict import OPACITIES, describe_label
from lunglens.result import Result

Group: TypeAlias = Literal["flagged", "uncertain", "unscreened", "clear"]

# Most worrying first. A study without an answer has not been cleared, so it is not last.
GROUPS: dict[Group, str] = {
    "flagged": "Flagged",
    "uncertain": "Uncertain",
    "unscreened": "Not screened",
    "clear": "Not flagged",
}


def _sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def label_text(label: str) -> str:
    """Return a label as people should read it."""
    return _sentence_case(describe_label(label))


def headline(result: Result) -> str:
    """Return the answer in a few words."""
    if result.status in ("refused", "error"):
        return "Refused" if result.status == "refused" else "Could not be read"
    if result.label:
        return label_text(result.label)
    if group(result) != "flagged":
        return "Uncertain"
    return _sentence_case(" or ".join(map(describe_label, result.possible)))


def group(result: Result) -> Group:
    """Return the pile for a study. It is flagged if every label left is a finding."""
    if result.status in ("refused", "error"):
        return "unscreened"
    if result.label:
        return "clear" if result.label in ABSENCES else "flagged"
    if result.probabilities is None:  # a test or a vote, which does not list the model's labels
        return "flagged" if set(result.possible) == OPACITIES else "uncertain"
    ruled_out = ABSENCES.intersection(result.probabilities) and ABSENCES.isdisjoint(result.possible)
    return "flagged" if ruled_out else "uncertain"


def finding_probability(result: Result) -> float | None:
    """Return the probability of any finding, if the model has a label for there being none."""
    absent = [value for label, value in (result.probabilities or {}).items() if label in ABSENCES]
    return max(0.0, 1 - sum(absent)) if absent else None


def worry(result: Result) -> float:
    """Return a sort key, higher for a more worrying study: by group, then by probability."""
    groups_below = len(GROUPS) - 1 - list(GROUPS).index(group(result))
    strength = finding_probability(result)
    if strength is None and result.p is not None:
        strength = 1 - result.p  # no probability, but the same order
    elif strength is None:
        strength = result.most_likely is not None and result.most_likely not in ABSENCES
    return groups_below + strength / 2  # halved, so that 1 does not reach the next group


def percent(probability: float) -> str:
    """Return a whole percentage that never rounds to certainty."""
    whole = round(100 * probability)
    return {0: "<1%", 100: ">99%"}.get(whole, f"{whole}%")
