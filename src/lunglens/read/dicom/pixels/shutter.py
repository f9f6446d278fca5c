"""The display shutters of a radiograph (DICOM PS3.3, C.7.6.11)."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from lunglens.geometry.placement import Placement
from lunglens.read.dicom.file import numbers, of_frame, text
from lunglens.read.pixels.anatomy import (
    CLEAR_GAIN,
    LEAST_CHEST,
    Lut,
    Mask,
    chest_correlation,
    thumbnail,
)
from lunglens.read.pixels.film import EDGE_STEP, find_film

if TYPE_CHECKING:
    from pydicom import Dataset

EDGES = ("LeftVertical", "UpperHorizontal", "RightVertical", "LowerHorizontal")
LUNG_FIELDS = Placement.of_region((0.1, 0.1, 0.9, 0.85))  # where they may lie in a film
MOST_HIDDEN = 0.05  # of the anatomy there; a round shutter takes a little off the corners
TWO_FILMS_WIDE = 1.7  # width over height; no single chest is so wide
WHOLE_CHEST = 0.65  # of `chest_correlation`: most films reach it, and few that are cut

SHUTTER_IGNORED = (
    "The display shutter would hide part of the chest, so the whole image was screened."
)


def shutter_opening(dataset: "Dataset", shape: tuple[int, ...]) -> Mask | None:
    """Return the pixels that all shutters leave open, or None if there is nothing to obey."""
    source = of_frame(dataset, 0, "FrameDisplayShutterSequence")
    size = np.array([dataset.Columns, dataset.Rows], float)
    names = text(source, "ShutterShape").upper().split("\\")
    masks = [_opening(source, name.strip(), size, shape) for name in names if name]
    if not (valid := [mask for mask in masks if mask is not None]):
        return None
    shown: Mask = np.logical_and.reduce(valid)
    return shown if shown.any() and not shown.all() else None


def _opening(
    source: "Dataset", shape: str, size: NDArray[np.float64], decoded_shape: tuple[int, ...]
) -> Mask | None:
    """Draw one shutter. Its pairs are row then column, count from 1 and lie in the opening."""
    mask, scale = Image.new("1", list(decoded_shape[::-1])), decoded_shape[::-1] / size
    draw = ImageDraw.Draw(mask)

    def placed(points: Any) -> list[tuple[float, float]]:
        # Far outside the image, Pillow's integers overflow.
        inside = np.clip(np.reshape(points, (-1, 2)), -4 * size, 5 * size)
        return [(x, y) for x, y in np.floor((inside - 0.5) * scale).tolist()]

    edges = [edge for name in EDGES for edge in numbers(source, f"Shutter{name}Edge")]
    centre = np.array(numbers(source, "CenterOfCircularShutter")[::-1])
    radius = numbers(source, "RadiusOfCircularShutter")
    vertices = numbers(source, "VerticesOfThePolygonalShutter")[::-1]
    # A pixel that the rim runs through may hold the surroundings' white, and is hidden.
    if shape == "RECTANGULAR" and len(edges) == 4:
        rim = int(scale.min() == 1)
        draw.rectangle(placed(np.sort(np.reshape(edges, (2, 2)), axis=0)), 1, rim)
    elif shape == "CIRCULAR" and len(centre) == 2 and len(radius) == 1:
        reach = abs(radius[0]) * np.array([1, _pixel_aspect(source)])  # it counts along a row
        draw.ellipse(placed([centre - reach, centre + reach]), 1, 0, 2)
    elif shape == "POLYGONAL" and len(vertices) >= 6 and len(vertices) % 2 == 0:
        corners = placed(vertices)
        draw.polygon(corners, 1)
        for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
            if scale.min() < 1 or (start[0] != end[0] and start[1] != end[1]):
                draw.line([start, end], 0, 3)
    return np.asarray(mask) if mask.getbbox() else None


def _pixel_aspect(dataset: "Dataset") -> float:
    """Return a pixel's width over its height."""
    for keyword in ("PixelAspectRatio", "ImagerPixelSpacing", "PixelSpacing"):
        if len(sides := numbers(dataset, keyword)) == 2 and min(sides) > 0:
            return sides[1] / sides[0]
    return 1


def hides_chest(stored: NDArray[Any], shown: Mask, to_greys: Lut) -> bool:
    """Say whether a shutter cuts through the chest, as one does that outlived a resizing."""
    greys, anatomy, _ = thumbnail(stored, to_greys)
    is_open = np.asarray(Image.fromarray(shown).resize(greys.shape[::-1]))
    film = find_film(stored, to_greys) or Placement()
    fields = film.narrowed(LUNG_FIELDS).drawn_back(np.ones((1, 1), np.uint8), is_open.shape)
    chest = anatomy & (fields > 0)
    if (chest & ~is_open).sum() <= MOST_HIDDEN * chest.sum():
        return False
    if not is_open.any():
        return True
    # What it hides may as well be clutter, or a second image, around a whole chest.
    inside = chest_correlation(Placement.around(is_open).cut(greys))
    width, height = film.size_in(greys.shape)
    is_better = inside > chest_correlation(film.cut(greys)) + CLEAR_GAIN
    if inside > LEAST_CHEST and (is_better or width > TWO_FILMS_WIDE * height):
        return False
    if inside < WHOLE_CHEST:
        return True
    # What it hides is no part of this chest if the picture itself breaks off all along it.
    for lines, opening in ((greys, is_open), (greys.T, is_open.T)):
        steps = np.abs(lines[2:] - lines[:-2])
        for crossing in (opening[2:] & ~opening[:-2], opening[:-2] & ~opening[2:]):
            if crossing.any() and np.median(steps[crossing]) < EDGE_STEP:
                return True
    return False
