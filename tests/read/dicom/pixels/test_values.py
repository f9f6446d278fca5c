import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

from lunglens.errors import ReadError
from lunglens.read import limits, open_study, study_from_array, study_from_dataset
from lunglens.system.workers import Workers
from tests import phantoms
from tests.needs import program
from tests.phantoms import ct_datasets, write_dicom, xray_dataset
from tests.read.same import RAMP, SAMPLES, assert_same, found, only_rejected, prepared

XRAY, HU = phantoms.xray(), phantoms.ct(1)
DEEP = XRAY.astype(np.uint16) * 16
EXPECTED = prepared(study_from_array(XRAY, kind="xray"))
SCRAMBLE = np.random.default_rng(0).permutation(256).astype(np.uint16)
UNSCRAMBLE = np.argsort(SCRAMBLE).astype(np.uint16)


def table(entries, first=0, bits=16):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return [item]


def twelve(pixels, **tags):
    return xray_dataset(pixels, **{"BitsStored": 12, "HighBit": 11} | tags)


XRAYS = {
    "8 bit": lambda: xray_dataset(XRAY),
    "no window": lambda: xray_dataset(DEEP),
    "monochrome1": lambda: twelve(4095 - DEEP, PhotometricInterpretation="MONOCHROME1"),
    "inverse": lambda: twelve(4095 - DEEP, PresentationLUTShape="INVERSE"),
    "monochrome1 and inverse": lambda: twelve(
        4095 - DEEP, PhotometricInterpretation="MONOCHROME1", PresentationLUTShape="INVERSE"
    ),
    "rescale": lambda: twelve(
        4095 - DEEP, RescaleSlope=-2, RescaleIntercept=100, WindowCenter=-4000, WindowWidth=8200
    ),
    "empty window": lambda: twelve(DEEP, WindowCenter="", WindowWidth=""),
    "zero width": lambda: twelve(DEEP, WindowCenter=2000, WindowWidth=0),
    "window for other pixels": lambda: twelve(DEEP + 10, WindowCenter=-128, WindowWidth=256),
    "windows": lambda: twelve(DEEP, WindowCenter=[0, 2048, 900], WindowWidth=[0, 4096, 900]),
    "signed": lambda: twelve(DEEP.astype(np.int16) - 2048),
    "overlay in the high bits": lambda: twelve(DEEP | (XRAY % 2).astype(np.uint16) << 14),
    "signed without its high bits": lambda: twelve((DEEP.astype(np.int16) - 2048) & 0xFFF),
    "high bit at the top": lambda: twelve(DEEP << 4 | 5, HighBit=15),
    "modality lut": lambda: twelve(SCRAMBLE[XRAY] + 7, ModalityLUTSequence=table(UNSCRAMBLE, 7)),
    "voi lut": lambda: twelve(SCRAMBLE[XRAY], VOILUTSequence=table(UNSCRAMBLE)),
    "long 8-bit voi lut": lambda: twelve(
        SCRAMBLE[XRAY] * 16, VOILUTSequence=table(UNSCRAMBLE.repeat(16), bits=8)
    ),
    "derived secondary capture": lambda: xray_dataset(
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
        ImageType=["DERIVED", "SECONDARY"],
    ),
    "colour": lambda: xray_dataset(
        PixelData=XRAY.repeat(3).tobytes(),
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
    ),
}


@pytest.mark.parametrize("variant", XRAYS)
def test_every_way_to_store_an_xray_gives_the_same_pixels(tmp_path, variant):
    dataset = XRAYS[variant]()
    assert_same(write_dicom(tmp_path / "x", dataset), EXPECTED, within=1)
    assert_same(study_from_dataset(dataset), EXPECTED, within=1)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_a_window_is_applied_as_pydicom_applies_it(function):
    dataset = twelve(DEEP, WindowCenter=2000, WindowWidth=1500, VOILUTFunction=function)
    windowed = pydicom.pixels.apply_voi_lut(DEEP, dataset)
    expected = prepared(study_from_array(windowed, kind="xray"))
    assert np.abs(expected - EXPECTED).max() > 20
    assert_same(study_from_dataset(dataset), expected, within=1)


def test_padding_is_black_and_does_not_set_the_range():
    plain, padded = XRAY.copy(), DEEP.copy()
    plain[:20], padded[:20] = 0, 60_000
    dataset = xray_dataset(padded)
    dataset.add_new("PixelPaddingValue", "US", 60_000)
    assert_same(study_from_dataset(dataset), prepared(study_from_array(plain, kind="xray")), 1)


def ct_slice(stored=None, **tags):
    (dataset,) = ct_datasets(HU, **tags)
    if stored is not None:
        dataset.set_pixel_data(stored, "MONOCHROME2", 16)
    return dataset


CTS = {
    "no rescale": lambda: ct_slice(HU[0], RescaleSlope=None, RescaleIntercept=None),
    "slope": lambda: ct_slice(HU[0] * 2 + 3000, RescaleSlope=0.5, RescaleIntercept=-1500),
    "monochrome1": lambda: ct_slice(PhotometricInterpretation="MONOCHROME1"),
}


@pytest.mark.parametrize("variant", CTS)
def test_ct_comes_in_hu_whatever_its_window(variant):
    study = study_from_dataset(CTS[variant]())
    assert (study.kind, study.units) == ("ct-slice", "hu")
    np.testing.assert_array_equal(study.image(), HU[0])


@pytest.mark.parametrize(
    ("vr", "stated", "value"), [("SS", -2000, -2000), ("US", 4000, 4000), ("US", 63536, -2000)]
)
def test_ct_padding_becomes_air(vr, stated, value):
    stored = HU[0] + 1024
    stored[:4] = value
    dataset = ct_slice(stored)
    dataset.add_new("PixelPaddingValue", vr, stated)
    image = study_from_dataset(dataset).image()
    assert (image[:4] == -1024).all()
    np.testing.assert_array_equal(image[4:], HU[0, 4:])


def test_ct_that_lost_its_intercept_is_not_scored():
    with pytest.raises(ReadError, match="intercept"):
        study_from_dataset(ct_slice(RescaleIntercept=None)).image()


@pytest.mark.parametrize(
    "syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless], ids=lambda s: s.keyword
)
def test_compression_by_pydicom(tmp_path, syntax):
    dataset = ct_slice(HU[0], RescaleIntercept=0)
    dataset.compress(syntax)
    np.testing.assert_array_equal(open_study(write_dicom(tmp_path / "x", dataset)).image(), HU[0])


@pytest.mark.parametrize(
    ("command", "within"),
    [
        ("dcmconv +ti", 0),
        ("dcmconv +tb", 0),
        ("dcmconv +td", 0),
        ("dcmconv +ti -F", 0),  # no preamble and no meta group
        ("dcmconv +te -F", 0),
        ("dcmconv +tb -F", 0),
        ("dcmcrle", 0),
        ("dcmcjpeg +e1", 0),
        ("dcmcjpeg +el", 0),
        ("dcmcjpls", 0),
        ("dcmcjpeg +eb +q 100", 3),
        ("dcmcjpeg +ee +q 100", 1),
        ("dcmcjpeg +es +q 100", 1),
        ("dcmcjpeg +ep +q 100", 1),
        ("dcmcjpeg +ee +be +q 100", 3),
        ("dcmcjpeg +es +be +q 100", 3),
        ("dcmcjpeg +ep +be +q 100", 3),
    ],
)
def test_every_encoding_that_dcmtk_writes(tmp_path, command, within):
    name, *options = command.split()
    source = write_dicom(tmp_path / "source", twelve(DEEP))
    subprocess.run([program(name), *options, source, tmp_path / "x"], check=True)
    assert_same(tmp_path / "x", EXPECTED, within + 1)


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2K], ids=lambda s: s.keyword)
def test_high_throughput_jpeg_2000(tmp_path, syntax):
    dataset = ct_slice(RAMP)
    dataset.PixelData = pydicom.encaps.encapsulate([(SAMPLES / "ramp.htj2k").read_bytes()])
    dataset.file_meta.TransferSyntaxUID = syntax
    image = open_study(write_dicom(tmp_path / "x", dataset)).image()
    np.testing.assert_array_equal(image + 1024, RAMP)


@pytest.mark.parametrize("command", ["dcmcjpeg +e1", "dcmcjpls", "dcmcrle", "dcmconv +tb"])
def test_negative_values_survive_each_codec(tmp_path, command):
    name, *options = command.split()
    dataset = ct_slice(HU[0], RescaleIntercept=0)
    dataset.BitsStored, dataset.HighBit = 12, 11
    source = write_dicom(tmp_path / "source", dataset)
    subprocess.run([program(name), *options, source, tmp_path / "x"], check=True)
    np.testing.assert_array_equal(open_study(tmp_path / "x").image(), HU[0])


def test_a_meta_group_without_preamble(tmp_path):
    path = write_dicom(tmp_path / "x", xray_dataset())
    path.write_bytes(path.read_bytes()[132:])
    assert_same(path, EXPECTED)


def test_a_data_set_without_meta_group():
    dataset = xray_dataset()
    del dataset.file_meta
    assert_same(study_from_dataset(dataset), EXPECTED)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("share", [0.01, 0.03, 0.5, 0.99])
def test_a_cut_file_is_one_error(tmp_path, compressed, share):
    dataset = xray_dataset()
    if compressed:
        dataset.compress(uid.RLELossless)
    path = write_dicom(tmp_path / "x", dataset)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert "cut short" in only_rejected(path).reason


def test_size_limits_apply_from_the_header(tmp_path, monkeypatch):
    huge = write_dicom(tmp_path / "huge", xray_dataset(Rows=60_000, Columns=60_000))
    assert "limit" in only_rejected(huge).reason
    dataset = xray_dataset()
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    monkeypatch.setattr(limits, "MOST_DEFLATED_BYTES", 1000)
    assert "inflates past" in only_rejected(write_dicom(tmp_path / "x", dataset)).reason


def test_a_folder_named_dl_does_not_break_the_decoders(tmp_path):
    (tmp_path / "dl").mkdir()
    write_dicom(tmp_path / "x", xray_dataset())
    code = "from lunglens.read import open_study; open_study('x').image()"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_file_that_pydicom_ships_is_read_refused_or_explained():
    import data_store

    folders = Path(pydicom.__file__).parent / "data", Path(data_store.__file__).parent / "data"
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    accounts = {file: found(file) for file in files if "__pycache__" not in file.parts}
    assert len(accounts) > 200
    assert all(any(account) for account in accounts.values())
    studies = [study for account in accounts.values() for study in account[0]]
    with Workers(1) as workers:
        ranges = workers.map(lambda study: np.ptp(study.image()), studies)
        faults = [str(spread) for _, spread in ranges if isinstance(spread, Exception)]
    assert faults == []
    radiographs = [prepared(folders[1] / f"RG1_{name}.dcm") for name in ("UNCR", "J2KI")]
    assert np.abs(radiographs[0] - radiographs[1]).max() <= 2
    spine, lung = radiographs[0][0, 60, 48], radiographs[0][0, 40, 25]
    assert spine > lung + 40  # it is stored as MONOCHROME1
