"""A voxel of a study lies where its file says, and a label on it goes back to that very voxel.

The truth is worked out from the files alone, with pydicom and nibabel.
"""

import subprocess
import sys
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread

from lunglens.geometry.volume import Reorientation, is_gap
from lunglens.read import find_studies, open_study
from tests import phantoms
from tests.phantoms import ct_datasets, write_dicom, write_series
from tests.read.same import decoded

CT = phantoms.ct(17, 32)[:, 7:25, 6:26]  # no two sides are equal
MARK_HU = 3000
LAYOUTS = [
    {"axes": axes, "flips": tuple(np.flatnonzero(flips))}
    for axes in permutations(range(3))
    for flips in product([0, 1], repeat=3)
]
VOXELS = st.tuples(*(st.integers(0, side - 1) for side in CT.shape))


def marked(voxel):
    volume = CT.copy()
    volume[voxel] = MARK_HU
    return volume


def only(mask):
    (voxel,) = np.argwhere(mask)
    return tuple(voxel.tolist())


def mark_in_dicom(folder):
    """Return the mark's file, frame, row and column, and its place by PS3.3 C.7.6.2.1.1."""
    for path in folder.iterdir():
        dataset = dcmread(path)
        for number, stored in enumerate(
            dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        ):
            position = orientation = measures = rescale = dataset
            if "PerFrameFunctionalGroupsSequence" in dataset:
                own = dataset.PerFrameFunctionalGroupsSequence[number]
                (shared,) = dataset.SharedFunctionalGroupsSequence
                (position,), (rescale,) = (
                    own.PlanePositionSequence,
                    own.PixelValueTransformationSequence,
                )
                (orientation,), (measures,) = (
                    shared.PlaneOrientationSequence,
                    shared.PixelMeasuresSequence,
                )
            hu = stored * float(rescale.RescaleSlope) + float(rescale.RescaleIntercept)
            for row, column in np.argwhere(hu > MARK_HU - 1):
                along_row, down_column = np.reshape(orientation.ImageOrientationPatient, (2, 3))
                row_mm, column_mm = measures.PixelSpacing
                offset = column * column_mm * along_row + row * row_mm * down_column
                return (str(path), number, row, column), offset + position.ImagePositionPatient
    raise AssertionError("no mark")


def assert_dicom_mark_returns(study, folder, within_mm=0.02):
    in_file, in_patient = mark_in_dicom(folder)
    geometry, volume = study.geometry, decoded(study)
    voxel = np.unravel_index(volume.argmax(), volume.shape)
    assert geometry.grid.shape == volume.shape
    assert geometry.grid.to_patient(voxel) == pytest.approx(in_patient, abs=within_mm)
    labels = geometry.to_file_grid(volume > 0.8 * volume.max())
    assert labels.shape == geometry.file_grid.shape
    plane, row, column = only(labels)
    _, top, left = geometry.file_start
    assert (*geometry.frames[plane], top + row, left + column) == in_file
    assert geometry.file_grid.to_patient([plane, row, column]) == pytest.approx(
        in_patient, abs=0.02
    )


def with_mark(studies):
    return max(studies, key=lambda study: study.image().max())


@pytest.mark.parametrize("number", range(len(LAYOUTS)))
def test_dicom_in_every_orientation_as_a_scan_and_slice_by_slice(tmp_path, number):
    layout, rng = LAYOUTS[number], np.random.default_rng(number)
    volume = marked(tuple(rng.integers(CT.shape)))
    layout = layout | {"spacing_mm": (10, 5, 5) if layout["axes"][0] else (10, 4, 5)}
    if rng.random() < 0.5:
        write_series(tmp_path, ct_datasets(volume, **layout), shuffle=number)
    else:
        write_dicom(tmp_path / "frames", phantoms.enhanced_ct_dataset(volume, **layout))
    study = open_study(tmp_path)
    assert (
        study.geometry.frame_of_reference == dcmread(next(tmp_path.iterdir())).FrameOfReferenceUID
    )
    assert_dicom_mark_returns(study, tmp_path)
    assert_dicom_mark_returns(with_mark(find_studies(tmp_path, kind="ct-slice")), tmp_path)


@given(
    voxel=VOXELS,
    layout=st.sampled_from([layout for layout in LAYOUTS if layout["axes"][0] == 0]),
    degrees=st.integers(-30, 30),
    steps=st.lists(st.sampled_from([1.25, 2.5, 40]), min_size=len(CT), max_size=len(CT)),
)
def test_gantry_tilt_gaps_and_uneven_steps(tmp_path_factory, voxel, layout, degrees, steps):
    folder, slices = tmp_path_factory.mktemp("scan"), ct_datasets(marked(voxel), **layout)
    tilt = nibabel.eulerangles.euler2mat(x=np.radians(degrees))
    for dataset, z in zip(slices, np.cumsum(steps), strict=True):
        cosines = np.reshape(dataset.ImageOrientationPatient, (2, 3)) @ tilt
        dataset.ImageOrientationPatient = cosines.round(6).ravel().tolist()
        dataset.ImagePositionPatient[2] = z
    assert_dicom_mark_returns(open_study(write_series(folder, slices, shuffle=0)), folder)
    assert_dicom_mark_returns(with_mark(find_studies(folder, kind="ct-slice")), folder)
    assert_dicom_mark_returns(open_study(mark_in_dicom(folder)[0][0]), folder)


@given(
    voxel=VOXELS,
    layout=st.sampled_from([layout for layout in LAYOUTS if layout["axes"][0]]),
    step_mm=st.sampled_from([7, 10, 13]),
    lost=st.sets(st.integers(1, 16), max_size=2),
)
def test_thick_and_missing_planes_are_found_again(tmp_path_factory, voxel, layout, step_mm, lost):
    spacing_mm = [10, 2, 2]
    spacing_mm[layout["axes"][0]] = step_mm
    planes = ct_datasets(marked(voxel), spacing_mm=spacing_mm, **layout)
    kept = [p for n, p in enumerate(planes) if n not in lost or p.pixel_array.max() > MARK_HU]
    folder = write_series(tmp_path_factory.mktemp("scan"), kept, shuffle=0)
    # The outermost planes are repeated up to their outer faces.
    is_outer = voxel[layout["axes"][0]] in (0, len(planes) - 1)
    assert_dicom_mark_returns(open_study(folder), folder, step_mm if is_outer else 2)


@pytest.mark.parametrize("number", range(len(LAYOUTS)))
def test_nifti_in_every_axis_order_oblique_and_skewed(tmp_path, number):
    rng = np.random.default_rng(number)
    volume = marked(tuple(rng.integers(CT.shape)))
    plain = phantoms.nifti_image(volume, spacing_mm=(10, 4, 5), **LAYOUTS[number])
    oblique = np.eye(4)
    oblique[:3] += rng.uniform(-0.15, 0.15, (3, 4))
    nibabel.Nifti1Image(plain.dataobj, oblique @ plain.affine).to_filename(tmp_path / "x.nii")
    image = nibabel.load(tmp_path / "x.nii")
    in_file = only(image.get_fdata() == MARK_HU)
    in_patient = nibabel.affines.apply_affine(image.affine, in_file) * [-1, -1, 1]
    for study in (open_study(tmp_path), with_mark(find_studies(tmp_path, kind="ct-slice"))):
        geometry, mask = study.geometry, decoded(study) == MARK_HU
        assert geometry.grid.affine @ [*only(mask), 1] == pytest.approx([*in_patient, 1])
        voxel = only(geometry.to_file_grid(mask))
        assert tuple(np.add(voxel, geometry.file_start)[::-1]) == in_file
        assert geometry.file_grid.affine @ [*voxel, 1] == pytest.approx([*in_patient, 1])


def test_reorientation_agrees_with_nibabel():
    wanted = nibabel.orientations.axcodes2ornt("IPL")
    for layout in LAYOUTS:
        image = phantoms.nifti_image(CT, **layout)
        change = nibabel.orientations.ornt_transform(nibabel.io_orientation(image.affine), wanted)
        ours = Reorientation.to_axial(image.affine[:3, :3].T * [-1, -1, 1])
        np.testing.assert_array_equal(
            ours.apply(image.dataobj), image.as_reoriented(change).dataobj
        )


def test_an_xray_has_only_its_spacing_and_is_on_its_own_grid(tmp_path):
    study = open_study(write_dicom(tmp_path / "x", phantoms.xray_dataset(PixelSpacing=[2, 3])))
    geometry, labels = study.geometry, study.image()[None] > 0.5
    assert (geometry.row_spacing_mm, geometry.column_spacing_mm, geometry.grid) == (2, 3, None)
    np.testing.assert_array_equal(geometry.to_file_grid(labels), labels)


def test_a_label_map_of_another_shape_is_not_placed(tmp_path):
    geometry = open_study(phantoms.write_nifti(tmp_path / "x.nii", CT)).geometry
    with pytest.raises(ValueError, match="shape"):
        geometry.to_file_grid(CT[1:])


@pytest.mark.parametrize(
    ("steps", "gaps"),
    [([2, 2, 2, 2, 6, 6, 2, 2, 2], [4, 5]), ([2] * 5 + [5] * 5, []), ([4, 2, 2, 2], [0])],
)
def test_a_gap_is_no_change_of_step_and_the_notes_agree(tmp_path, steps, gaps):
    assert np.flatnonzero(is_gap(np.array(steps, float))).tolist() == gaps
    slices = ct_datasets(CT[: len(steps) + 1])
    for dataset, depth in zip(slices, np.cumsum([0, *steps]), strict=True):
        dataset.ImagePositionPatient[2] = -float(depth)
    (note,) = open_study(write_series(tmp_path, slices)).notes
    assert [index for index in range(len(steps)) if f"after slice {index + 1}" in note] == gaps


def test_dicom_is_read_without_importing_nibabel(tmp_path):
    code = "import sys, lunglens.read as r; r.open_study(sys.argv[1]).image(); print(*sys.modules)"
    command = [sys.executable, "-c", code, write_series(tmp_path, ct_datasets(CT))]
    assert "nibabel" not in subprocess.check_output(command, text=True).split()
