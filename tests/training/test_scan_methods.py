import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import lunglens
from lunglens.datasets import Example, write_manifest
from lunglens.decide.slices import ccat_windows
from lunglens.errors import DataError, UsageError
from lunglens.models.folder import open_model
from lunglens.networks.adleast import distribution_loss
from lunglens.networks.ccat import Ccat
from lunglens.training import run
from lunglens.training.grid import run_grid
from lunglens.training.recipe_files import load_recipe
from tests import phantoms

PLACES = [(0.38, 0.3), (0.62, 0.3), (0.62, 0.72), (0.4, 0.74)]
SLICES = 14
SMALL = {
    "backbone": "test_resnet",
    "backbone_options": {"output_stride": 8},
    "pretrained": False,
    "size": 48,
    "accelerator": "cpu",
    "precision": "32-true",
    "augmentation": {},
    "epochs": 15,
    "batch_size": 8,
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "keep": "last",
    "validate_every_epochs": 100,
    "int8": False,
}
ADLEAST = SMALL | {"slices_per_scan": 2}
CCAT = SMALL | {"window": 4, "width": 32, "heads": 2, "head_widths": [64]}
CCAT |= {"epochs": 30, "crop_share": 40 / 48, "learning_rate": 2e-3, "warmup_epochs": 2}


def lesion_of(number):
    return PLACES[number // 2 % len(PLACES)] if number % 2 else None


def scan(number):
    volume = phantoms.ct(SLICES, 48, seed=number)
    if place := lesion_of(number):  # streaked, so that a network learns it from scratch in seconds
        row, column = (round(48 * share) for share in place)
        volume[3:11, row - 4 : row + 5 : 2, column - 4 : column + 5] = 100
    return volume


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Manifests of 42 scans, every other one with a lesion, and of their slices."""
    folder, whole, slices = tmp_path_factory.mktemp("scans"), [], []
    for number in range(42):
        path = phantoms.write_slice_pictures(folder / str(number), scan(number))
        known = {"patient": f"p{number}", "fold": number // 2 % 3}
        known["source"] = "here" if number < 34 else "there"
        label = "covid" if number % 2 else "normal"
        whole.append(Example(path=path, label=label, **known))
        slices += [Example(path=path / "7.png", label=label, **known)]
        slices += [Example(path=path / "1.png", label="normal", **known)]
    write_manifest(whole, folder / "scans.csv")
    write_manifest(slices, folder / "slices.csv")
    for_training = [Example(path=e.path, label=e.label, split="train") for e in whole[:32]]
    for_checks = [Example(path=e.path, label=e.label, split="val") for e in whole[32:]]
    write_manifest(for_training + for_checks, folder / "split.csv")
    return folder


@pytest.fixture(scope="module")
def runs(scans, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    for name, settings in {"adleast": ADLEAST, "ccat": CCAT, "ccat-gmlp": CCAT}.items():
        run.train(load_recipe(name, settings), scans / "split.csv", out / name)
    return out


def screen(model, numbers=range(100, 108)):
    return lunglens.screen([scan(n) for n in numbers], model=model, kind="ct-scan", units="hu")


@pytest.mark.parametrize("method", ["adleast", "ccat", "ccat-gmlp"])
def test_it_learns_a_planted_lesion_and_its_map_finds_it(runs, method):
    results, found = screen(runs / method, range(100, 116)), 0
    assert [result.most_likely for result in results] == ["non-covid", "covid"] * 8
    for number, result in list(enumerate(results, 100))[1::2]:
        scores = {each.index: each.score for each in result.slices}
        view = max(result.evidence.views, key=lambda each: scores[each.slice_index])
        assert 3 <= view.slice_index <= 10
        grid, (left, top, right, bottom) = view.maps["covid"], view.region
        peak = (np.array(np.unravel_index(grid.argmax(), grid.shape)) + 0.5) / grid.shape
        place = (top, left) + peak * (bottom - top, right - left)
        found += np.abs(place - lesion_of(number)).max() < 0.22  # a cell and a third
    assert found >= 6


def test_ccat_with_shared_slices_equals_its_windows_one_by_one(runs):
    model = open_model(runs / "ccat-gmlp")
    network = Ccat(model.spec.architecture, model.spec.ccat, 48, 2).eval()
    network.load_state_dict(load_file(model.path / "weights.safetensors"))
    windows = torch.tensor(phantoms.lung_window(scan(101))[ccat_windows(SLICES, 4)])
    expected = np.mean([network(each[None]).detach().numpy()[0] for each in windows], axis=0)
    (result,) = screen(model.path, [101])
    np.testing.assert_allclose(result.evidence.logits, expected, atol=1e-3)
    assert sum(each.importance for each in result.slices) == pytest.approx(1)


def test_an_ensemble_stands_alone(runs, scans, tmp_path):
    copies = shutil.copytree(runs, tmp_path / "members")
    members = [str(copies / name) for name in ("adleast", "ccat", "ccat-gmlp")]
    run.train(load_recipe("ensemble", {"members": members}), scans / "split.csv", tmp_path / "out")
    shutil.rmtree(copies)
    healthy, ill = screen(tmp_path / "out", [100, 101])
    assert (healthy.label, ill.label) == ("non-covid", "covid")
    assert [vote.model for vote in ill.votes] == ["adleast", "ccat", "ccat-gmlp"]
    assert str(tmp_path) not in (tmp_path / "out/model/model.json").read_text()


def test_a_trained_model_is_not_overwritten_by_one_made_of_others(runs, scans):
    recipe = load_recipe("ensemble", {"members": [str(runs / "ccat")] * 3})
    with pytest.raises(UsageError, match="already holds"):
        run.train(recipe, scans / "split.csv", runs / "adleast")


def test_a_slice_model_is_pooled_and_judged_by_the_siblings_that_held_each_fold_out(
    scans, tmp_path
):
    settings = {"kind": "ct-slice", "labels": [], "maps": [], "patch_drop": 0}
    siblings = {"folds": 3, "leave_out": ["there"]}
    recipe = load_recipe("xvitcos", SMALL, settings, siblings)
    run.train(recipe, scans / "slices.csv", tmp_path / "slices")
    recipe = load_recipe("scan-from-slices", {"members": [str(tmp_path / "slices")]}, siblings)
    model = run.train(recipe, scans / "scans.csv", tmp_path / "scans")
    assert [result.label for result in screen(model.path)] == ["normal", "covid"] * 4
    scores = {
        each.data.split(", ")[-1]: each.value
        for each in model.spec.card.results
        if each.name == "Macro F1, covid against the rest"
    }
    assert min(scores["central 40%"], scores["8 slices of each scan"]) > 0.9
    assert scores["scan length alone"] < 0.5
    left_out = {e.name: e for e in model.spec.card.results if e.data.startswith("there, by a")}
    assert (left_out["Accuracy"].count, left_out["Accuracy"].value) == (8, 1)

    folds = tmp_path / "slices/folds"
    shutil.copytree(folds / "1/model", folds / "0/model", dirs_exist_ok=True)
    with pytest.raises(DataError, match="learned from the scans that it should hold out"):
        run.train(recipe, scans / "scans.csv", tmp_path / "scans")


def test_the_ablation_trains_four_times_and_scores_each_once(scans, tmp_path, monkeypatch):
    scored, predict = [], run.predict
    monkeypatch.setattr(run, "predict", lambda *given: (scored.append(1), predict(*given))[1])
    settings = ADLEAST | {"epochs": 0.1, "folds": 3, "fold": 0}
    table = run_grid("adleast-ablation", scans / "scans.csv", tmp_path, settings)
    assert len(table) == 12
    assert len(list(tmp_path.glob("checkpoints/*"))) == len(scored) == 4
    table = run_grid("adleast-alpha", scans / "scans.csv", tmp_path, settings)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 4
    assert table["Uncertain"][0].startswith("1.000")  # seven slices cannot reach 0.0001


def test_the_distribution_loss_weighs_both_sides_alike():
    positive = torch.arange(100_000) < 10_000
    on_target = torch.where(positive, 1.0, -1.0)
    assert distribution_loss(on_target, positive, 0.2**0.5) == pytest.approx(0.4, abs=0.02)
    assert distribution_loss(on_target + positive, positive, 0) == 1


def test_the_released_ccat_has_its_135_million_parameters():
    recipe = load_recipe("ccat-gmlp")
    with torch.device("meta"):
        network = Ccat(recipe.architecture, recipe.ccat, 256, 2)
    assert sum(each.numel() for each in network.parameters()) == pytest.approx(135e6, rel=0.01)
