import json

import pytest

from lunglens.reports.migrations import result_from_version_1

STARTER = {"normal": 0.1, "pneumonia": 0.5, "covid": 0.4}
BINARY = {"non-covid": 0.8, "covid": 0.2}
KINDS = {"viral": 0.5, "bacterial": 0.5}


def migrated(probabilities, possible):
    label = possible[0] if len(possible) == 1 else None
    stored = {
        "id": "a",
        "source": "a.png",
        "status": "decided" if label else "uncertain",
        "label": label,
        "possible": possible,
        "most_likely": possible[0],
        "probabilities": probabilities,
        "reason": "A reason.",
    }
    result = result_from_version_1(json.dumps(stored))
    assert result.model_dump().items() >= stored.items()
    return result


@pytest.mark.parametrize(
    ("probabilities", "possible", "triage", "score"),
    [
        (STARTER, ["pneumonia", "covid"], "flagged", 0.9),
        (STARTER, [*STARTER], "review", 0.9),
        (BINARY, ["non-covid"], "clear", 0.2),
        (BINARY, [*BINARY], "review", 0.2),
        (KINDS, ["viral"], "flagged", None),
        (KINDS, [*KINDS], "review", None),
        ({"no fibrosis": 0.7, "fibrosis": 0.3}, ["no fibrosis"], "clear", 0.3),
        (None, ["pneumonia", "covid"], "flagged", None),
        (None, ["covid"], "flagged", None),
        (None, ["non-covid"], "clear", None),
        (None, ["normal", "covid"], "review", None),
    ],
)
def test_a_result_keeps_its_answer_and_gains_triage_and_score(
    probabilities, possible, triage, score
):
    result = migrated(probabilities, possible)
    assert (result.triage, result.score) == (triage, pytest.approx(score))


def test_causes_share_a_probability_unless_the_answer_separates_them():
    shown = [len(migrated(STARTER, possible).groups) for possible in (["normal"], ["covid"])]
    assert shown == [2, 3]


def test_the_headline_is_in_the_models_own_words():
    assert migrated({"normal": 0.9, "tuberculosis": 0.1}, ["normal"]).headline == "No tuberculosis"
