import json
import shutil

import pytest

from lunglens.errors import ModelError
from lunglens.models.folder import WEIGHTS_FILE, open_model, seal
from lunglens.models.members import open_members
from lunglens.models.spec import Member


@pytest.fixture
def copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "run" / "model")


def test_a_moved_model_keeps_its_hash_and_opens_from_its_run(tiny_model, copy):
    assert open_model(copy.parent).sha256 == open_model(tiny_model).sha256


def test_changed_weights_are_refused(copy):
    weights = copy / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(ModelError, match=r"weights\.safetensors is damaged"):
        open_model(copy)


def test_a_missing_graph_is_named(copy):
    (copy / "generic.onnx").unlink()
    with pytest.raises(ModelError, match=r"generic\.onnx is missing"):
        open_model(copy)


def test_a_newer_format_says_to_upgrade(copy):
    (copy / "model.json").write_text(json.dumps({"format_version": 99, "unheard_of": 1}))
    with pytest.raises(ModelError, match="Upgrade LungLens"):
        open_model(copy)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format_version": 1}'])
def test_a_broken_description_is_named(copy, text):
    (copy / "model.json").write_text(text)
    with pytest.raises(ModelError, match=r"model\.json is not a valid"):
        open_model(copy)


def test_an_unknown_name_lists_the_starters():
    with pytest.raises(ModelError, match=r"no such model.*xray"):
        open_model("x-ray")


@pytest.mark.parametrize("name", ["../notes.txt", "a/../../notes.txt", "/notes.txt", "C:notes.txt"])
def test_a_description_cannot_name_a_file_outside_its_folder(copy, name):
    spec = json.loads((copy / "model.json").read_text())
    spec["files"][name] = "0" * 64
    (copy / "model.json").write_text(json.dumps(spec))
    with pytest.raises(ModelError, match="outside its folder"):
        open_model(copy)


def test_a_model_that_shared_an_earlier_starter_opens_once_that_is_copied_in(tiny_model, tmp_path):
    weights = open_model(tiny_model).spec.files[WEIGHTS_FILE]
    members = [Member(name="ct-slice", starter_weights=weights)]
    stored = seal(tmp_path, open_model("ct-scan").spec.model_copy(update={"members": members}))
    with pytest.raises(ModelError, match="Copy lunglens/models/starters/ct-slice from the release"):
        open_members(stored)
    shutil.copytree(tiny_model, tmp_path / "members/0")
    assert [member.spec.name for member in open_members(open_model(tmp_path))] == ["tiny"]
