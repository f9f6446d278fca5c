"""A network whose answer is known, as it counts bright lung in one spot, and chests for it."""

import numpy as np
import pytest
import torch

from lunglens.decide.calibration import Calibration, Group
from lunglens.decide.scan_rules import ScanRule
from lunglens.models.folder import open_model, seal
from lunglens.models.members import copied_in
from lunglens.models.spec import ModelSpec
from lunglens.networks import export, onnx_graphs
from lunglens.preprocess import Preprocessing
from lunglens.read import study_from_array
from lunglens.screening import Screener
from tests import phantoms

LABELS = ["non-covid", "covid"]
PAPER = ScanRule(slices="central", pooling="wilcoxon")
DECIDING = Calibration(groups=[Group(labels=[label], threshold=0.25) for label in LABELS])
SPOT = np.s_[..., 26:32, 17:23]  # in the right lung
SCORE_OF_HU = 2 / 600  # healthy lung scores about -1, and -240 HU scores +1


class Spot(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.sides = torch.nn.Parameter(torch.tensor([[-0.5, 0.5]]))

    def forward(self, pixels):
        hu = pixels[SPOT].float().flatten(1).mean(dim=1, keepdim=True) * (1500 / 255) - 1350
        score = torch.where(hu.abs() < 100, -1.0, (hu + 540) * SCORE_OF_HU)  # soft tissue is clear
        return score * self.sides * 1.0, hu


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Return a function that makes a model folder of this network."""
    network = Spot()
    traced = onnx_graphs.trace(network, {"pixels": export.blank_images(64)}, ["logits", "features"])

    def make(members=(), **fields):
        folder = tmp_path_factory.mktemp("model")
        if members:
            fields["members"] = copied_in(folder, [open_model(each) for each in members])
        else:
            onnx_graphs.save_weights(network, folder, "float32")
            onnx_graphs.save_graph(traced, folder, "scores")
        usual = {"name": "spot", "method": "adleast", "kind": "ct-scan", "labels": LABELS}
        return seal(folder, ModelSpec(preprocessing=Preprocessing(size=64), **usual | fields)).path

    return make


def chest(slices=40, ill=slice(0), hu=-240):
    """Return a chest whose lungs begin and end within it."""
    volume = phantoms.ct(slices)
    z, y, x = np.ogrid[-1 : 1 : slices * 1j, 0:1:64j, 0:1:64j]
    across = np.minimum(abs(x - 0.31), abs(x - 0.69))
    beyond = ((y - 0.5) / 0.3) ** 2 + (across / 0.2) ** 2 >= 1 - z**2
    volume[beyond & (np.hypot((y - 0.5) / 0.33, (x - 0.5) / 0.44) < 1) & (volume < 0)] = 40
    volume[ill][SPOT] = hu + np.arange(len(volume[ill]))[:, None, None] % 7 * 6
    return volume


def with_belly(volume, slices):
    belly = volume[0].copy()
    belly[14:50, 7:57] = np.where(belly[14:50, 7:57] < -950, -1000, 40)
    return np.concatenate([volume, np.repeat(belly[None], slices, axis=0)])


def screen(model, *volumes, **options):
    with Screener(model, workers=1, **options) as screener:
        studies = [study_from_array(each, kind="ct-scan", units="hu") for each in volumes]
        return list(screener.screen(studies))
