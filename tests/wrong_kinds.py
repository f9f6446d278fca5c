"""Real images that are not of the chest, from the packages that ship them, as 8-bit pictures.

The detector's design was chosen on TUNING alone. HELD_OUT was set aside beforehand.
"""

from importlib.resources import files

import nibabel
import numpy as np
from PIL import Image

import lunglens.read.dicom.file  # noqa: F401  (must come before pydicom)

# isort: split
import pydicom

from tests.phantoms import lung_window

PACKAGES = {
    "skimage": "data",
    "data_store": "data",  # pydicom-data
    "pydicom": "data/test_files",
    "nibabel": "tests/data",
}
TUNING = {
    "photo": "astronaut.png camera.png coffee.png coins.png horse.png moon.png rocket.jpg",
    "texture or page": "brick.png grass.png page.png",
    "microscopy": "cell.png ihc.png",
    "ultrasound": "US1_UNCR.dcm OBXXXX1A.dcm",
    "MR": "MR2_UNCR.dcm MR_small.dcm",
    "head CT": "693_UNCR.dcm",
}
HELD_OUT = {
    "photo": "chelsea.png clock_motion.png motorcycle_left.png hubble_deep_field.jpg "
    "OT-PAL-8-face.dcm",
    "texture or page": "gravel.png text.png chessboard_GRAY.png color.png logo.png SC_rgb.dcm "
    "mlut_18.dcm",
    "retina": "retina.jpg microaneurysms.png",
    "ultrasound": "gdcm-US-ALOKA-16.dcm color-px.dcm JPGLosslessP14SV1_1s_1f_8b.dcm",
    "MR": "MR-SIEMENS-DICOM-WithOverlays.dcm emri_small.dcm anatomical.nii example4d.nii.gz",
    "head CT": "J2K_pixelrep_mismatch.dcm eCT_Supplemental.dcm phantom.png",
    "other CT": "CT_small.dcm explicit_VR-UN.dcm",
    "limb X-ray": "RG3_UNCR.dcm",
    "bone scan": "JPEG2000_UNC.dcm",
}


def names(kinds):
    return [name for group in kinds.values() for name in group.split()]


def path_of(name):
    candidates = (files(package) / folder / name for package, folder in PACKAGES.items())
    return next(path for path in candidates if path.is_file())


def picture(name):
    """Return the image as a viewer would export it; CT in a lung window."""
    path = path_of(name)
    if ".nii" in name:
        volume = nibabel.load(path).get_fdata()
        pixels = np.rot90(np.atleast_3d(volume[:, :, volume.shape[2] // 2])[..., 0])
    elif name.endswith(".dcm"):
        dataset = pydicom.dcmread(path, force=True)
        dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        pixels = pydicom.pixels.pixel_array(dataset, index=0)
        if dataset.get("Modality") == "CT":
            rescale = dataset.get("SharedFunctionalGroupsSequence")
            rescale = rescale[0].PixelValueTransformationSequence[0] if rescale else dataset
            return lung_window(pydicom.pixels.apply_rescale(pixels, rescale))
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, dataset)
        pixels = np.atleast_3d(pixels).mean(axis=2)
        pixels *= -1 if dataset.PhotometricInterpretation == "MONOCHROME1" else 1
    else:
        return np.array(Image.open(path).convert("L"))
    return np.rint((pixels - pixels.min()) * 255 / np.ptp(pixels)).astype(np.uint8)
