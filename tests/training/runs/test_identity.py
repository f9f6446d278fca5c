"""A run resumes on the same content, wherever it lies, and on no other."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import MixedPrecision
from safetensors.torch import save_file

from lunglens.datasets import fingerprint, splits
from lunglens.errors import UsageError
from lunglens.models.folder import WEIGHTS_FILE, open_model, seal
from lunglens.training import run
from lunglens.training.data.lineage import pretrained_identity
from lunglens.training.grid import run_grid
from lunglens.training.loop import StageRun
from lunglens.training.recipes.loading import load_recipe
from tests import phantoms
from tests.training.planted import SMALL

QUICK = SMALL | {"epochs": 1, "lesion_weight": 1, "data": [{"boxes": "boxes.csv"}, {}]}


def picture(path, pixels):
    """Overwrite a file with one of the same size and time."""
    before = path.stat() if path.exists() else None
    phantoms.write_picture(path, pixels)
    if before:
        assert path.stat().st_size == before.st_size
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def data(tmp_path):
    folder, rows = tmp_path / "data", ["path,label,patient,source,mask,findings"]
    picture(folder / "mask.bmp", np.eye(72, 64, dtype=np.uint8) * 255)
    for n in range(16):
        picture(folder / f"{n}.bmp", phantoms.xray((72, 64), seed=n))
        rows.append(f"{n}.bmp,{'pneumonia' if n % 2 else 'normal'},p{n},,mask.bmp,Edema")
    (folder / "data.csv").write_text("\n".join(rows))
    (folder / "boxes.csv").write_text("path,left,top,right,bottom\n1.bmp,2,2,9,9")
    return folder / "data.csv"


@pytest.fixture
def steps(monkeypatch):
    taken, take = [], StageRun._step
    monkeypatch.setattr(StageRun, "_step", lambda *given: taken.append(1) or take(*given))
    return taken


def fit(data, out, **settings):
    return run.fit(load_recipe("xvitcos", QUICK, settings), data, out)


def test_any_change_to_what_training_reads_is_refused(data, tmp_path):
    def edit(name, old, new):
        return lambda at: (at / name).write_text((at / name).read_text().replace(old, new))

    changes = [
        lambda at: picture(at / "3.bmp", phantoms.xray((72, 64), seed=99)),
        lambda at: picture(at / "mask.bmp", np.eye(72, 64, 1, np.uint8) * 255),
        edit("data.csv", "pneumonia,p3,", "normal,p3,"),
        edit("data.csv", ",p3,", ",p2,"),
        edit("data.csv", ",p3,,", ",p3,south,"),
        edit("data.csv", "p3,,mask.bmp,Edema", "p3,,mask.bmp,Mass"),
        edit("boxes.csv", "9,9", "9,8"),
    ]
    fit(data, tmp_path / "run")
    for number, change in enumerate(changes):
        change(copy := shutil.copytree(data.parent, tmp_path / str(number) / "data"))
        with pytest.raises(UsageError, match="holds a run with other data"):
            fit(copy / "data.csv", tmp_path / "run")


def test_moved_touched_and_renamed_files_resume_with_the_same_split(data, tmp_path, steps):
    before = [each.split for each in fit(data, tmp_path / "run").learner.data.examples]
    moved = data.parent.rename(tmp_path / "elsewhere")
    (moved / "0.bmp").rename(moved / "z.bmp")
    (moved / "data.csv").write_text((moved / "data.csv").read_text().replace("\n0.bmp", "\nz.bmp"))
    for file in moved.iterdir():
        os.utime(file, (1e9, 1e9))
    steps.clear()
    after = fit(moved / "data.csv", tmp_path / "run").learner.data.examples
    assert ([each.split for each in after], steps) == (before, [])


def test_a_run_and_its_fold_models_keep_their_folds_if_the_splitter_changes(
    data, tmp_path, steps, monkeypatch
):
    def folds(trained):
        return [each.fold for each in trained.learner.data.examples]

    before = folds(fit(data, tmp_path / "run", folds=3))
    monkeypatch.setattr(splits, "_dealt_folds", lambda *_: [0, 1, 2, 2] * 4)
    steps.clear()
    assert (folds(fit(data, tmp_path / "run", folds=3)), steps) == (before, [])
    recipe = load_recipe("xvitcos", QUICK, {"folds": 3, "fold": 1})
    assert folds(run.fit(recipe, data, tmp_path / "fold", folds_of=tmp_path / "run")) == before


@pytest.mark.parametrize("key", ["teacher", "start_from"])
def test_a_parent_is_known_by_its_weights_not_its_path(learned, data, tmp_path, steps, key):
    def fit_from(parent):
        settings = [SMALL] if key == "teacher" else []
        name = "distil" if key == "teacher" else "adapt"
        run.fit(
            load_recipe(name, *settings, {key: str(parent), "epochs": 1}), data, tmp_path / "run"
        )

    fit_from(learned)
    steps.clear()
    fit_from(copy := shutil.copytree(learned / "model", tmp_path / "parent"))
    assert not steps
    spec, weights = open_model(copy).spec, (copy / WEIGHTS_FILE).read_bytes()
    (copy / WEIGHTS_FILE).write_bytes(weights[:-4] + bytes(4))
    seal(copy, spec)
    with pytest.raises(UsageError, match="another parent or teacher"):
        fit_from(copy)


def test_other_pretrained_weights_are_trained_from_afresh(data, tmp_path, steps):
    weights = fit(data, tmp_path / "first").task.network.encoder.backbone.state_dict()
    file = tmp_path / "backbone.safetensors"
    options = SMALL["backbone_options"] | {"checkpoint_path": str(file)}
    for scale, trains in ((1, True), (1, False), (2, True)):
        save_file({name: scale * tensor for name, tensor in weights.items()}, file)
        steps.clear()
        fit(data, tmp_path / "run", backbone_options=options)
        assert bool(steps) == trains


def test_downloaded_weights_are_known_by_content(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    recipe, identities = load_recipe("xvitcos"), []
    repository = tmp_path / f"models--timm--{recipe.architecture.backbone}"
    (repository / "refs").mkdir(parents=True)
    for revision, weights in (("a", "one"), ("b", "one"), ("c", "two")):
        (repository / "refs/main").write_text(revision)
        (repository / "snapshots" / revision).mkdir(parents=True)
        (repository / "snapshots" / revision / "model.safetensors").write_text(weights)
        identities.append(pretrained_identity(recipe))
    assert identities[0] == identities[1] != identities[2]


def test_a_grid_hashes_each_file_once_and_keeps_no_row_of_other_data(
    data, tmp_path, steps, monkeypatch
):
    hashed, read = Counter[Path](), fingerprint._hash
    monkeypatch.setattr(fingerprint, "_hash", lambda path: hashed.update([path]) or read(path))
    (grid := tmp_path / "grid.toml").write_text('recipe = "xvitcos"\nrows = [{ name = "a" }]')
    table = run_grid(grid, data, tmp_path / "grid", QUICK | {"folds": 3})
    assert (table["studies"][0], len(hashed), set(hashed.values())) == (32, 17, {1})
    first = len(steps)
    picture(data.parent / "3.bmp", phantoms.xray((72, 64), seed=99))
    run_grid(grid, data, tmp_path / "grid", QUICK | {"folds": 3})
    assert len(steps) == 2 * first


def test_the_float16_scaler_resumes(data, tmp_path, monkeypatch):
    def scales(name, stop=None):
        scaler, seen = torch.amp.GradScaler("cpu", growth_interval=1), []
        fabric = Fabric(accelerator="cpu", plugins=MixedPrecision("16-mixed", "cpu", scaler))

        def step(stage, *given):
            if stage.state.step == stop:
                raise KeyboardInterrupt
            if not stage.state.step:
                scaler.load_state_dict(scaler.state_dict() | {"scale": 4.0, "growth_interval": 1})
            seen.append(scaler.get_scale())
            return take(stage, *given)

        monkeypatch.setattr(run, "launch", lambda _: fabric)
        monkeypatch.setattr(StageRun, "_step", step)
        fit(data, tmp_path / name, epochs=3, checkpoint_seconds=0)
        return seen

    take = StageRun._step
    with pytest.raises(KeyboardInterrupt):
        scales("stopped", stop=2)
    assert scales("stopped")[:2] == scales("whole")[2:4] == [16, 32]
