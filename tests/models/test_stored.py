"""One model of random weights in each format version, and what it gave when first written."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lunglens
from lunglens.datasets import load_dataset
from lunglens.datasets.fingerprint import overlap
from lunglens.models.folder import open_model
from lunglens.networks.image import load_image_network
from lunglens.preprocess import prepare
from lunglens.runtime.engine import Engine

SAMPLES = Path(__file__).parent / "samples"
MODEL, CHEST = SAMPLES / "model-1", SAMPLES / "chest.png"
STORED = json.loads((SAMPLES / "model-1-answer.json").read_bytes())


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_gives_the_stored_answer_and_map(version):
    folder = SAMPLES / f"model-{version}"
    assert json.loads((folder / "model.json").read_bytes())["format_version"] == version
    (result,) = lunglens.screen(CHEST, model=folder, kind="xray")
    assert (result.status, result.possible) == (STORED["status"], STORED["possible"])
    assert result.probabilities == pytest.approx(STORED["probabilities"], abs=1e-3)
    np.testing.assert_allclose(result.evidence.logits, STORED["logits"], atol=1e-3)
    (view,) = result.evidence.views
    np.testing.assert_allclose(view.maps[result.most_likely], STORED["map"], atol=1e-2)


def test_the_migration_keeps_every_field():
    assert open_model(MODEL).spec == open_model(SAMPLES / "model-2").spec


def test_version_1_knows_the_file_that_it_learned_from(tmp_path):
    (tmp_path / "new.png").write_bytes(CHEST.read_bytes() + b"\0")
    (tmp_path / "data.csv").write_text(f"path,label\nnew.png,covid\n{CHEST},normal\n", "utf-8")
    examples = load_dataset(tmp_path / "data.csv").examples
    assert overlap(open_model(MODEL).path, examples) == examples[1:]


def test_version_1_loads_in_torch_to_be_trained_further():
    folder = open_model(MODEL)
    pixels = prepare(np.asarray(Image.open(CHEST)), folder.spec.preprocessing).pixels[None]
    logits, _ = load_image_network(folder).eval()(torch.tensor(pixels))
    np.testing.assert_allclose(logits.detach(), Engine(folder).scores(pixels).logits, atol=1e-4)
