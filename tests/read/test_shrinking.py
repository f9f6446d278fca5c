import io

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

import lunglens
from lunglens.datasets import Example
from lunglens.preprocess import Preprocessing
from lunglens.read import dicom_pixels, open_study, study_from_array, study_from_dataset
from lunglens.read.shrinking import shrink_factor, shrunk
from lunglens.study import Box
from lunglens.training.cache import prepared_images
from tests import phantoms

SHAPE = (403, 366)
CHEST = phantoms.xray(SHAPE)


def difference(study, least_side):
    """Return how far a shrunk image is from the whole one, both taken to one small size."""
    pixels, full_shape = study.shrunk(least_side)
    assert full_shape == study.image().shape
    assert least_side <= min(pixels.shape) < 2 * least_side
    small = (np.asarray(Image.fromarray(p).resize((40, 40))) for p in (pixels, study.image()))
    return np.abs(np.subtract(*small)).mean()


def encoded_as(syntax, pixels, form, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form, **options)
    dataset = phantoms.xray_dataset(pixels)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([file.getvalue()])
    dataset["PixelData"].is_undefined_length = True
    return study_from_dataset(dataset)


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(1, 2048))
def test_the_factor_is_the_largest_that_leaves_enough(height, width, least):
    factor = shrink_factor((height, width), least)
    assert factor == 1 or min(height, width) // factor >= least
    assert min(height, width) // (2 * factor) < least


def test_shrinking_averages_squares_without_overflow():
    array = np.random.default_rng(0).integers(60_000, 65_536, (9, 14), np.uint16)
    expected = array[:8, :12].reshape(2, 4, 3, 4).mean(axis=(1, 3))
    np.testing.assert_allclose(shrunk(array, 4), expected)


def test_a_file_a_picture_and_an_array_shrink_alike(tmp_path):
    studies = [
        study_from_dataset(phantoms.xray_dataset(CHEST)),
        open_study(phantoms.write_picture(tmp_path / "a.png", CHEST), kind="xray"),
        study_from_array(CHEST, kind="xray"),
    ]
    for study in studies:
        assert difference(study, 90) < 0.01
        np.testing.assert_array_equal(study.shrunk(90).pixels, studies[0].shrunk(90).pixels)


@pytest.mark.parametrize("least_side", [180, 90, 40, 20])
@pytest.mark.parametrize(
    ("syntax", "form", "pixels"),
    [
        (uid.JPEGBaseline8Bit, "JPEG", CHEST),
        (uid.JPEG2000Lossless, "JPEG2000", CHEST),
        (uid.JPEG2000Lossless, "JPEG2000", CHEST.astype(np.uint16) * 200),
    ],
)
def test_jpeg_and_jpeg_2000_are_not_decoded_in_full(monkeypatch, syntax, form, pixels, least_side):
    study = encoded_as(syntax, pixels, form)
    assert difference(study, least_side) < 0.04
    monkeypatch.delattr(dicom_pixels, "_stored")
    study.shrunk(least_side)


def test_jpeg_2000_without_coarse_levels_is_still_read():
    study = encoded_as(uid.JPEG2000Lossless, CHEST, "JPEG2000", num_resolutions=1)
    assert difference(study, 90) < 0.01


def test_a_real_radiograph_keeps_its_window_and_its_answer_in_jpeg_2000():
    files = [get_testdata_file(f"RG1_{name}.dcm", download=False) for name in ("UNCR", "J2KR")]
    assert "WindowCenter" in pydicom.dcmread(files[1])
    assert difference(open_study(files[1]), 700) < 1.5 / 255
    plain, packed = lunglens.screen(files)
    assert plain.probabilities == pytest.approx(packed.probabilities, abs=0.005)


def test_padding_is_not_averaged_into_the_image():
    pixels = CHEST.astype(np.uint16)
    pixels[:, :31] = 4095
    study = study_from_dataset(phantoms.xray_dataset(pixels, PixelPaddingValue=4095))
    assert difference(study, 90) < 0.01


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_picture_turned_by_its_tag_has_its_upright_shape(tmp_path, suffix):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    file = phantoms.write_picture(tmp_path / f"a{suffix}", np.rot90(CHEST), exif=tags)
    study = open_study(file, kind="xray")
    assert study.shrunk(90).full_shape == SHAPE
    assert difference(study, 90) < 0.02


def test_boxes_and_sizes_still_count_the_pixels_of_the_file(tmp_path):
    file = tmp_path / "a.dcm"
    phantoms.xray_dataset(phantoms.xray((1600, 1440))).save_as(file, enforce_file_format=True)
    (view,) = lunglens.screen(file)[0].evidence.views
    assert (view.height_mm, view.width_mm) == pytest.approx((1600 * 2.2, 1440 * 2.2))
    examples = [Example(path=file), Example(path=file, box=Box(720, 0, 1440, 1600))]
    lesion = {file: [Box(720, 800, 1440, 1600)]}
    layers = prepared_images(tmp_path, examples, "xray", Preprocessing(size=16), lesion)
    assert (layers[:, 1] / 255).mean(axis=(1, 2)) == pytest.approx([0.25, 0.5], abs=0.02)
