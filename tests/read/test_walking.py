import os
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lunglens.errors import ReadError
from lunglens.read import limits, open_study
from tests import phantoms
from tests.phantoms import write_picture, write_zip
from tests.read.same import found, only_rejected

XRAY = phantoms.xray((64, 64))
posix_only = pytest.mark.skipif(os.name != "posix", reason="makes links and pipes")


@pytest.fixture
def folder(tmp_path):
    return write_picture(tmp_path / "in/good.png", XRAY).parent


def only_error_beside_the_good_file(*paths):
    (study,), (error,), _ = found(*paths)
    assert study.source.endswith("good.png")
    assert error.status == "error"
    return error.reason


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.dcm", b"", "empty"),
        ("a.png", b"<html>Not found</html>", "not DICOM"),
        ("IM12", bytes(range(200)), "not DICOM"),
        ("a.png", b"\x89PNG\r\n\x1a\n", "damaged"),
        ("a.zip", b"PK\x03\x04", "damaged"),
        ("a.nii.gz", b"\x1f\x8b broken", "damaged"),
        ("a.nrrd", b"NRRD0004", "convert"),
    ],
)
def test_a_bad_file_costs_one_row(folder, name, content, reason):
    (folder / name).write_bytes(content)
    assert reason in only_error_beside_the_good_file(folder)


def test_a_missing_path_costs_one_row(folder):
    assert "no such file" in only_error_beside_the_good_file(folder / "absent", folder)


@posix_only
@pytest.mark.parametrize(
    ("target", "reason"), [(".", "loop"), ("link", "symbolic links"), ("absent", "no such file")]
)
def test_a_bad_link_costs_one_row(folder, target, reason):
    (folder / "link").symlink_to(target)
    assert reason in only_error_beside_the_good_file(folder)


@posix_only
def test_a_pipe_is_never_opened(folder):
    os.mkfifo(folder / "pipe")
    assert "pipe" in only_error_beside_the_good_file(folder)


def test_overlapping_paths_each_give_their_study(folder):
    file = folder / "good.png"
    for paths in ((folder, file), (file, folder), (file, file), (folder, folder / "../in")):
        (first, second), *others = found(*paths)
        assert (first.id != second.id, others) == (True, [[], []])


@posix_only
def test_a_link_to_a_folder_that_was_read_is_not_followed(folder):
    (folder.parent / "link").symlink_to(folder)
    assert [len(part) for part in found(folder.parent)] == [1, 0, 1]


def test_documents_and_earlier_results_are_no_input(folder):
    own = write_picture(folder / "heatmaps/good-0123456789ab-covid.png", XRAY)
    write_zip(folder / "a.zip", own.parent).rename(folder / "labels.xlsx")
    for name in (".lunglens-journal", "results.csv", "LICENSE"):
        (folder / name).write_text("text")
    for path in (folder, write_zip(folder.parent / "all.zip", folder)):
        studies, rejected, left_out = found(path)
        assert (len(studies), rejected, len(left_out)) == (1, [], 2)
    assert not found(own.parent)[0]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_users_folder_is_read_whatever_its_name(folder, zipped):
    names = ["earlier", "heatmaps", "dicom-results", "report-images", ".export", "lockfile"]
    for name in [*names, ".ipynb_checkpoints", "@eaDir"]:
        write_picture(folder / name / "a.png", XRAY)
    (folder / ".lunglens-journal").touch()
    studies, rejected, _ = found(write_zip(folder.parent / "x.zip", folder) if zipped else folder)
    read = {Path(study.source).parent.name for study in studies}
    assert (read - {"in", "x.zip"}, rejected) == (set(names), [])


@pytest.mark.parametrize("name", ["../up.png", "/root.png", "C:\\drive.png", "a\\..\\..\\b.png"])
def test_a_zip_entry_that_points_outside_costs_one_row(folder, tmp_path, name):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.write(folder / "good.png", "windows\\good.png")
        archive.writestr(name, (folder / "good.png").read_bytes())
        archive.writestr("__MACOSX/._good.png", b"\0")
    assert "outside" in only_error_beside_the_good_file(tmp_path / "x.zip")


@pytest.mark.parametrize("limit", ["MOST_ZIP_BYTES", "MOST_ZIP_ENTRIES", "MOST_UNPACKED_BYTES"])
def test_zip_limits(folder, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0)
    assert "limit" in only_rejected(write_zip(tmp_path / "x.zip", folder)).reason


def test_a_zip_that_packs_too_well_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PACKING_COUNTS_FROM", 1000)
    with zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.dcm", bytes(1 << 20))
    assert "times its packed size" in only_rejected(tmp_path / "x.zip").reason


def test_nesting_limits(folder, tmp_path):
    for level in range(limits.MOST_ZIP_DEPTH + 1):
        folder = write_zip(tmp_path / f"{level}/x.zip", folder).parent
    assert "nest" in only_rejected(folder).reason
    write_picture(tmp_path.joinpath(*"d" * (limits.MOST_FOLDER_DEPTH + 1), "x.png"), XRAY)
    assert "nest" in only_rejected(tmp_path / "d").reason


def test_open_study_wants_exactly_one(folder):
    write_picture(folder / "second.png", XRAY)
    with pytest.raises(ReadError, match="2 studies"):
        open_study(folder)
    with pytest.raises(ReadError, match=r"absent\.png.*no such file"):
        open_study(folder / "absent.png")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, volume = tmp_path_factory.mktemp("samples"), phantoms.ct(3, 16)
    files = [
        phantoms.write_dicom(folder / "xray", phantoms.xray_dataset(XRAY)),
        phantoms.write_dicom(folder / "ct", phantoms.enhanced_ct_dataset(volume)),
        phantoms.write_nifti(folder / "x.nii", volume),
        write_picture(folder / "x.tif", XRAY),
        write_zip(tmp_path_factory.mktemp("zip") / "x.zip", folder),
    ]
    return [file.read_bytes() for file in files]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sample", range(5))
@given(changes=st.dictionaries(st.integers(0, 1400), st.integers(0, 255), min_size=1))
def test_damaged_headers_never_end_in_a_traceback(tmp_path_factory, samples, sample, changes):
    content = bytearray(samples[sample])
    for place, value in changes.items():
        content[place] = value
    path = tmp_path_factory.mktemp("damaged") / "x"
    path.write_bytes(content)
    studies, rejected, left_out = found(path)
    assert studies or rejected or left_out
    for study in studies:
        try:
            assert study.image().ndim == 2
        except ReadError as error:
            assert str(error).startswith(("x", "ct"))
