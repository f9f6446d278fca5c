import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lunglens.decide.calibration import Calibration, Group
from lunglens.decide.decision import Ruling, decide
from lunglens.labels import propose_schema

STARTER = propose_schema(["normal", "pneumonia", "covid"])
LOGITS = st.lists(st.floats(-30, 30), min_size=3, max_size=3)


def calibration(*groups):
    return Calibration(groups=[Group(labels=labels, threshold=0.1) for labels in groups])


INSEPARABLE = calibration(["normal"], ["pneumonia", "covid"])


@pytest.mark.parametrize(
    ("logits", "triage", "status", "headline"),
    [
        ([0, 0, 9], "flagged", "uncertain", "Pneumonia-like opacity"),
        ([1, 0, 0], "review", "uncertain", "Pneumonia-like opacity not ruled out"),
        ([9, 0, 0], "clear", "decided", "No pneumonia-like opacity"),
    ],
)
def test_triage_parts_an_unknown_cause_from_no_idea(logits, triage, status, headline):
    answer = decide(logits, STARTER, INSEPARABLE)
    assert (answer.triage, answer.status, answer.headline) == (triage, status, headline)


def test_labels_that_are_not_separable_show_one_probability():
    logits = np.log([0.3, 0.1, 0.6])
    answer = decide(logits, STARTER, INSEPARABLE)
    assert [(group.words, group.probability) for group in answer.groups] == [
        ("No pneumonia-like opacity", pytest.approx(0.3)),
        ("Pneumonia-like opacity", pytest.approx(0.7)),
    ]
    assert answer.score == pytest.approx(0.7)
    assert len(decide(logits, STARTER, calibration(STARTER.names)).groups) == 2
    separable = decide(logits, STARTER, calibration(["normal"], ["pneumonia"], ["covid"]))
    assert (separable.groups[2].words, separable.groups[2].probability) == (
        "COVID-19",
        pytest.approx(0.6),
    )


@pytest.mark.parametrize("labels", [["normal", "tuberculosis"], ["no fibrosis", "fibrosis"]])
def test_other_diseases_are_answered_in_their_own_words(labels):
    rule = calibration(*([label] for label in labels))
    answers = [decide(each, propose_schema(labels), rule) for each in ([9, 0], [0, 0], [0, 9])]
    assert [each.triage for each in answers] == ["clear", "review", "flagged"]
    assert answers[0].reason.startswith(f"No {labels[1]}")
    assert not any("pneumonia" in repr(each).lower() for each in answers)


@given(LOGITS)
def test_a_part_is_never_clear_and_keeps_all_else(logits):
    whole = decide(logits, STARTER, INSEPARABLE)
    part = decide(logits, STARTER, INSEPARABLE, missing=["The bases are missing."])
    assert part.triage == ("flagged" if whole.triage == "flagged" else "review")
    assert (part.most_likely, part.score) == (whole.most_likely, whole.score)
    assert "The bases are missing." in part.reason


def test_a_ruling_gives_triage_but_no_probability():
    answer = decide([0, 0, 9], STARTER, Calibration(), ruling=Ruling(["normal"], "normal", "So."))
    assert (answer.triage, answer.score, answer.probabilities) == ("clear", None, None)
