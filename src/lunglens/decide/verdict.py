"""From one study's logits to its answer, in plain words."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lunglens.decide.calibration import Calibration, possible, probabilities
from lunglens.errors import ModelError

NORMAL = "normal"
OPACITIES = {"pneumonia", "covid"}
# Never "healthy": the models do not look for other disease.
WORDS = {
    NORMAL: "no pneumonia-like opacity",
    "covid": "COVID-19",
    "non-covid": "not COVID-19",
}


class Verdict(NamedTuple):
    status: Literal["decided", "uncertain"]
    label: str | None
    possible: list[str]
    most_likely: str
    probabilities: dict[str, float]
    reason: str


def describe_label(label: str) -> str:
    """Return a label as people should read it, fit for the middle of a sentence."""
    return WORDS.get(label, label)


def in_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def verdict(logits: ArrayLike, labels: Sequence[str], calibration: Calibration) -> Verdict:
    """Return the answer for one study's logits, which are in the order of `labels`."""
    if not np.isfinite(logits).all():
        raise ModelError("the model gave a score that is not a number.")
    chances = probabilities(np.reshape(logits, (1, len(labels))), labels, calibration)
    stays = possible(chances, labels, calibration)[0]
    left = [label for label, kept in zip(labels, stays, strict=True) if kept]
    return Verdict(
        status="decided" if len(left) == 1 else "uncertain",
        label=left[0] if len(left) == 1 else None,
        possible=left,
        most_likely=labels[int(chances.argmax())],
        probabilities=dict(zip(labels, chances[0].tolist(), strict=True)),
        reason=reason_for(left, calibration),
    )


def is_close_call(
    logits: ArrayLike, labels: Sequence[str], calibration: Calibration, margin: float
) -> bool:
    """Say whether moving one logit by `margin` would change the choice or the labels left."""
    moves = margin * np.eye(len(labels))
    chances = probabilities(np.add(logits, [*moves, *-moves]), labels, calibration)
    answers = np.column_stack([chances.argmax(axis=1), possible(chances, labels, calibration)])
    return bool((answers != answers[0]).any())


def reason_for(left: Sequence[str], calibration: Calibration) -> str:
    """Say what it means that these labels are left."""
    if not calibration.groups:
        return "This model is not calibrated, so it rules nothing out; a person should look."
    if list(left) == [NORMAL]:
        return "No pneumonia-like opacity; this model does not look for other disease."
    if len(left) == 1:
        return f"The findings fit one label: {describe_label(left[0])}."
    one_group = any(set(group.labels) == set(left) for group in calibration.groups)
    if set(left) == OPACITIES:
        doubt = "this model cannot" if one_group else "here the model cannot"
        return f"Pneumonia-like opacity; {doubt} tell COVID-19 from other causes."
    if one_group:
        return "This model has not been shown to tell the labels left apart; a person should look."
    if set(left) == {NORMAL, *OPACITIES}:
        return "A pneumonia-like opacity is neither clear nor ruled out; a person should look."
    names = in_words([describe_label(label) for label in left])
    return f"Uncertain between {names}; a person should look."
