"""How much input is accepted. Each limit lies well above real use; docs/inputs.md lists them."""

from lunglens.errors import ReadError

GIB = 1 << 30

MOST_PIXELS = 8192 * 8192  # in one image; the largest radiographs have about 4,300 x 4,300
MOST_SLICES = 10_000  # in one scan; a whole body in thin slices has about 3,000
MOST_VOXELS = 4096 * 1024 * 1024  # in one scan
FEWEST_PLANES = 16  # fewer coronal or sagittal planes make no axial image
MOST_FOLDER_DEPTH = 64
MOST_ZIP_DEPTH = 3  # a zip in a zip in a zip
MOST_ZIP_ENTRIES = 1_000_000
MOST_ZIP_BYTES = 200 * GIB  # unpacked, with the zips inside it
MOST_UNPACKED_BYTES = 16 * GIB  # one file in a zip, or one gzipped NIfTI
MOST_PACKING = 500  # unpacked over packed size; images reach about 10, a run of zeros 1,000
PACKING_COUNTS_FROM = GIB // 4  # smaller files may pack as well as they like
MOST_DEFLATED_BYTES = GIB // 2  # one deflated DICOM file, which must be inflated whole


def check_packing(unpacked: int, packed: int) -> None:
    """Raise a ReadError for a small file that would fill the disk."""
    if unpacked > MOST_UNPACKED_BYTES:
        raise ReadError(f"The file unpacks past the limit of {MOST_UNPACKED_BYTES // GIB} GiB.")
    if unpacked > max(PACKING_COUNTS_FROM, MOST_PACKING * packed):
        raise ReadError(f"The file unpacks past the limit of {MOST_PACKING} times its packed size.")


def check_size(rows: int, columns: int, slices: int = 1) -> None:
    """Raise a ReadError for an image or scan that is empty or past the limits."""
    size = f"{columns:,} x {rows:,}"
    if min(rows, columns, slices) < 1:
        raise ReadError("The image has no pixels.")
    if rows * columns > MOST_PIXELS:
        raise ReadError(f"The image is {size}, past the limit of {MOST_PIXELS:,} pixels.")
    if slices > MOST_SLICES:
        raise ReadError(f"The scan has {slices:,} slices, past the limit of {MOST_SLICES:,}.")
    if rows * columns * slices > MOST_VOXELS:
        raise ReadError(
            f"The scan is {size} x {slices:,}, past the limit of {MOST_VOXELS:,} voxels."
        )
