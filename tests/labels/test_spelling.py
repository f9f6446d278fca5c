import pytest

from lunglens.labels import propose_schema
from lunglens.labels.spelling import allowed_classes


@pytest.mark.parametrize(
    ("clear", "findings"),
    [
        (["normal"], ["pneumonia", "covid"]),
        (["no fibrosis"], ["fibrosis"]),
        (["No_Fibrosis"], ["mild", "severe"]),
        (["without effusion"], ["effusion"]),
        (["non-covid"], ["covid"]),
        (["non-tb"], ["tb"]),
        (["nonpneumonia"], ["pneumonia"]),
        (["tb_negative"], ["tb"]),
        (["tb negative"], ["tb positive"]),
        (["negative"], ["positive"]),
        (["normal", "no finding"], ["nodule"]),
        (["normal"], ["non-covid", "covid"]),
        (["normal"], ["not normal"]),
        (["healthy"], ["non-healthy"]),
        (["normal"], ["lung opacity", "no lung opacity / not normal"]),
        ([], ["small cell", "non-small cell"]),
        ([], ["gram positive", "gram negative"]),
        ([], ["non-covid pneumonia", "covid"]),
        ([], ["non-specific interstitial pneumonia", "nodule", "nocardiosis"]),
        ([], ["0", "1"]),
    ],
)
def test_which_labels_are_findings(clear, findings):
    assert propose_schema([*findings, *clear]).findings == findings


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["normal", "pneumonia", "covid"], "no pneumonia-like opacity"),
        (["normal", "tuberculosis"], "no tuberculosis"),
        (["healthy", "tuberculosis", "covid"], "no tuberculosis or COVID-19"),
        (["negative", "positive"], "no finding"),
        (["normal", "a", "b", "c", "d"], "no finding"),
        (["no fibrosis", "fibrosis"], "no fibrosis"),
        (["non-covid", "covid"], "not COVID-19"),
    ],
)
def test_a_clear_answer_names_only_what_the_model_looks_for(labels, words):
    assert propose_schema(labels).words(labels[:1]) == words


def test_what_is_stated_outweighs_spelling():
    stated = {"0": {"finding": False}, "1": {"words": "silicosis", "contains": ["pmf"]}}
    schema = propose_schema(["0", "1"], stated)
    assert (schema.triage(["0"]), schema.words(["0"])) == ("clear", "no silicosis")
    assert allowed_classes("pmf", schema) == {"1"}


@pytest.mark.parametrize(
    ("labels", "possible", "triage"),
    [
        (["normal", "pneumonia", "covid"], ["pneumonia", "covid"], "flagged"),
        (["normal", "pneumonia", "covid"], ["normal", "covid"], "review"),
        (["covid", "non-covid"], ["non-covid"], "clear"),
        (["normal", "control", "tb"], ["normal", "control"], "clear"),
        (["viral", "bacterial"], ["viral"], "flagged"),
        (["viral", "bacterial"], ["viral", "bacterial"], "review"),
    ],
)
def test_triage(labels, possible, triage):
    assert propose_schema(labels).triage(possible) == triage
