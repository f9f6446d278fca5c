"""PNG, JPEG, TIFF, WebP and the like, through Pillow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lunglens.errors import ReadError
from lunglens.read import tones
from lunglens.read.files import File, reading, short_id
from lunglens.read.limits import MOST_PIXELS, check_size
from lunglens.study import Kind, Pixels, Study

FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "JPEG2000")
TIFF_PHOTOMETRIC, WHITE_IS_ZERO = 262, 0


@contextmanager
def opened(file: File) -> Iterator[Image.Image]:
    """Open a picture and check its header; no pixel is decoded."""
    with file.open() as stream:
        try:
            image = Image.open(stream, formats=FORMATS)
        except Image.DecompressionBombError:
            raise ReadError(f"The image is past the limit of {MOST_PIXELS:,} pixels.") from None
        except UnidentifiedImageError:
            raise ReadError("The picture is damaged, cut short or of a rare type.") from None
        check_size(image.height, image.width)
        yield image


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def values(image: Image.Image) -> Pixels:
    """Decode an open picture to its grey values, upright, with transparent parts black."""
    # Pillow turns such TIFFs round only at 8 bits or fewer.
    negative = getattr(image, "tag_v2", {}).get(TIFF_PHOTOMETRIC) == WHITE_IS_ZERO
    ImageOps.exif_transpose(image, in_place=True)
    if is_deep(image):
        pixels = tones.finite(np.array(image, np.float32))
        return pixels.max() - pixels if negative else pixels
    # A colour key is left alone: it would punch holes wherever the anatomy has that grey.
    if image.mode not in ("LA", "RGBA", "PA"):
        image.info.pop("transparency", None)
        return np.array(image.convert("L"), np.float32)
    grey, alpha = image.convert("RGBA").convert("LA").split()
    pixels = np.array(grey, np.float32)
    if alpha.getbbox():  # some writers leave the whole channel at zero
        pixels *= np.asarray(alpha) / np.float32(255)
    return pixels


@dataclass(frozen=True)
class PictureDecoder:
    """Decodes an X-ray, or CT slices in the units that their study states."""

    files: tuple[File, ...]
    ct_scale: tones.CtScale | None

    def __call__(self, indices: Sequence[int]) -> Iterator[Pixels]:
        for index in indices:
            with reading(self.files[index].name), opened(self.files[index]) as image:
                pixels = values(image)
            yield tones.in_units(pixels, self.ct_scale)


def picture_study(
    files: Sequence[File], source: str, kind: Kind, notes: tuple[str, ...] = ()
) -> Study:
    """Return one picture, or the slices of a scan in order, as a study."""
    middle = files[len(files) // 2]
    scale: tones.CtScale | None = None
    with opened(middle) as image:
        check_size(image.height, image.width, len(files))
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ReadError("The picture has several pages or frames; save each as its own file.")
        if kind != "xray":
            scale = tones.ct_scale(values(image)) if is_deep(image) else tones.EIGHT_BIT
    return Study(
        id=short_id(kind, middle.digest(), [(file.name, file.size) for file in files]),
        source=source,
        kind=kind,
        units=scale.units if scale else "display",
        files=tuple(file.source for file in files),
        decoder=PictureDecoder(tuple(files), scale),
        notes=notes,
    )
