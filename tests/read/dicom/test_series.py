"""Two people are never one study, and sloppy headers do not part or hide one person's."""

import copy

import numpy as np
import pytest
from pydicom import uid

from lunglens.read import find_studies, open_study
from lunglens.read.sources import files_behind
from tests import phantoms
from tests.phantoms import ct_datasets, write_dicom, write_series
from tests.read.same import decoded, found, only_rejected

CT = phantoms.ct(12, 32)
OTHER = np.roll(phantoms.ct(12, 32, seed=1), 5, axis=1)  # another body, lying elsewhere
UIDS = ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")
ANON = dict(zip(UIDS, ("1.1", "1.2", "1.3"), strict=True)) | {"PatientID": "ANON"}


def with_pixels(slices, volume):
    """Return the same headers, instance UIDs too, around other pixels."""
    slices = copy.deepcopy(slices)
    for dataset, image in zip(slices, volume, strict=True):
        dataset.PixelData = (image + 1024).astype(np.uint16).tobytes()
    return slices


def own_uids(slices, keywords, seed=0):
    for number, dataset in enumerate(slices):
        dataset.update({key: f"2.{seed}.{len(key)}.{number}" for key in keywords})
    return slices


def counts(*paths):
    studies, rejected, _ = found(*paths)
    assert (rejected, len({study.id for study in studies})) == ([], len(studies))
    return sorted(study.slice_count for study in studies)


@pytest.mark.parametrize(
    ("keyword", "first", "second"),
    [
        ("PatientID", "1", "2"),
        ("PatientName", "Doe^Jane", "Doe^John"),
        ("PatientBirthDate", "19500101", "19510101"),
        ("PatientSex", "F", "M"),
        ("PatientAge", "034Y", "071Y"),
        ("FrameOfReferenceUID", "1.4", "1.5"),
    ],
)
def test_any_stated_difference_keeps_two_people_apart(tmp_path, keyword, first, second):
    a, b = (ct_datasets(CT, **ANON | {keyword: value}) for value in (first, second))
    assert counts(write_series(tmp_path / "halves", a[:5] + b[5:], shuffle=0)) == [5, 7]
    assert counts(write_series(tmp_path / "wholes", a + b, shuffle=0)) == [12, 12]
    assert counts(write_series(tmp_path / "singles", a[:1] + b[1:2])) == [1, 1]


@pytest.mark.parametrize(
    ("first", "second"),
    [(np.s_[:], np.s_[:]), (np.s_[:6], np.s_[6:]), (np.s_[::2], np.s_[1::2])],
    ids=["same places", "end to end", "in between"],
)
def test_pixels_part_two_people_with_the_same_headers_in_two_folders(tmp_path, first, second):
    slices = ct_datasets(CT)
    write_series(tmp_path / "two/a", slices[first])
    write_series(tmp_path / "two/b", with_pixels(slices, OTHER)[second])
    a, b = found(tmp_path / "two")[0]
    np.testing.assert_array_equal([decoded(a), decoded(b)], [CT[first], OTHER[second]])
    assert a.id != b.id
    write_series(tmp_path / "one/a", slices[first])
    write_series(tmp_path / "one/b", slices[second])
    assert counts(tmp_path / "one") == [12]


def moved(slices, shift_mm):
    for dataset in slices:
        dataset.ImagePositionPatient[2] += shift_mm
    return slices


@pytest.mark.parametrize("shift_mm", [0, 3, -50, -120, -200])
def test_pixels_part_two_people_with_the_same_headers_in_one_folder(tmp_path, shift_mm):
    others = moved(with_pixels(slices := ct_datasets(CT), OTHER)[:9], shift_mm)
    studies, rejected, _ = found(write_series(tmp_path, slices + others, shuffle=0))
    assert (len(studies), rejected) == (2, [])
    for study, expected in zip(
        sorted(studies, key=lambda s: -s.slice_count), (CT, OTHER[:9]), strict=True
    ):
        np.testing.assert_array_equal(decoded(study), expected)


@pytest.mark.parametrize(("second", "expected"), [(OTHER, [6, 6]), (CT, [12])])
@pytest.mark.parametrize("sign", ["numbers start again", "names change"])
def test_slices_end_to_end_are_parted_only_if_the_body_changes(tmp_path, sign, second, expected):
    slices = ct_datasets(CT)
    for number, dataset in enumerate(slices[:6] + with_pixels(slices, second)[6:]):
        if sign == "numbers start again":
            dataset.InstanceNumber = number % 6
        write_dicom(tmp_path / f"{'ab'[number > 5 and sign == 'names change']}{number}", dataset)
    assert counts(tmp_path) == expected


@pytest.mark.parametrize("shift_mm", [0, 3])
def test_bodies_that_cannot_be_followed_are_an_error(tmp_path, shift_mm):
    unlike = [np.roll(image, 5 + 7 * (number // 4), axis=0) for number, image in enumerate(CT)]
    others = moved(with_pixels(slices := ct_datasets(CT), unlike), shift_mm)
    assert "two people" in only_rejected(write_series(tmp_path, slices + others)).reason


def test_one_persons_details_may_be_blank_or_written_otherwise(tmp_path):
    slices = ct_datasets(CT, PatientName="Müller^Eva", PatientSex="F")
    slices[0].PatientName, slices[1].PatientName, slices[2].PatientID = "MUELLER EVA", "", ""
    slices[3].PatientAge, slices[4].PatientSex, slices[5].FrameOfReferenceUID = "", "", ""
    assert counts(write_series(tmp_path, slices)) == [12]


def test_a_slice_that_fits_two_people_goes_by_its_folder_or_to_neither(tmp_path):
    a, b = (ct_datasets(CT, PatientSex=sex, **ANON) for sex in "FM")
    a[0].PatientSex = ""
    write_series(tmp_path / "apart/a", a)
    write_series(tmp_path / "apart/b", b)
    assert counts(tmp_path / "apart") == [12, 12]
    studies, (error,), _ = found(write_series(tmp_path / "mixed", a + b))
    assert [bool(study.missing) for study in studies] == [True, True]
    assert "leave blank" in error.reason


def test_a_folder_never_leads_back_to_the_other_persons_files(tmp_path):
    a, b = (ct_datasets(CT, PatientSex=sex, **ANON) for sex in "FM")
    assert len(files_behind([str(write_series(tmp_path, a))], "1.1")) == 12
    assert files_behind([str(write_series(tmp_path, a + b))], "1.1") == []


def test_a_resliced_scan_finds_its_own_files_beside_another_persons(tmp_path):
    a, b = (ct_datasets(CT, axes=(1, 0, 2), PatientSex=sex, **ANON) for sex in "FM")
    studies, _, _ = found(write_series(tmp_path, a + b))
    files = [set(files_behind(study.files, "1.1", study.id)) for study in studies]
    assert files == [{str(tmp_path / f"IM{n + start}") for n in range(32)} for start in (0, 32)]


@pytest.mark.parametrize("keywords", [UIDS[:1], UIDS[1:2], UIDS[2:], UIDS[:2], UIDS])
def test_uids_made_up_for_each_slice_still_make_one_scan(tmp_path, keywords):
    slices = own_uids(ct_datasets(CT), keywords)
    np.testing.assert_array_equal(decoded(open_study(write_series(tmp_path / "a", slices))), CT)
    write_series(tmp_path / "b", own_uids(ct_datasets(OTHER), keywords, seed=1))
    assert counts(tmp_path) == [12, 12]


def test_such_a_scan_may_have_a_folder_for_each_slice_a_gap_and_a_broken_file(tmp_path):
    slices = own_uids(ct_datasets(CT), UIDS[:1])
    for number, dataset in enumerate(slices):
        write_dicom(tmp_path / f"tree/{number}/IM", dataset)
    assert counts(tmp_path / "tree") == [12]
    cut = write_series(tmp_path / "cut", slices) / "IM4"
    cut.write_bytes(cut.read_bytes()[:-50])
    (study,), _, _ = found(cut.parent)
    assert (study.slice_count, study.unreadable_files) == (11, 1)


@pytest.mark.parametrize(
    "keyword", ["PatientID", "SeriesNumber", "SeriesDescription", "ConvolutionKernel"]
)
def test_single_slices_of_separate_series_stay_separate(tmp_path, keyword):
    slices = own_uids(ct_datasets(CT)[:4], UIDS[:1])
    for number, dataset in enumerate(slices):
        setattr(dataset, keyword, str(number))
    assert counts(write_series(tmp_path, slices)) == [1] * 4


def test_single_slices_that_make_no_body_stay_separate(tmp_path):
    unlike = [np.roll(image, 7 * number, axis=0) for number, image in enumerate(CT)]
    cases = {
        "unlike": with_pixels(ct_datasets(CT), unlike),
        "far apart": ct_datasets(CT)[::5],
        "one place": [ct_datasets(CT[number:])[0] for number in range(3)],
    }
    for name, slices in cases.items():
        assert counts(write_series(tmp_path / name, own_uids(slices, UIDS))) == [1] * len(slices)


@pytest.mark.parametrize("new_uid", [False, True])
def test_an_image_sent_again_with_a_small_change_counts_once(tmp_path, new_uid):
    slices = ct_datasets(CT)
    noise = np.random.default_rng(0).integers(0, 6, CT.shape)
    again = with_pixels(slices, CT + noise)[4]
    again.compress(uid.RLELossless, generate_instance_uid=new_uid)
    study = open_study(write_series(tmp_path, [*slices, again]))
    np.testing.assert_array_equal(decoded(study), CT)
    assert "IM12 repeats IM4" in study.notes[0]


def test_an_image_sent_again_with_a_lesion_is_an_error_in_any_packing(tmp_path):
    slices = ct_datasets(CT)
    again = with_pixels(slices, phantoms.ct(12, 32, lesion=phantoms.LESION))[6]
    again.compress(uid.RLELossless, generate_instance_uid=False)
    assert "IM6 and IM12" in only_rejected(write_series(tmp_path, [*slices, again])).reason


@pytest.mark.parametrize(
    "word", ["monitoring", "Scout", "tracker", "MIP", "Dose report", "Screen save"]
)
def test_a_stack_of_slices_is_a_scan_whatever_it_is_called(tmp_path, word):
    assert counts(write_series(tmp_path, ct_datasets(CT, SeriesDescription=word))) == [12]


def test_true_trackers_and_projections_are_left_out(tmp_path):
    tracker = ct_datasets(CT, ImagePositionPatient=[0, 0, 0], **ANON | {UIDS[0]: "1.8"})
    slabs = ct_datasets(CT, SeriesDescription="MIP", ImageType=["DERIVED", "PRIMARY", "AXIAL"])
    write_series(tmp_path, [*ct_datasets(CT, **ANON), *tracker, *slabs])
    assert [len(part) for part in found(tmp_path)] == [1, 0, 24]


def test_repeated_localisers_and_saved_pages_are_no_stack(tmp_path):
    scouts = ct_datasets(CT, axes=(1, 0, 2), SeriesDescription="Scout")[:6]
    for number, dataset in enumerate(scouts):
        dataset.ImagePositionPatient = [0, 0, 10 * number]  # along the table, in one plane
    saved = {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"], "ImagePositionPatient": None}
    write_series(tmp_path, [*scouts, *ct_datasets(CT, **saved)])
    assert [len(part) for part in found(tmp_path)] == [0, 0, 18]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("keywords", [(), UIDS[:1]])
@pytest.mark.parametrize("position", [None, [1, 2], [1.7e308, -1.7e308, 1.7e308]])
def test_slices_with_a_damaged_position_do_not_end_the_search(tmp_path, keywords, position):
    slices = own_uids(ct_datasets(CT), keywords)
    slices[4].ImagePositionPatient = position
    slices[5].ImagePositionPatient = position and [*position[:-1], 1.6e308]
    assert max(study.slice_count for study in found(write_series(tmp_path, slices))[0]) == 10


def test_a_film_is_no_page_of_another_persons_scan(tmp_path):
    saved = {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "Modality": "OT",
        "ViewPosition": None,
    }
    film = phantoms.xray_dataset(PatientAge="020Y", **saved, **ANON | {UIDS[0]: "1.8"})
    write_series(tmp_path, [*ct_datasets(CT, **ANON), film])
    assert [study.kind for study in find_studies(tmp_path)] == ["ct-scan", "xray"]
