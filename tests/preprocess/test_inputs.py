import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lunglens.errors import ReadError
from lunglens.preprocess import Preprocessing, body_box, prepare, to_grey
from lunglens.study import Box
from tests import phantoms

SLICE = phantoms.lung_window(phantoms.ct(1, 128)[0])
BODY = Preprocessing(size=32, crop="body")


def test_hu_go_through_the_models_window():
    hu = np.array([[-3000, -1350, -600, 150, 3000]], np.float32)
    assert to_grey(hu, "hu", Preprocessing()).tolist() == [[0, 0, 128, 255, 255]]


def test_eight_bit_values_come_back_exactly():
    levels = np.arange(256, dtype=np.uint8)[None]
    assert (to_grey(levels.astype(np.float32) / 255, "display", Preprocessing()) == levels).all()


@given(st.integers(0, 60), st.integers(0, 60))
def test_the_body_box_follows_the_body_and_leaves_out_the_couch(down, across):
    field = np.full((220, 200), SLICE[0, 0])
    field[down : down + 128, across : across + 128] = SLICE
    field[205:209, 20:180] = 255
    expected = np.add((5, 19, 123, 109), (across, down) * 2)
    assert np.abs(np.subtract(body_box(field), expected)).max() <= 4


def test_a_slice_without_a_body_is_not_cropped():
    assert prepare(np.zeros((50, 40), np.uint8), BODY).region == (0, 0, 1, 1)


def test_a_given_box_wins_and_says_where_the_map_lies():
    prepared = prepare(SLICE, BODY, Box(32, 64, 64, 96))
    assert (prepared.pixels == SLICE[64:96, 32:64]).all()
    assert prepared.region == (0.25, 0.5, 0.5, 0.75)


def test_a_box_outside_the_image_is_an_error():
    with pytest.raises(ReadError, match="does not lie in the 128 x 128 image"):
        prepare(SLICE, BODY, Box(0, 0, 512, 512))
