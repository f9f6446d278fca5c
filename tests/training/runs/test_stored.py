"""A run of each format version, stopped after its first stage and three steps of its second."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lunglens.datasets import Example, load_dataset, write_manifest
from lunglens.datasets.fingerprint import write_fingerprint
from lunglens.errors import UsageError
from lunglens.labels import propose_schema
from lunglens.preprocess import Preprocessing, resize
from lunglens.training.data.cache import prepared_images
from lunglens.training.data.examples import TrainingSet
from lunglens.training.data.scans import prepared_scans
from lunglens.training.loop import StageRun
from lunglens.training.recipes.loading import load_recipe
from lunglens.training.run import fit, train
from lunglens.training.runs import migration
from lunglens.training.runs.run_folder import FORMAT_VERSION
from lunglens.training.tasks.image_learner import ImageLearner
from lunglens.training.tasks.scan_learners import CcatLearner
from tests import phantoms

SAMPLES = Path(__file__).parents[1] / "samples"
SPLITS = ["train"] * 16 + ["val"] * 4 + ["calibration"] * 4


def write_studies(folder):
    """Version 1 knew its files by name and size, so they are not compressed."""
    rows = ["path,label,patient,split"]
    for n, split in enumerate(SPLITS):
        image = phantoms.xray((72, 64), seed=n, lesion=phantoms.LESION if n % 2 else None)
        phantoms.write_picture(folder / f"{n}.bmp", image)
        rows.append(f"{n}.bmp,{'pneumonia' if n % 2 else 'normal'},p{n},{split}")
    (folder / "data.csv").write_text("\n".join(rows))
    return folder / "data.csv"


@pytest.fixture
def run(tmp_path, request):
    return shutil.copytree(SAMPLES / getattr(request, "param", "run-1"), tmp_path / "run")


@pytest.fixture
def resume(run, tmp_path):
    data = write_studies(tmp_path / "data")
    return lambda: fit(load_recipe(SAMPLES / "recipe-1.toml"), data, run)


@pytest.mark.parametrize("run", ["run-1", "run-2"], indirect=True)
def test_it_resumes_and_repeats_no_step(run, resume, monkeypatch):
    steps, take_step = [], StageRun._step

    def counted(stage, *arguments):
        steps.append((stage.name, stage.state.step))
        return take_step(stage, *arguments)

    monkeypatch.setattr(StageRun, "_step", counted)
    stored = [load_file(file) for file in (run / "checkpoints").iterdir()]
    (stopped,) = (tensors for tensors in stored if "0/exp_avg" in tensors)

    weights = resume().task.state_dict()

    assert steps == [("target", 3)]
    for name, tensor in weights.items():  # a step moves a weight by about the learning rate
        torch.testing.assert_close(tensor, stopped[f"weights/{name}"], atol=1e-3, rtol=0)


def leave_split(run, data):
    write_manifest(load_dataset(data).examples, run / "split.csv")


def leave_model(run, data):
    (run / "model").mkdir()
    write_fingerprint(run / "model", load_dataset(data).examples[:20])


def leave_cache(run, data):
    both_stages = load_dataset(data).examples * 2
    layers = prepared_images(data.parent, both_stages, "xray", Preprocessing(size=32))
    (run / "cache").mkdir()
    np.save(run / "cache/0123456789abcdef.npy", layers)
    (run / "cache/0123456789abcdef.done").write_bytes(bytes([1] * len(layers)))


def change_image(data):
    phantoms.write_picture(data.parent / "3.bmp", phantoms.xray((72, 64), seed=99))


def change_patient(data):
    data.write_text(data.read_text().replace(",p3,", ",p2,"))


@pytest.mark.parametrize(
    ("leave", "change", "unverified"),
    [
        (leave_model, change_image, "patients or sources"),
        (leave_cache, change_image, "patients or sources"),
        (leave_split, change_patient, "images"),
    ],
)
def test_version_1_is_held_against_what_it_left_and_owns_up_to_the_rest(
    run, resume, tmp_path, leave, change, unverified
):
    leave(run, data := tmp_path / "data/data.csv")
    change(data)
    with pytest.raises(UsageError, match="other data"):
        resume()
    write_studies(data.parent)
    for _ in range(2):  # before the migration and after it
        (limit,) = resume().learner.data.limits
        assert limit.endswith(f"noticed in: {unverified}.")
    change_image(data)
    with pytest.raises(UsageError, match="other data"):
        resume()


def test_a_version_1_run_resumes_though_its_films_are_now_cropped(tmp_path):
    def write_framed(seed):
        film = phantoms.xray((256, 256), seed=seed, lesion=phantoms.LESION if seed else None)
        phantoms.write_picture(path, framed := np.pad(film[:: -1 if seed else 1], 80))
        return framed

    def fits():
        data = TrainingSet(examples=[Example(path=path)])
        schema = propose_schema(["normal", "pneumonia"])
        return migration._fits_cache(ImageLearner(recipe, data, schema, tmp_path))

    path, recipe = tmp_path / "framed.bmp", load_recipe("xvitcos", {"size": 96})
    uncropped = resize(write_framed(0), 96, 96)
    np.save(tmp_path / "0123456789abcdef.npy", uncropped[None, None])
    (tmp_path / "0123456789abcdef.done").write_bytes(bytes([1]))
    assert fits() is True
    write_framed(1)
    assert fits() is False


def test_a_stopped_version_1_run_on_scans_is_held_against_its_cached_slices(tmp_path):
    def write_scan(seed):
        return phantoms.write_slice_pictures(tmp_path / "scan", phantoms.ct(6, 48, seed=seed))

    def fits():
        data = TrainingSet(examples=[Example(path=tmp_path / "scan")])
        return migration._fits_cache(CcatLearner(recipe, data, propose_schema([]), tmp_path))

    recipe = load_recipe("ccat", {"size": 32})
    (stack,) = prepared_scans(tmp_path, [Example(path=write_scan(0))], recipe.preprocessing)
    assert fits() is None
    shutil.copy(stack.file, tmp_path / "scan-0123456789abcdef.npy")
    assert fits() is True
    write_scan(1)
    assert fits() is False


def test_the_card_of_a_migrated_run_says_what_was_not_verified(run, tmp_path):
    recipe = load_recipe(SAMPLES / "recipe-1.toml", {"maps": [], "int8": False})
    model = train(recipe, write_studies(tmp_path / "data"), run)
    assert "knew files only by name and size" in model.spec.card.limits[-1]


def test_a_newer_version_says_to_upgrade_and_is_left_alone(run, resume):
    newer = json.dumps({"format_version": FORMAT_VERSION + 1, "unheard_of": 1})
    (run / "run.json").write_text(newer)
    with pytest.raises(UsageError, match=r"newer LungLens\. Upgrade"):
        resume()
    assert (run / "run.json").read_text() == newer


@pytest.mark.parametrize("text", ["", "[]", '{"tool": "another"}'])
def test_a_damaged_or_foreign_record_is_named(run, resume, text):
    (run / "run.json").write_text(text)
    with pytest.raises(UsageError, match=r"run\.json is no LungLens run"):
        resume()
