from lunglens.reports.triage import percent, priority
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
    assert [each.id for each in sorted(results, key=priority, reverse=True)] == list("edbcfa")


def test_headlines_claim_neither_health_nor_a_cause_that_is_unknown():
    assert xray("a", 0.1).headline == "No pneumonia-like opacity"
    assert xray("a", 0.5).headline == "Pneumonia-like opacity not ruled out"
    assert xray("a", 0.9).headline == "Pneumonia-like opacity"


def test_scans_without_probabilities_are_ordered_too():
    weak, strong = (xray("a", None, p=p) for p in (0.04, 0.001))
    assert priority(strong) > priority(weak) > priority(xray("b", 0.5))


def test_percentages_never_round_to_certainty():
    assert [percent(value) for value in (0.001, 0.5, 0.999)] == ["<1%", "50%", ">99%"]
