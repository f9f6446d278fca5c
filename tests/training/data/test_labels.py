"""A model's label schema, from the recipe to what people read."""

from dataclasses import replace

import pytest

import lunglens
from lunglens.datasets import Example
from lunglens.errors import DataError, UsageError
from lunglens.labels import propose_schema
from lunglens.models.folder import open_model
from lunglens.training.data.examples import TrainingSet
from lunglens.training.data.labels import describe_findings, label_schema
from lunglens.training.loop import StageRun
from lunglens.training.recipes.loading import load_recipe, parse_settings
from lunglens.training.run import train
from tests import phantoms
from tests.training.planted import SMALL, lesion_of, write_data

ZERO_ONE = {"0": {"finding": False}, "1": {"words": "silicosis"}}


def schema_of(labels, parent=None, /, **settings):
    examples = [Example(path=label, label=label) for label in labels]
    data = TrainingSet(examples=examples, stages=["target"] * len(labels))
    if parent:
        model = open_model("xray")
        data.parents = [replace(model, spec=model.spec.model_copy(update={"label_schema": parent}))]
    return label_schema(load_recipe("xvitcos", settings), data)


def meanings(schema):
    return {label.name: (label.finding, label.words) for label in schema.labels}


def adapted(learned, folder, well, ill, **settings):
    data = write_data(folder, first_seed=1000, label=lambda number: ill if number % 2 else well)
    base = {key: SMALL[key] for key in ("accelerator", "precision", "maps", "patch_drop")}
    base |= {"start_from": str(learned), "learning_rate": 2e-3, "augmentation": {}, "int8": False}
    model = train(load_recipe("adapt", base, settings), data, folder / "run")
    images = [phantoms.xray((72, 64), seed=500 + n, lesion=lesion_of(n)) for n in range(2)]
    results = lunglens.screen(images, model=model.path, kind="xray")
    return [(result.triage, result.headline) for result in results]


@pytest.mark.parametrize(("well", "ill"), [("Normal", "tuberculosis"), ("No fibrosis", "fibrosis")])
def test_a_model_speaks_of_its_own_finding(learned, tmp_path, well, ill):
    assert adapted(learned, tmp_path, well, ill) == [
        ("clear", f"No {ill}"),
        ("flagged", ill.capitalize()),
    ]


def test_numbers_clear_nobody_until_their_meaning_is_stated_which_trains_nothing(
    learned, tmp_path, monkeypatch
):
    assert "clear" not in dict(adapted(learned, tmp_path, 0, 1))
    monkeypatch.delattr(StageRun, "_step")
    assert adapted(learned, tmp_path, 0, 1, label_schema=ZERO_ONE) == [
        ("clear", "No silicosis"),
        ("flagged", "Silicosis"),
    ]


def test_the_user_is_told_how_to_state_a_label_for_no_finding():
    assert "label_schema.LABEL.finding=false" in describe_findings(schema_of(["0", "1"]))
    settings = parse_settings(["labels=[1, 0]", "label_schema.0.finding=false"])
    assert describe_findings(schema_of(["0", "1"], **settings)) == "Findings: 1. No finding: 0."


def test_what_a_parent_stated_passes_on_label_by_label():
    parent = propose_schema(["0", "1"], ZERO_ONE)
    assert schema_of(["0", "1"], parent) == parent
    more = schema_of(["0", "1", "2"], parent, label_schema={"2": {"words": "asbestosis"}})
    assert meanings(more) == {
        "0": (False, "no silicosis or asbestosis"),
        "1": (True, "silicosis"),
        "2": (True, "asbestosis"),
    }
    assert schema_of(["0", "1"], parent, label_schema={"0": {"finding": True}}).findings == [
        "0",
        "1",
    ]


def test_what_a_parent_took_from_spelling_is_proposed_anew():
    parent = propose_schema(["non-covid", "covid"])
    labels = ["normal", "non-covid", "covid"]
    assert schema_of(labels, parent).findings == ["non-covid", "covid"]


def test_a_label_that_another_contains_is_no_class_of_its_own():
    stated = {"TB": {"contains": ["Miliary TB"]}}
    assert schema_of(["normal", "tb", "miliary tb"], label_schema=stated).names == ["normal", "tb"]


def test_a_model_that_would_clear_every_study_is_not_trained():
    with pytest.raises(DataError, match="would clear every study"):
        schema_of(["no effusion", "no fibrosis"])


def test_a_schema_that_cannot_apply_is_wrong_usage():
    with pytest.raises(UsageError, match="names 2; the labels are 0, 1"):
        schema_of(["0", "1"], label_schema={"2": {"finding": False}})
    with pytest.raises(UsageError, match="comes from the `members`"):
        load_recipe("ensemble", {"members": ["a", "b"], "label_schema": ZERO_ONE})


@pytest.mark.parametrize(
    ("settings", "meaning", "retrains"),
    [
        ({}, {"words": "dust", "finding": False}, False),
        ({}, {"contains": ["2"]}, True),
        ({"lesion_weight": 1}, {"finding": False}, True),
    ],
)
def test_only_a_meaning_that_shapes_the_weights_makes_another_run(settings, meaning, retrains):
    before, after = (
        load_recipe("xvitcos", settings, {"label_schema": each}) for each in ({}, {"0": meaning})
    )
    assert (before.weight_settings() != after.weight_settings()) == retrains
