import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.data import get_testdata_file

from lunglens.read import study_from_dataset
from lunglens.read.dicom.pixels import values
from lunglens.read.pixels.lut import apply_lut, as_lut


@given(
    st.sampled_from(["u1", "i1", "<u2", "<i2", ">u2", ">i2", "u4", "f4"]),
    st.integers(1, 400),
    st.integers(0, 99),
)
def test_the_lut_gives_the_stored_values(dtype, rows, seed):
    stored = np.random.default_rng(seed).integers(-40_000, 70_000, (rows, 301)).astype(dtype)
    np.testing.assert_array_equal(apply_lut(*as_lut(stored)), stored.astype(np.float32))


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"VOILUTFunction": "SIGMOID"},
        {
            "RescaleSlope": -0.37,
            "RescaleIntercept": 9000,
            "PhotometricInterpretation": "MONOCHROME2",
        },
        {"PixelRepresentation": 1, "WindowCenter": 0},
    ],
)
def test_windowing_the_table_is_windowing_every_pixel(monkeypatch, tags):
    dataset = pydicom.dcmread(get_testdata_file("RG1_UNCR.dcm", download=False))
    dataset.update(tags)
    study = study_from_dataset(dataset)
    assert study.decoded().stored is not None
    by_table = study.image()
    monkeypatch.setattr(values, "as_lut", lambda stored: (stored.astype(np.float32), None))
    np.testing.assert_array_equal(by_table, study.image())
