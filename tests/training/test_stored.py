"""A run of format version 1, stopped after its first stage and three steps of its second."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from lunglens.errors import UsageError
from lunglens.training.loop import StageRun
from lunglens.training.recipe_files import load_recipe
from lunglens.training.run import fit
from tests import phantoms

SAMPLES = Path(__file__).parent / "samples"
SPLITS = ["train"] * 16 + ["val"] * 4 + ["calibration"] * 4


def write_studies(folder):
    """A run knows its files by name and size, so they are in a format that has no compression."""
    rows = ["path,label,patient,split"]
    for n, split in enumerate(SPLITS):
        image = phantoms.xray((72, 64), seed=n, lesion=phantoms.LESION if n % 2 else None)
        phantoms.write_picture(folder / f"{n}.bmp", image)
        rows.append(f"{n}.bmp,{'pneumonia' if n % 2 else 'normal'},p{n},{split}")
    (folder / "data.csv").write_text("\n".join(rows))
    return folder / "data.csv"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(SAMPLES / "run-1", tmp_path / "run")


@pytest.fixture
def resume(run, tmp_path):
    data = write_studies(tmp_path / "data")
    return lambda: fit(load_recipe(SAMPLES / "recipe-1.toml"), data, run)


def test_version_1_resumes_and_repeats_no_step(run, resume, monkeypatch):
    steps, take_step = [], StageRun._step

    def counted(stage, *arguments):
        steps.append((stage.name, stage.state.step))
        return take_step(stage, *arguments)

    monkeypatch.setattr(StageRun, "_step", counted)
    stored = [load_file(file) for file in (SAMPLES / "run-1/checkpoints").iterdir()]
    (stopped,) = (tensors for tensors in stored if "0/exp_avg" in tensors)

    weights = resume().task.state_dict()

    assert steps == [("target", 3)]
    for name, tensor in weights.items():  # a step moves a weight by about the learning rate
        torch.testing.assert_close(tensor, stopped[f"weights/{name}"], atol=1e-3, rtol=0)


def test_a_newer_version_says_to_upgrade_and_is_left_alone(run, resume):
    newer = json.dumps({"format_version": 2, "unheard_of": 1})
    (run / "run.json").write_text(newer)
    with pytest.raises(UsageError, match=r"newer LungLens\. Upgrade"):
        resume()
    assert (run / "run.json").read_text() == newer


@pytest.mark.parametrize("text", ["", "[]", '{"tool": "another"}'])
def test_a_damaged_or_foreign_record_is_named(run, resume, text):
    (run / "run.json").write_text(text)
    with pytest.raises(UsageError, match=r"run\.json is no LungLens run"):
        resume()
