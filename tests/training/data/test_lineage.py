"""What any earlier stage, parent or teacher learned from neither calibrates nor is reported."""

from dataclasses import replace

import pytest
from PIL import Image

from lunglens.datasets import load_dataset, write_manifest
from lunglens.datasets.fingerprint import overlap
from lunglens.training.grid import run_grid
from lunglens.training.recipes.loading import load_recipe
from lunglens.training.run import fit, train
from tests import phantoms
from tests.training.planted import SMALL

BRIEF = {"epochs": 0.1, "maps": [], "int8": False}


def counts(model):
    return {each.data: each.count for each in model.spec.card.results if each.name == "Accuracy"}


@pytest.fixture
def parts(learned):
    """The studies that the parent learned from, and the rest, with no split."""
    examples = load_dataset(learned / "split.csv").examples
    return [
        [replace(e, split=None) for e in examples if (e.split == "train") == seen]
        for seen in (True, False)
    ]


def manifest(examples, folder, name="data.csv"):
    write_manifest(examples, folder / name)
    return folder / name


def test_adapting_calibrates_and_tests_only_on_patients_new_to_the_parent(learned, parts, tmp_path):
    seen, new = parts
    later = phantoms.write_picture(tmp_path / "later.png", phantoms.xray((72, 64), seed=999))
    given = {"train": seen[20:], "val": seen[:10] + new[:20], "test": seen[10:20] + new[20:]}
    given["test"].append(replace(seen[10], path=later))  # another film of a known patient
    data = manifest([replace(e, split=s) for s, rows in given.items() for e in rows], tmp_path)
    model = train(load_recipe("adapt", BRIEF, {"start_from": str(learned)}), data, tmp_path / "run")
    assert overlap(model.path / "calibration", seen + new) == new[:20]
    assert counts(model) == {"test split": len(new) - 20}
    used = load_dataset(tmp_path / "run/split.csv").examples
    assert [e.path for e in used if e.split == "test"] == [e.path for e in new[20:]]
    assert sum(e.split == "train" for e in used) == len(given["train"])


def test_a_converted_copy_of_a_parents_image_is_known_by_its_pixels(learned, parts, tmp_path):
    seen, new = parts
    copies = []
    for number, example in enumerate(seen[:12]):
        Image.open(example.path).save(path := tmp_path / f"{number}.{('bmp', 'tif')[number % 2]}")
        copies.append(replace(example, path=path, patient=f"anonymous {number}"))
    rows = [replace(e, split="train") for e in new[:20]]
    rows += [replace(e, split="test") for e in copies + new[20:]]
    recipe = load_recipe("adapt", BRIEF, {"start_from": str(learned)})
    data = fit(recipe, manifest(rows, tmp_path), tmp_path / "run").learner.data
    assert [e.path for e in data.at(data.unseen("test"))] == [e.path for e in new[20:]]


def test_the_teacher_of_an_earlier_stage_counts_and_is_passed_on(learned, parts, tmp_path):
    seen, new = parts
    stages = {"first": {"task": "distil", "teacher": str(learned)}, "target": {}}
    recipe = load_recipe("xvitcos", {"stages": stages}, SMALL, BRIEF, {"keep": "last"})
    child = train(recipe, manifest(new, tmp_path), tmp_path / "child")
    assert overlap(child.path, seen) == seen
    recipe = load_recipe("adapt", BRIEF, {"start_from": str(child.path), "seed": 1})
    examples = fit(recipe, manifest(seen + new, tmp_path), tmp_path / "grandchild").learner.data
    assert {e.split for e in examples.examples[: len(seen)]} == {"train"}


def test_folds_and_grids_report_only_new_patients_and_no_source_that_a_parent_knew(
    learned, parts, tmp_path
):
    seen, new = parts
    rows = [replace(e, source="old") for e in seen] + [replace(e, source="new") for e in new]
    data, settings = manifest(rows, tmp_path), BRIEF | {"start_from": str(learned), "folds": 3}
    model = train(load_recipe("adapt", settings, {"leave_out": ["old"]}), data, tmp_path / "run")
    assert counts(model) == {"cross-validation": len(new)}
    assert model.spec.calibration.patients == len(new)
    (grid := tmp_path / "grid.toml").write_text('recipe = "adapt"\nrows = [{ name = "a" }]')
    assert run_grid(grid, data, tmp_path / "grid", settings)["studies"][0] == len(new)


def test_a_source_is_left_out_of_earlier_stages_too(planted, tmp_path):
    examples = load_dataset(planted).examples[:48]
    rows = [replace(e, source="ab"[n % 4 // 2]) for n, e in enumerate(examples)]
    manifest([replace(e, split="train") for e in rows[:24]], tmp_path, "first.csv")
    stages = {"first": {"data": [{"path": "first.csv"}]}, "target": {}}
    settings = {"folds": 3, "without": "B", "keep": "last"}
    recipe = load_recipe("xvitcos", {"stages": stages}, SMALL, BRIEF, settings)
    data = fit(recipe, manifest(rows[24:], tmp_path), tmp_path / "run").learner.data
    for stage in stages:
        assert {e.source for e in data.at(data.indices(stage, "train", "val"))} == {"a"}
