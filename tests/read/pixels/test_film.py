"""What surrounds an X-ray changes neither what a network sees nor where its map lies."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset

import lunglens
from lunglens.datasets import Example
from lunglens.geometry.placement import Placement
from lunglens.preprocess import Preprocessing, prepare, read_picture
from lunglens.read import open_study, study_from_array, study_from_dataset
from lunglens.read.dicom.pixels.shutter import SHUTTER_IGNORED
from lunglens.read.pixels.film import find_film
from lunglens.reports.previews import preview_png
from lunglens.screening import Screener
from lunglens.study import Box
from lunglens.training.data.cache import prepared_images
from tests import frames, phantoms, wrong_kinds

SETTINGS = Preprocessing(size=64)
SIDE = 240
# Its air is grey, so that every edge shows on black too.
FILM = (60 + 0.7 * phantoms.xray((SIDE, SIDE), lesion=phantoms.LESION)).astype(np.uint8)


def prepared(image):
    if isinstance(image, np.ndarray):
        grey = image if image.ndim == 2 else np.asarray(Image.fromarray(image).convert("L"))
        image = phantoms.xray_dataset(grey)
    if isinstance(image, Dataset):
        image = study_from_dataset(image)
    grey, _, crop = read_picture(image, SETTINGS)
    return prepare(grey, SETTINGS, crop)


def difference(image, film=FILM):
    return np.abs(prepared(image).pixels.astype(int) - prepared(film).pixels).mean()


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.fixture(scope="module")
def chest():
    """A real radiograph, without its own collimation."""
    whole = Image.fromarray(wrong_kinds.picture("RG1_UNCR.dcm")).resize((340, 360))
    return np.asarray(whole)[20:-30, 15:-15]


@pytest.fixture(scope="module")
def screener():
    with Screener(workers=1, heatmaps="all") as screener:
        yield screener


@pytest.mark.parametrize("ground", ["black", "white", "grey", "noisy", "static"])
@pytest.mark.parametrize("shares", [(0.5,) * 4, (0.1, 0.6, 0.3, 0), (0, 0, 0.7, 0), (1.2, 0) * 2])
def test_a_border_leaves_the_very_same_pixels(ground, shares):
    assert difference(frames.bordered(FILM, rng(1), ground, shares)) == 0


@pytest.mark.parametrize(
    "frame", ["gradient", "grainy", "vast", "skewed", "nested", "jpeg", "screenshot"]
)
@pytest.mark.parametrize("seed", range(3))
def test_the_film_is_found_in_other_surroundings(chest, frame, seed):
    found, bare = prepared(frames.FRAMES[frame](chest, rng(seed))), prepared(chest)
    assert np.corrcoef(found.pixels.ravel(), bare.pixels.ravel())[0, 1] > 0.9


def test_a_film_whose_air_merges_with_the_border_is_found_by_its_lower_edge():
    film = find_film(np.pad(phantoms.xray((SIDE, SIDE)), SIDE))
    assert film.region == pytest.approx((1 / 3, 1 / 3, 2 / 3, 2 / 3), abs=0.025)


@pytest.mark.parametrize("grey", [0, 255])
@pytest.mark.parametrize("margins", [((0, 1100), (1500, 0)), ((1900, 0), (900, 1000))])
def test_a_small_film_at_the_side_of_a_large_canvas_is_found(grey, margins):
    assert difference(np.pad(FILM, margins, constant_values=grey)) == 0


@pytest.mark.parametrize("around", ["light box", "photograph", "repeated edge"])
def test_the_film_is_found_in_surroundings_that_pass_for_anatomy(chest, around):
    if around == "repeated edge":
        picture, place = np.pad(chest, ((150, 240), (160, 230)), "edge"), 0.03
    else:
        ground = np.asarray(Image.fromarray(wrong_kinds.picture("camera.png")).resize((700, 700)))
        if around == "light box":
            ground = 160 - 240 * ((np.indices((700, 700)) / 700 - 0.5) ** 2).sum(axis=0)
        picture, place = ground.astype(np.uint8), 0.01
        picture[150:460, 160:470] = chest
    assert find_film(picture).region == pytest.approx(np.r_[160, 150, 470, 460] / 700, abs=place)


@pytest.mark.parametrize("grey", [0, 128, 255])
@pytest.mark.parametrize("shape", ["circle", "octagon"])
def test_a_round_field_is_level_and_has_black_corners_on_any_ground(grey, shape):
    y, x = np.abs(np.indices(FILM.shape) - SIDE / 2 + 0.5) / SIDE
    inside = np.hypot(x, y) < 0.5 if shape == "circle" else x + y < 0.75
    field = np.pad(np.where(inside, FILM, grey).astype(np.uint8), 70, constant_values=grey)
    found = prepared(field)
    assert found.skewed is None
    assert not found.pixels[[0, -1]][:, [0, -1]].any()
    assert found.region == pytest.approx(np.r_[70, 70, 310, 310] / 380, abs=0.03)


def test_every_format_and_the_preview_crop_alike(tmp_path):
    framed = frames.bordered(FILM, rng(), "white")
    picture = open_study(phantoms.write_picture(tmp_path / "a.png", framed), kind="xray")
    negative = phantoms.xray_dataset(255 - framed, PhotometricInterpretation="MONOCHROME1")
    assert max(map(difference, (picture, negative))) < 0.01
    preview = Image.open(io.BytesIO(preview_png((picture, SETTINGS))))
    np.testing.assert_array_equal(preview, prepared(FILM).pixels)


@pytest.mark.parametrize("grey", [0, 65535])
def test_the_surroundings_set_neither_the_range_nor_the_window(grey):
    deep = 20_000 + 4 * FILM.astype(np.uint16)
    framed = np.pad(deep, SIDE, constant_values=grey)
    assert difference(framed) < 0.01
    # The first window holds only the border, which is most of the picture.
    windows = {"WindowCenter": [grey, 20_550], "WindowWidth": [1000, 400]}
    bare, with_frame = (phantoms.xray_dataset(each, **windows) for each in (deep, framed))
    assert difference(with_frame, bare) == 0
    assert difference(bare) > 5


def test_an_array_and_training_see_the_film_and_its_lesions_in_place(tmp_path):
    framed = np.pad(FILM, ((100, 20), (200, 50)))
    assert difference(study_from_array(framed, kind="xray")) == 0
    file = phantoms.write_picture(tmp_path / "a.png", framed)
    boxes = {file: [Box(200, 100, 320, 340)]}
    ((image, lesions),) = prepared_images(tmp_path, [Example(path=file)], "xray", SETTINGS, boxes)
    np.testing.assert_array_equal(image, prepared(FILM).pixels)
    assert (lesions > 127).mean(axis=0).tolist() == [1] * 32 + [0] * 32


def test_a_small_film_in_a_large_jpeg_is_not_decoded_small(tmp_path):
    film = np.asarray(Image.fromarray(FILM).resize((720, 720)))
    file = phantoms.write_picture(tmp_path / "a.jpg", np.pad(film, 1100))
    grey, _, crop = read_picture(open_study(file, kind="xray"), SETTINGS)
    assert crop.size_in(grey.shape) == pytest.approx((720, 720), abs=3)


@pytest.mark.parametrize("change", ["none", "dark", "margin", "burnt-out", "wire", "blank", "tiny"])
def test_a_film_without_a_frame_is_left_whole(change):
    film = phantoms.xray((SIDE, SIDE)).astype(int)
    if change == "dark":
        film -= 100
    elif change == "margin":
        film[-20:] = film[:, :10] = 0
    elif change == "burnt-out":
        film[40:, SIDE // 2 : -10] += 150
        film *= 2
    elif change == "wire":
        film[:, 200:202] = film[190:192] = 255
    elif change == "blank":
        film[:] = 9
    elif change == "tiny":
        film = film[::80, ::3]
    assert find_film(film.clip(0, 255).astype(np.uint8)) is None


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 200), st.integers(0, 99))
def test_any_scrap_in_any_frame_gives_a_crop_within_the_picture(height, width, start, seed):
    scrap = FILM[start : start + height, start // 2 : start // 2 + width]
    picture = frames.bordered(scrap, rng(seed), degrees=seed % 3 * 10)
    left, top, right, bottom = prepared(picture).region
    assert 0 <= left < right <= 1
    assert 0 <= top < bottom <= 1


def test_of_two_films_side_by_side_neither_is_picked():
    assert find_film(np.hstack([np.pad(FILM, 50), np.pad(FILM[:, ::-1], 50)])) is None


@pytest.mark.parametrize("degrees", [0, 9, -17])
def test_a_mask_is_drawn_back_where_it_came_from(degrees):
    mask = np.zeros_like(FILM)
    mask[60:120, 30:90] = 255
    framed, expected = (
        frames.bordered(each, rng(), "black", (0.6, 0.1, 0.2, 0.4), degrees)
        for each in (FILM, mask)
    )
    back = prepared(framed).placement.drawn_back(mask[::3, ::3].copy(), framed.shape)
    assert set(np.unique(back)) == {0, 255}
    assert (back != expected).sum() < 0.2 * (expected > 0).sum()


@pytest.mark.parametrize(("degrees", "turns"), [(0, 0), (12, 0), (0, 1), (-8, 2)])
def test_a_framed_xray_is_known_as_one_and_its_map_lies_on_it(
    screener, chest, tmp_path, degrees, turns
):
    def framed(film, ground):
        return np.rot90(frames.bordered(film, rng(), ground, (0.9, 0.1, 0.2, 0.4), degrees), turns)

    def heat(result, shape):
        (view,) = result.evidence.views
        return Placement.of_region(view.region).drawn_back(view.maps["pneumonia"], shape)

    picture = framed(chest, "noisy")
    file = phantoms.write_picture(tmp_path / "a.png", picture)
    bare, found = screener.screen([study_from_array(chest), open_study(file)])
    assert found.probabilities == pytest.approx(bare.probabilities, abs=0.1)
    expected = framed((255 * heat(bare, chest.shape)).astype(np.uint8), "black")
    assert np.corrcoef(heat(found, picture.shape).ravel(), expected.ravel())[0, 1] > 0.85


def test_finding_a_film_needs_no_scipy():
    code = (
        "import sys, numpy; from tests import phantoms;"
        "from lunglens.read.pixels.film import find_film;"
        "assert find_film(numpy.pad(phantoms.xray(), 90)); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def rectangle(left, top, right, bottom):
    names = ("LeftVertical", "UpperHorizontal", "RightVertical", "LowerHorizontal")
    edges = zip(names, (left, top, right, bottom), strict=True)
    return {"ShutterShape": "RECTANGULAR", **{f"Shutter{name}Edge": at for name, at in edges}}


# More anatomy all round, so that only the shutter can say which part is meant.
CROWDED = np.pad(FILM, ((70, 30), (110, 50)), "wrap")
EDGES = rectangle(111, 71, 110 + SIDE, 70 + SIDE)
CORNERS = [71, 111, 71, 110 + SIDE, 70 + SIDE, 110 + SIDE, 70 + SIDE, 111]
CIRCLE = {"CenterOfCircularShutter": [190, 230], "RadiusOfCircularShutter": 140}


@pytest.mark.parametrize(
    "shutter",
    [
        EDGES,
        rectangle(110 + SIDE, 70 + SIDE, 111, 71),
        {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": CORNERS},
    ],
)
def test_a_shutter_is_obeyed_to_the_pixel(shutter):
    pixels = CROWDED // 4
    pixels[70:-30, 110:-50] = FILM
    assert difference(phantoms.xray_dataset(pixels, **shutter)) == 0


def test_several_shutters_leave_what_all_of_them_show():
    rows, columns = np.indices(CROWDED.shape) + 1
    inside = np.hypot(rows - 190, columns - 230) <= 140
    shutters = EDGES | CIRCLE | {"ShutterShape": ["RECTANGULAR", "CIRCULAR"]}
    pixels = np.full_like(CROWDED, 255)
    pixels[70:-30, 110:-50] = FILM
    dataset = phantoms.xray_dataset(np.where(inside, pixels, 255).astype(np.uint8), **shutters)
    assert difference(dataset, np.where(inside[70:-30, 110:-50], FILM, FILM.min())) < 2


@pytest.mark.parametrize(
    "shutter",
    [
        rectangle(0, 0, 0, 0),
        rectangle(1, 1, 4, 4),
        rectangle(900, 900, 2**31 - 1, 2000),
        rectangle(1, 1, SIDE // 2, SIDE),
        rectangle(1, 1, SIDE, SIDE // 2),
        rectangle(70, 40, 2400, 2800),
        {"ShutterShape": "RECTANGULAR"},
        {"ShutterShape": "CIRCULAR", **CIRCLE},
        {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [1, 1, 200]},
        {"ShutterShape": "BITMAP"},
    ],
)
def test_a_shutter_that_makes_no_sense_hides_nothing(shutter):
    assert difference(phantoms.xray_dataset(FILM, **shutter)) == 0


def test_shutters_that_leave_nothing_open_hide_nothing():
    shutters = rectangle(1, 1, 9, 9) | CIRCLE | {"ShutterShape": ["RECTANGULAR", "CIRCULAR"]}
    for film in (FILM, np.zeros_like(FILM)):
        assert difference(phantoms.xray_dataset(film, **shutters), film) == 0


@pytest.mark.parametrize("around", ["reflect", "edge", "second film"])
def test_a_shutter_that_hides_clutter_with_no_edge_is_obeyed(chest, around):
    height, width = chest.shape
    if around == "second film":
        pixels, top, left = np.hstack([chest[:, ::-1], chest]), 0, width
    else:
        pixels, top, left = np.pad(chest, 150, around), 150, 150
    shutter = rectangle(left + 1, top + 1, left + width, top + height)
    assert difference(phantoms.xray_dataset(pixels, **shutter), chest) == 0


def test_a_shutter_over_the_lung_bases_is_ignored_with_a_note(screener, chest):
    shutters = {}, rectangle(1, 1, chest.shape[1], len(chest) // 2)
    studies = [study_from_dataset(phantoms.xray_dataset(chest, **each)) for each in shutters]
    bare, cut = screener.screen(studies)
    assert cut.probabilities == pytest.approx(bare.probabilities, abs=1e-6)
    assert (bare.notes, cut.notes) == ([], [SHUTTER_IGNORED])


def test_real_films_keep_their_answers_in_any_frame(shared):
    table = pd.read_csv(shared / "data/xray/rsna-grey.csv").query("split == 'val'")
    films = [np.asarray(Image.open(shared / "data/xray" / p).convert("L")) for p in table.path]
    assert np.mean([find_film(film) is not None for film in films]) < 0.04
    ill = [film for film, label in zip(films, table.label, strict=True) if label == "pneumonia"]
    framed = [frame(ill[n], rng(n)) for n, frame in enumerate(2 * [*frames.FRAMES.values()])]
    before, after = (
        np.array([result.triage for result in lunglens.screen(images, heatmaps="none")])
        for images in (ill[: len(framed)], framed)
    )
    assert (after == "clear").sum() <= (before == "clear").sum() + 1
    assert (after != before).sum() <= 3
