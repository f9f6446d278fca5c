import gc
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lunglens.read import discovery, find_studies, study_from_array
from lunglens.read.formats import FORMATS, Format
from lunglens.study import LeftOut
from tests import phantoms
from tests.phantoms import ct_datasets, write_dicom, write_picture, write_series, xray_dataset

CT, XRAY = phantoms.ct(12, 32), phantoms.xray((64, 64))
LOCALISER = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}


def rows(*paths, kind=None):
    found = find_studies(paths, kind=kind, row_for_each=True)
    return [each for each in found if not isinstance(each, LeftOut)]


def sources(*paths, kind=None):
    return [Path(each.source) for each in rows(*paths, kind=kind)]


@pytest.fixture
def mixed(tmp_path):
    """One study in each, by name."""
    folder = tmp_path / "in"
    zipped = write_picture(tmp_path / "zipped/x.png", XRAY).parent
    (folder / "a.dcm").parent.mkdir()
    return [
        write_dicom(folder / "a.dcm", phantoms.enhanced_ct_dataset(CT)),
        phantoms.write_nifti(folder / "b.nii", CT),
        write_dicom(folder / "c.dcm", xray_dataset(XRAY)),
        phantoms.write_zip(folder / "d.zip", zipped),
        write_picture(folder / "e2.png", XRAY),
        write_dicom(folder / "e5.dcm", ct_datasets(CT[6:7])[0]),
        write_picture(folder / "e10.png", XRAY),
        write_series(folder / "scan", ct_datasets(CT, SeriesNumber=2)),
    ]


def lie_in(found, given):
    return len(found) == len(given) and all(map(Path.is_relative_to, found, given))


def test_a_folder_is_read_by_name_whatever_the_formats(mixed):
    assert lie_in(sources(mixed[0].parent), mixed)


@pytest.mark.parametrize("step", [1, -1, 3])
def test_paths_keep_their_order_and_their_repeats(mixed, step):
    given = [mixed[index * step % len(mixed)] for index in (*range(len(mixed) * 2), -1)]
    assert lie_in(sources(*given), given)
    assert len({row.id for row in rows(*given)}) == len(given)


def test_a_scans_files_give_one_row_at_the_first_of_them(mixed):
    film, picture, scan = mixed[2], mixed[4], mixed[-1]
    files = sorted(scan.iterdir(), reverse=True)
    assert sources(film, *files[:5], picture, *files[5:]) == [film, scan, picture]
    assert [row.slice_count for row in rows(*files, *files)] == [12, 12]
    assert sources(*files, kind="ct-slice") == files


def test_named_pictures_are_sorted_only_within_a_scan(tmp_path):
    files = sorted(phantoms.write_slice_pictures(tmp_path, CT).iterdir())
    assert sources(*files, kind="ct-slice") == files
    (scan,) = rows(*files, kind="ct-scan")
    assert [Path(file).stem for file in scan.files] == list(map(str, range(12)))


def test_the_parts_of_a_scan_join_but_its_copy_gets_a_row(tmp_path):
    slices = ct_datasets(CT)
    parts = {"top": slices[:5], "rest": slices[5:], "whole": slices}
    top, rest, whole = (write_series(tmp_path / name, parts[name]) for name in parts)
    assert [row.slice_count for row in rows(top, rest)] == [12]
    assert [row.slice_count for row in rows(top, rest, whole)] == [12, 12]


def test_each_folder_that_repeats_part_of_a_scan_gets_its_row(tmp_path):
    slices = ct_datasets(CT)
    parts = [slices[:4], slices[5:7], slices[:3] + slices[9:], slices]
    folders = [write_series(tmp_path / str(number), part) for number, part in enumerate(parts)]
    expected = [(str(folder), len(part)) for folder, part in zip(folders, parts, strict=True)]
    write_dicom(tmp_path / "sent again/IM", slices[3])
    for given in (folders, [tmp_path]):
        assert [(row.source, row.slice_count) for row in rows(*given)] == expected


def test_a_transfer_resumed_in_another_folder_is_one_scan(tmp_path):
    write_series(tmp_path / "first", ct_datasets(CT)[:10])
    write_series(tmp_path / "again", ct_datasets(CT)[3:])
    assert [row.slice_count for row in rows(tmp_path)] == [12]


@pytest.mark.parametrize("files_a_folder", [5, 9, 16])
def test_a_series_of_two_acquisitions_may_be_cut_into_folders_anywhere(tmp_path, files_a_folder):
    first = ct_datasets(CT, AcquisitionNumber=1)
    same = {key: first[0].get(key) for key in ("StudyInstanceUID", "SeriesInstanceUID")}
    second = ct_datasets(CT + 50, AcquisitionNumber=2, FrameOfReferenceUID=None, **same)
    for number, dataset in enumerate(first + second):
        write_dicom(tmp_path / f"{number // files_a_folder}/{number}", dataset)
    assert [row.slice_count for row in rows(tmp_path)] == [12, 12]


def test_a_path_with_no_study_keeps_its_row(mixed, tmp_path):
    scout = write_dicom(tmp_path / "scout/a", ct_datasets(CT[:1], **LOCALISER)[0])
    (empty := tmp_path / "empty").mkdir()
    given = [scout, mixed[2], empty, scout.parent, mixed[4], empty]
    assert sources(*given) == given
    assert "localiser" in rows(*given)[0].reason
    assert len(list(find_studies(given))) == 4  # two studies, and the localiser left out twice


def test_a_bad_neighbour_is_no_slice_of_a_multi_frame_scan(mixed):
    scan, error = rows(mixed[0], mixed[0].with_name("absent.png"))
    assert (scan.unreadable_files, scan.notes, error.status) == (0, (), "error")


def test_each_named_image_of_a_refused_series_keeps_its_row(tmp_path):
    series = {"Modality": "MG", "StudyInstanceUID": "1.1", "SeriesInstanceUID": "1.2"}
    write_series(tmp_path, [xray_dataset(XRAY, ViewPosition=v, **series) for v in ("CC", "MLO")])
    files = sorted(tmp_path.iterdir(), reverse=True)
    assert (sources(*files), sources(tmp_path)) == (files, [tmp_path])


def test_a_new_format_needs_only_its_row_and_its_reader(mixed, monkeypatch):
    monkeypatch.setitem(FORMATS, "npy", Format(rb"\x93NUMPY", "npy", f"{__name__}:npy_studies"))
    np.save(added := mixed[0].with_name("bb.npy"), CT)
    assert lie_in(sources(added.parent), [*mixed[:2], added, *mixed[2:]])


def npy_studies(file, kind):
    with file.open() as stream:
        yield replace(study_from_array(np.load(stream), kind=kind), source=file.source)


def test_films_before_any_series_come_without_waiting(mixed, tmp_path):
    found = find_studies([mixed[2], late := tmp_path / "late/x.png"])
    next(found)
    write_picture(late, XRAY)
    assert next(found).kind == "xray"


def test_what_waits_behind_a_series_is_not_kept_in_memory(mixed, tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "SPOOLED_IN_MEMORY_BYTES", 1)
    for number in range(50):
        write_dicom(tmp_path / f"films/{number}", xray_dataset(XRAY))

    def held(repeats):
        tracemalloc.start()
        found = find_studies([mixed[-1], *[tmp_path / "films"] * repeats])
        next(found)
        gc.collect()
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    held(1)
    assert held(9) - held(1) < 400 * 200  # a study that is held takes about 1,000 bytes
