from io import BytesIO

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from lunglens.reports.colours import COLOUR_MAPS, DEFAULT_OPACITY
from lunglens.reports.overlay import SCALE_HEIGHT, heatmap_png, overlay
from lunglens.result import View
from tests.reports.made import broken, jpeg, scan, spot, xray

RESULT = xray("a")


def test_the_map_lies_on_its_region_of_the_original():
    view = View(jpeg=jpeg(100, 1024, 800), maps={"covid": spot(1, 6)}, region=(0.5, 0, 1, 0.5))
    picture = np.asarray(overlay(RESULT, view))
    assert picture.shape == (400, 512, 3)
    rows, columns = np.nonzero((picture[:-SCALE_HEIGHT] != 100).any(axis=2))
    assert columns.mean() == pytest.approx(256 + 0.2 * 256, abs=2)
    assert rows.mean() == pytest.approx(0.7 * 200, abs=2)


@pytest.mark.parametrize("name", COLOUR_MAPS)
def test_colours_and_scale_are_those_of_the_named_map(name):
    picture = np.asarray(
        overlay(RESULT, View(jpeg=jpeg(0), maps={"covid": spot(4, 4)}), None, name)
    )
    peak = np.array(colormaps[name](1.0)[:3]) * 255
    assert picture[200, 150] == pytest.approx(peak * DEFAULT_OPACITY, abs=2)
    assert np.abs(picture[-SCALE_HEIGHT:] - peak).max(axis=2).min() < 15


@pytest.mark.parametrize("size", [(1, 1), (2000, 3), (3, 2000)])
def test_odd_shapes(size):
    picture = overlay(RESULT, View(jpeg=jpeg(0, *size), maps={"肺炎": spot(4, 4)}))
    assert max(picture.size) == min(max(size), 512)


def test_the_scale_names_no_cause_that_the_model_cannot_separate():
    def scale(result, label):
        return overlay(result, View(jpeg=jpeg(), maps={label: spot(4, 4)})).tobytes()

    separable = xray("a", separable=True)
    assert scale(RESULT, "covid") == scale(RESULT, "pneumonia")
    assert scale(separable, "covid") != scale(separable, "pneumonia")


def test_a_scan_shows_its_highest_scoring_mapped_slice():
    assert Image.open(BytesIO(heatmap_png(scan("a")))).getpixel((63, 0)) == (150, 150, 150)
    assert heatmap_png(broken("a")) is None
