import pytest

from lunglens.reports.triage import group, headline, percent, worry
from tests.reports.made import broken, xray


def test_findings_come_first_and_unscreened_studies_precede_cleared_ones():
    results = [
        xray("a", 0),
        xray("b", 0.5),
        broken("c"),
        xray("d", 0.8),
        xray("e", 1),
        xray("f", 0.2),
    ]
    assert [each.id for each in sorted(results, key=worry, reverse=True)] == list("edbcfa")


def test_headlines_claim_neither_health_nor_a_cause_that_is_unknown():
    assert headline(xray("a", 0.1)) == "No pneumonia-like opacity"
    assert headline(xray("a", 0.5)) == "Uncertain"
    assert headline(xray("a", 0.9)) == "Pneumonia or COVID-19"


@pytest.mark.parametrize(
    ("labels", "possible", "expected"),
    [
        (["covid", "non-covid"], ["non-covid"], "clear"),
        (["covid", "non-covid"], ["covid", "non-covid"], "uncertain"),
        (["viral", "bacterial"], ["viral"], "flagged"),
        (["viral", "bacterial"], ["viral", "bacterial"], "uncertain"),
    ],
)
def test_other_models_labels(labels, possible, expected):
    label = possible[0] if len(possible) == 1 else None
    result = xray("a", probabilities=dict.fromkeys(labels, 0.5), possible=possible, label=label)
    assert group(result) == expected


def test_scans_without_probabilities_are_ordered_too():
    weak, strong = (xray("a", probabilities=None, label="covid", p=p) for p in (0.04, 0.001))
    assert worry(strong) > worry(weak) > worry(xray("b", 0.5, probabilities=None))
    assert group(xray("c", 0.9, probabilities=None)) == "flagged"


def test_percentages_never_round_to_certainty():
    assert [percent(value) for value in (0.001, 0.5, 0.999)] == ["<1%", "50%", ">99%"]
