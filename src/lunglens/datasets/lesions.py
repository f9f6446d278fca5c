"""Where an example's lesions lie, from its mask or its boxes. docs/manifests.md has the rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.errors import ReadError
from lunglens.study import Box

Mask = NDArray[np.bool_]

# Greys mark lungs at 128 and lesions at 255. The ranges allow for lossy compression.
BACKGROUND_GREYS, LUNG_GREYS, LESION_GREYS = range(16), range(112, 145), range(224, 256)
LESION_FROM = 192
FIRST_LESION_LABEL, LAST_LABEL = 3, 4  # 1 and 2 are the lungs, as in lungmask
MOST_EXACT_VALUES = 8  # more come from compression or resampling
LEAST_LEVEL_SHARE = 0.02  # of the flat, marked pixels; a rarer grey is an artefact
TOUCHING, ENCLOSED = 0.1, 0.5  # the share of one region's outline that the other borders
STACKED = 0.3  # the share of columns that two regions have in common; lungs lie side by side
LEAST_LUNG_RATIO = 0.25  # of the smaller lung to the larger
# What a folder of label maps shows: 1 is lung, and 2 is in doubt, lesion, or the other lung.
UNSETTLED, LUNG_AND_LESION, TWO_LUNGS = 1, 2, 3
MOST_VOTES = 25  # masks whose shapes settle their folder, if more than half agree


def lesion_mask(
    mask: Path | None, boxes: Sequence[Box], shape: tuple[int, ...], *, label_map: int = 0
) -> Mask:
    """Return the lesions of an image of this shape. `label_map` is from `label_maps_among`."""
    lesions = np.zeros(shape, dtype=bool)
    if mask:
        marked = Image.fromarray(_lesions(mask, label_map))
        lesions |= np.asarray(marked.resize((shape[1], shape[0]), Image.Resampling.NEAREST))
    for box in boxes:
        if box.left >= shape[1] or box.top >= shape[0]:
            raise ReadError(
                f"the lesion box {tuple(box)} lies outside the {shape[1]} x {shape[0]} image. "
                "Give boxes in the pixels of the image as it is stored."
            )
        lesions[max(box.top, 0) : box.bottom, max(box.left, 0) : box.right] = True
    return lesions


def label_maps_among(masks: Iterable[Path | None]) -> dict[Path | None, int]:
    """Return the masks in folders of label maps, each with the convention of its folder.

    One mask may not show it: a healthy one looks binary, and an opaque lung like a second lung.
    """
    folders = defaultdict(list)
    for mask in filter(None, masks):
        folders[mask.parent].append(mask)
    return {mask: kind for own in folders.values() if (kind := _convention(own)) for mask in own}


def _convention(masks: list[Path]) -> int:
    votes = Counter[int]()
    for mask in masks:
        with suppress(ReadError):  # reported when it is used
            labels = _values(mask)[0]
            if labels.max() > LAST_LABEL or votes.total() == MOST_VOTES:
                break
            if labels.max() > 1:
                votes[_by_shape(labels) or UNSETTLED] += 1
    majority = (kind for kind, count in votes.items() if 2 * count > votes.total())
    return next(majority, UNSETTLED if votes else 0)


def _values(mask: Path) -> tuple[NDArray[Any], bool]:
    """Return a mask's labels or greys, and whether its format is lossy."""
    try:
        with Image.open(mask) as picture:
            values = np.asarray(picture if picture.mode in ("I", "I;16") else picture.convert("L"))
            if picture.mode == "P" and np.ptp(np.asarray(picture.convert("RGB")), axis=2).any():
                values = np.asarray(picture)  # the colours only show the labels
            return values, picture.format == "JPEG"
    except OSError as error:
        raise ReadError(f"the mask {mask} is not a readable picture.") from error


def _lesions(mask: Path, label_map: int) -> Mask:
    values, lossy = _values(mask)
    if (highest := int(values.max())) > 255:  # 16 bits
        values = np.ceil(values / 257).clip(max=255).astype(np.uint8)
    levels = [level for level in np.unique(values).tolist() if level]
    if len(levels) > MOST_EXACT_VALUES and highest not in BACKGROUND_GREYS:
        levels = _flat_levels(values) or [255]
    if not levels or all(level in LUNG_GREYS or level in LESION_GREYS for level in levels):
        return (values >= LESION_FROM) & any(level in LESION_GREYS for level in levels or [0])
    if len(levels) == 1 and not (label_map and highest < FIRST_LESION_LABEL):
        return values > levels[0] // 2
    if highest <= LAST_LABEL and not lossy:
        settled = label_map > UNSETTLED or highest == 1
        if convention := label_map if settled else _by_shape(values):
            return values >= (2 if convention == LUNG_AND_LESION else FIRST_LESION_LABEL)
    raise ReadError(
        f"the mask {mask} holds the values {', '.join(map(str, levels))}, and it is not clear "
        "which are lung and which lesion. Save it as a PNG with lesions at 255, lungs at 128 or 0."
    )


def _flat_levels(values: NDArray[Any]) -> list[int]:
    """Return the greys of a compressed mask's flat areas, without the ringing at their edges."""
    corner = values[:-2, :-2]
    flat = (corner == values[2:, 2:]) & (corner == values[2:, :-2]) & (corner == values[:-2, 2:])
    counts = np.bincount(corner[flat & (corner >= BACKGROUND_GREYS.stop)])
    common = np.flatnonzero(counts > LEAST_LEVEL_SHARE * counts.sum()).tolist()
    levels = [
        b for a, b in zip([0, *common], common, strict=False) if b - a not in BACKGROUND_GREYS
    ]
    return [*levels, 255] if values.max() >= LESION_GREYS.start else levels  # too small to be flat


def _by_shape(labels: NDArray[Any]) -> int | None:
    """1 and 2 are either the two lungs, or lung and the lesions in it. Their shapes tell which."""
    from scipy.ndimage import binary_dilation  # slow to import

    first, second, lesions = labels == 1, labels == 2, labels >= FIRST_LESION_LABEL
    if not (first.any() and second.any()):
        return TWO_LUNGS if lesions.any() else None
    pairs = (first, second), (second, first)
    bordered = max(other[binary_dilation(one) & ~one].mean() for one, other in pairs)
    stacked = max(other.any(axis=0)[one.any(axis=0)].mean() for one, other in pairs)
    nested = bordered >= ENCLOSED or (bordered >= TOUCHING and stacked >= STACKED)
    if lesions.any():
        return None if nested else TWO_LUNGS
    if nested:
        return LUNG_AND_LESION
    smaller, larger = sorted((first.sum(), second.sum()))
    return TWO_LUNGS if bordered < TOUCHING and smaller >= LEAST_LUNG_RATIO * larger else None
