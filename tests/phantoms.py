"""Synthetic chests, the same on every run, and writers that put them in each container.

A phantom has no symmetry, so a flip or turn on any axis shows.
"""

import copy
import hashlib
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

PATIENT_NAME, PATIENT_ID = "Phantom^Chest", "PHANTOM-0001"
LESION = (0.45, 0.3)  # a place in the right lung: down and across, from 0 to 1
LPS_STEPS = np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]])  # of slice, row and column


def _blob(grid, centre, radii, softness=0.15):
    """Return 1 inside an ellipse and 0 outside, with a soft edge."""
    distance = np.sqrt(sum(((a - c) / r) ** 2 for a, c, r in zip(grid, centre, radii, strict=True)))
    return np.clip((1 - distance) / softness, 0, 1)


def xray(shape=(160, 144), *, seed=0, lesion=None):
    """Return a frontal chest in 8 bits. `lesion` is where to put an opacity, such as LESION."""
    rng = np.random.default_rng(seed)
    grid = y, x = np.meshgrid(*(np.linspace(0, 1, side) for side in shape), indexing="ij")
    jitter = rng.uniform(-0.02, 0.02, 4)
    trunk = _blob(grid, (0.75, 0.5), (0.85, 0.52), 0.3)
    lungs = _blob(grid, (0.45 + jitter[0], 0.31 + jitter[1]), (0.33, 0.17), 0.4)
    lungs += _blob(grid, (0.47 + jitter[2], 0.69 + jitter[3]), (0.33, 0.16), 0.4)
    lungs *= 1 - _blob(grid, (0.63, 0.57), (0.17, 0.19), 0.4)  # the heart
    image = trunk * (0.5 + 0.3 * y + 0.15 * np.exp(-(((x - 0.5) / 0.07) ** 2)))
    image += lungs * (0.04 * np.sin(55 * (y - (x - 0.5) ** 2)) - 0.38)
    if lesion:
        image += 0.4 * _blob(grid, lesion, (0.1, 0.1), 0.6)
    image += rng.normal(0, 0.01, shape)
    image += _blob(grid, (0.06, 0.9), (0.035, 0.035))  # the side marker
    return np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)


def ct(slices=20, size=64, *, seed=0, lesion=None):
    """Return a chest in HU, head first and front up. A lesion runs through the middle 60%."""
    rng = np.random.default_rng(seed)
    axes = (np.linspace(0, 1, slices + 2)[1:-1], *[np.linspace(0, 1, size)] * 2)
    grid = z, y, x = np.meshgrid(*axes, indexing="ij")
    jitter = rng.uniform(-0.015, 0.015, 2)
    lungs = _blob(grid, (0.55, 0.5, 0.31 + jitter[0]), (0.9, 0.24, 0.16))
    lungs += _blob(grid, (0.6, 0.52, 0.69 + jitter[1]), (0.9, 0.23, 0.14))
    lungs *= 1 - _blob(grid, (0.7, 0.4, 0.57), (0.45, 0.14, 0.14))  # the heart
    hu = -1000 + 1040 * _blob((y, x), (0.5, 0.5), (0.36, 0.47), 0.05) - 880 * lungs
    hu += (400 + 200 * z) * _blob((y, x), (0.73, 0.5), (0.07, 0.06))  # the spine
    if lesion:
        hu += 600 * lungs * _blob((y, x), lesion, (0.11, 0.11), 0.5) * (abs(z - 0.5) < 0.3)
    return np.rint(np.maximum(hu + rng.normal(0, 8, hu.shape), -1024)).astype(np.int16)


def lung_window(hu):
    """Return HU in 8 bits, at level -600 and width 1500."""
    return np.clip((hu + 1350.0) * 255 / 1500 + 0.5, 0, 255).astype(np.uint8)


def write_picture(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return Path(path)


def write_slice_pictures(folder, volume, suffix=".png"):
    """Write a scan in HU as lung-window pictures, numbered from 0."""
    for index, image in enumerate(lung_window(volume)):
        write_picture(Path(folder, f"{index}{suffix}"), image)
    return Path(folder)


def _uid(*parts):
    return uid.generate_uid(entropy_srcs=[repr(parts)])


def _image(sop_class, modality, pixels, key):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update(
        {
            "SOPClassUID": sop_class,
            "SOPInstanceUID": _uid("instance", key),
            "StudyInstanceUID": _uid("study", key),
            "SeriesInstanceUID": _uid("series", key),
            "Modality": modality,
            "PatientName": PATIENT_NAME,
            "PatientID": PATIENT_ID,
            "PatientAge": "050Y",
            "StudyDate": "20200401",
            "StudyTime": "120000",
            "SeriesNumber": 1,
            "InstanceNumber": 1,
            "BodyPartExamined": "CHEST",
        }
    )
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize, generate_instance_uid=False)
    return dataset


def _tagged(dataset, tags):
    """Set elements by keyword; None removes one."""
    for keyword, value in tags.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    return dataset


def _key(pixels, tags):
    return hashlib.sha256(pixels.tobytes() + repr(tags).encode()).hexdigest()


def xray_dataset(pixels=None, **tags):
    """Return a radiograph. Its UIDs follow from the pixels and the tags."""
    pixels = xray() if pixels is None else pixels
    dataset = _image(uid.ComputedRadiographyImageStorage, "CR", pixels, _key(pixels, tags))
    return _tagged(dataset, {"ViewPosition": "PA", "PixelSpacing": [2.2, 2.2], **tags})


def stored_as(volume, spacing_mm, axes, flips):
    """Return a volume as a file may store it, its first voxel's place, and its steps, in LPS."""
    steps, corner = LPS_STEPS * np.array(spacing_mm, float)[:, None], np.array([-160.0, -150, 40])
    for axis in flips:
        corner += steps[axis] * (volume.shape[axis] - 1)
        steps[axis] *= -1
    return np.flip(volume, tuple(flips)).transpose(axes), corner, steps[list(axes)]


def ct_datasets(volume=None, *, spacing_mm=(10, 5, 5), axes=(0, 1, 2), flips=(), **tags):
    """Return one data set per plane. `axes` (1, 0, 2) is coronal; `flips` (1, 2) is prone."""
    volume = ct() if volume is None else volume
    stored, corner, steps = stored_as(volume, spacing_mm, axes, flips)
    lengths, key = np.linalg.norm(steps, axis=1), _key(stored, tags)
    datasets = []
    for index, plane in enumerate(stored):
        dataset = _image(uid.CTImageStorage, "CT", (plane + 1024).astype(np.uint16), key)
        described = {
            "SOPInstanceUID": _uid("instance", key, index),
            "FrameOfReferenceUID": _uid("frame", key),
            "InstanceNumber": index + 1,
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ImagePositionPatient": (corner + index * steps[0]).round(3).tolist(),
            "ImageOrientationPatient": (steps / lengths[:, None])[[2, 1]].ravel().tolist(),
            "PixelSpacing": lengths[1:].tolist(),
            "SliceThickness": float(lengths[0]),
            "RescaleIntercept": -1024,
            "RescaleSlope": 1,
            "WindowCenter": 40,
            "WindowWidth": 400,
        }
        datasets.append(_tagged(dataset, described | tags))
    return datasets


def enhanced_ct_dataset(volume=None, **options):
    """Return one multi-frame data set, its frames out of order, each with its own rescale."""
    planes = ct_datasets(volume, **options)
    planes = planes[1::2] + planes[::2]

    def group(**sequences):
        return _tagged(Dataset(), {k: [_tagged(Dataset(), v)] for k, v in sequences.items()})

    dataset = copy.deepcopy(planes[0])
    dataset.SOPClassUID = uid.EnhancedCTImageStorage
    stored = [plane.pixel_array * (1 + n % 2) + n for n, plane in enumerate(planes)]
    dataset.set_pixel_data(np.array(stored), "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.SharedFunctionalGroupsSequence = [
        group(
            PixelMeasuresSequence={"PixelSpacing": dataset.PixelSpacing},
            PlaneOrientationSequence={"ImageOrientationPatient": dataset.ImageOrientationPatient},
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        group(
            PlanePositionSequence={"ImagePositionPatient": plane.ImagePositionPatient},
            PixelValueTransformationSequence={
                "RescaleSlope": 1 / (1 + n % 2),
                "RescaleIntercept": -1024 - n / (1 + n % 2),
            },
        )
        for n, plane in enumerate(planes)
    ]
    moved = (
        "PixelSpacing ImageOrientationPatient ImagePositionPatient RescaleSlope RescaleIntercept"
    )
    return _tagged(dataset, dict.fromkeys(moved.split()))


def write_dicom(path, dataset):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def write_series(folder, datasets, *, shuffle=None):
    """Write one file per data set. With a seed in `shuffle`, names and numbers are out of order."""
    count = len(datasets)
    order = range(count) if shuffle is None else np.random.default_rng(shuffle).permutation(count)
    for number, dataset in zip(order, datasets, strict=True):
        dataset.InstanceNumber = int(number) + 1
        write_dicom(Path(folder, f"IM{number}"), dataset)
    return Path(folder)


def nifti_image(volume=None, *, spacing_mm=(10, 5, 5), axes=(2, 1, 0), flips=(0,)):
    import nibabel

    stored, corner, steps = stored_as(ct() if volume is None else volume, spacing_mm, axes, flips)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*steps, corner]) * [[-1], [-1], [1]]  # NIfTI is RAS
    return nibabel.Nifti1Image(stored, affine)


def write_nifti(path, volume=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nifti_image(volume, **options).to_filename(path)
    return Path(path)


def write_zip(path, folder):
    return Path(shutil.make_archive(str(Path(path).with_suffix("")), "zip", folder))
