import numpy as np
import pytest

from lunglens.errors import UsageError
from lunglens.training.data.synthetic_opacities import paint_opacities
from lunglens.training.recipes.loading import load_recipe
from lunglens.training.run import fit
from tests import phantoms
from tests.training.planted import SMALL

CLEAR = phantoms.lung_window(phantoms.ct(1, 128))[0]


@pytest.mark.parametrize("seed", range(20))
def test_an_opacity_only_brightens_and_is_marked_where_it_lies_in_lung(seed):
    layers = np.stack([CLEAR, np.zeros_like(CLEAR)])
    shows = paint_opacities(layers, np.random.default_rng(seed))
    added, lesion = layers[0].astype(int) - CLEAR, layers[1] > 0
    assert shows == lesion.any() == added.any()
    assert added.min() == 0
    assert (added[lesion] > 0).all()
    assert not lesion[:, :3].any()  # the air around the body
    assert (CLEAR[lesion] < 225).all()


def test_a_slice_without_lung_is_left_alone():
    belly = np.where(CLEAR > 0, np.maximum(CLEAR, 235), 0).astype(np.uint8)[None]
    assert not paint_opacities(belly, np.random.default_rng(0))


@pytest.fixture
def slices(tmp_path):
    rows = ["path,label"]
    for number, label in enumerate(["normal", "non-covid", "covid"] * 8):
        image = phantoms.lung_window(phantoms.ct(1, 96, seed=number))[0]
        rows.append(f"{phantoms.write_picture(tmp_path / f'{number}.png', image).name},{label}")
    (tmp_path / "data.csv").write_text("\n".join(rows))
    return tmp_path / "data.csv"


def task_of(slices, **settings):
    base = {"kind": "ct-slice", "labels": ["normal", "pneumonia", "covid"], "epochs": 0.1}
    recipe = load_recipe("xvitcos", SMALL, base, {"size": 96, "keep": "last"} | settings)
    return fit(recipe, slices, slices.parent / "run").task


def test_painted_slices_become_ill_but_only_in_training(slices):
    task = task_of(slices, opacities=1, lesion_weight=1, data=[{"mostly": "Normal"}])
    plain = task.batch(range(24), None)
    painted = task.batch(range(24), np.random.default_rng(0))
    changed = (painted["layers"] != plain["layers"]).flatten(1).any(dim=1).numpy()
    assert changed.sum() > 10
    assert not changed[2::3].any()
    assert painted["truth"][changed].tolist() == [[False, True, True]] * changed.sum()
    assert painted["truth"][~changed].equal(plain["truth"][~changed])
    assert plain["unlikely"][:3].int().tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert plain["lesions_known"][:3].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"opacities": 1, "labels": ["non-covid", "covid"]}, "has the label normal"),
        ({"data": [{"mostly": "nromal"}]}, "the labels are normal"),
    ],
)
def test_settings_that_fit_no_label_say_so(slices, settings, message):
    with pytest.raises(UsageError, match=message):
        task_of(slices, **settings)
