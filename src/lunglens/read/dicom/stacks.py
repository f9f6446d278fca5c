"""Sorting one CT series into stacks: parallel slices in order of position, each location once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np

from lunglens.errors import ReadError
from lunglens.geometry.volume import SAME_POSITION_MM, Floats
from lunglens.read.dicom.header import Frame, locations_mm
from lunglens.read.dicom.similarity import Thumbnails

# isort: split
# dicom_file must import pydicom first.
from pydicom.uid import HTJ2K, JPEG2000, JPEGBaseline8Bit, JPEGExtended12Bit, JPEGLSNearLossless

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

SAME_DIRECTION = 0.01  # in each direction cosine
FEWEST_IN_ACQUISITION = 3
# Mean differences between thumbnails: one body's slices 8 mm apart reach 75, two bodies' start
# at 120, and from one pair of neighbours to the next they change by under a factor of 1.8.
OTHER_BODY_HU = 80
SUDDEN_CHANGE = 2
LOSSY_SYNTAXES = (JPEGBaseline8Bit, JPEGExtended12Bit, JPEGLSNearLossless, JPEG2000, HTJ2K)
EXPORT_APART = "The series holds two acquisitions or two people; export them apart."


def _field_of_view(frame: Frame) -> Hashable:
    """Return the pixel spacing, and where the corner lies on the axes that the image follows."""
    x, y, z, *down = frame.orientation
    shares = [a * a + b * b for a, b in zip((x, y, z), down, strict=True)]
    across = shares.index(min(shares))
    return frame.spacing, *(round(mm) for axis, mm in enumerate(frame.position) if axis != across)


# What may tell two acquisitions in one series apart, in the order tried.
SPLIT_KEYS: dict[str, Callable[[Frame], Hashable]] = {
    "acquisition": lambda frame: frame.acquisition,
    "kernel": lambda frame: frame.reconstruction,
    "description": lambda frame: frame.header.tags.series_description,
    "time": lambda frame: frame.header.time,
    "field of view": _field_of_view,
    "patient details": lambda frame: frame.header.person,
    "folder": lambda frame: frame.header.file.folder,
    "file": lambda frame: frame.header.file.source,  # of multi-frame files
}
PROTOCOL_KEYS = (
    "acquisition",
    "kernel",
    "description",
)  # these part even images that look the same


@dataclass
class Stack:
    frames: list[Frame]  # along the normal
    locations_mm: Floats
    copies: list[tuple[Frame, Frame]] = field(default_factory=list)  # each with its original
    notes: tuple[str, ...] = ()


def parallel_groups(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group frames of one size and orientation, the largest group first."""
    groups: dict[Hashable, list[Frame]] = {}
    for alike in grouped(frames, lambda frame: (frame.header.shape, frame.orientation)).values():
        first = alike[0]
        near = (
            key
            for key, group in groups.items()
            if group[0].header.shape == first.header.shape
            and all(
                abs(a - b) < SAME_DIRECTION
                for a, b in zip(group[0].orientation, first.orientation, strict=True)
            )
        )
        groups.setdefault(next(near, len(groups)), []).extend(alike)
    return sorted(groups.values(), key=len, reverse=True)


def stacks(frames: Sequence[Frame], thumbnails: Thumbnails) -> list[Stack]:
    """Return the one stack that parallel frames make, or one per acquisition or person."""
    whole = _stack(frames)
    shared = np.flatnonzero(np.diff(whole.locations_mm) < SAME_POSITION_MM)
    if not len(shared):
        return _split_interleaved(whole, thumbnails)
    layers = max(map(len, _by_location(whole.frames, whole.locations_mm)))
    one_location = layers == len(whole.frames)
    if not one_location and (parts := _split_coincident(frames, PROTOCOL_KEYS, layers, thumbnails)):
        return parts
    if _drop_resent(whole, thumbnails):
        return _split_interleaved(whole, thumbnails)
    if one_location:
        note = f"The series holds {layers} different images at this position."
        parts = [Stack([frame], whole.locations_mm[:1], notes=(note,)) for frame in whole.frames]
        parts[0].copies = whole.copies
        return parts
    if parts := _split_coincident(
        frames, list(SPLIT_KEYS)[len(PROTOCOL_KEYS) :], layers, thumbnails
    ):
        return parts
    first, second = (whole.frames[shared[0] + offset] for offset in (0, 1))
    raise ReadError(
        f"The slices {first.name} and {second.name} share the position "
        f"{whole.locations_mm[shared[0]]:g} mm. {EXPORT_APART}"
    )


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _split(frames: Sequence[Frame], split_key: str) -> list[Stack]:
    groups = grouped(frames, SPLIT_KEYS[split_key])
    # By value where it means something, so that the order of the files does not matter.
    keys = sorted(groups, key=str) if split_key in PROTOCOL_KEYS else groups
    parts = [_stack(groups[key]) for key in keys]
    for number, part in enumerate(parts, 1):
        part.notes = (
            f"The series holds {len(parts)} acquisitions, told apart by {split_key}; "
            f"this is number {number}.",
        )
    return parts


def _split_coincident(
    frames: Sequence[Frame], split_keys: Sequence[str], layers: int, thumbnails: Thumbnails
) -> list[Stack]:
    """Split by the first key that leaves each location once in each part, if any does."""
    for split_key in split_keys:
        if 1 < len(set(map(SPLIT_KEYS[split_key], frames))) <= layers:
            parts = _split(frames, split_key)
            if all(_drop_resent(part, thumbnails) and len(part.frames) > 1 for part in parts):
                return parts
    return []


def _drop_resent(stack: Stack, thumbnails: Thumbnails) -> bool:
    """Keep one image at each location, if the others there are the same but for a small change."""
    locations = list(_by_location(stack.frames, stack.locations_mm))
    for together in locations:
        together.sort(key=lambda frame: frame.header.syntax in LOSSY_SYNTAXES)
    resent = [(copy, original) for original, *copies in locations for copy in copies]
    if not all(thumbnails.are_one_image(*pair) for pair in resent):
        return False
    if changed := [pair for pair in resent if thumbnails.mean_difference_hu(*pair)]:
        copy, original = (frame.name for frame in changed[0])
        more = f" So it is with {len(changed) - 1} more." if len(changed) > 1 else ""
        stack.notes += (f"{copy} repeats {original} with a small change, and was not read.{more}",)
    stack.locations_mm = stack.locations_mm[np.cumsum([0, *map(len, locations[:-1])])]
    stack.frames = [together[0] for together in locations]
    stack.copies += resent
    return True


def _split_interleaved(whole: Stack, thumbnails: Thumbnails) -> list[Stack]:
    """Part passes or people whose slices lie between or after each other's."""
    for split_key, value in SPLIT_KEYS.items():
        values = list(map(value, whole.frames))
        if not 1 < len(set(values)) <= len(values) / 2:
            continue
        parts = _split(whole.frames, split_key)
        if (
            _overlap(parts)
            if split_key == "acquisition"
            else _changes_body(whole.frames, values, thumbnails)
        ):
            parts[0].copies = whole.copies
            return parts
    _check_alternation(whole, thumbnails)
    return [whole]


def _changes_body(frames: list[Frame], values: list[Hashable], thumbnails: Thumbnails) -> bool:
    """Say whether the picture jumps where slices with one value first meet those with another."""
    met = set()
    for after in range(1, len(frames)):
        before, pair = after - 1, frozenset(values[after - 1 : after + 1])
        if len(pair) == 1 or pair in met:
            continue
        met.add(pair)
        usual = [OTHER_BODY_HU / SUDDEN_CHANGE]
        for end, onwards in ((before, range(before)[::-1]), (after, range(after + 1, len(frames)))):
            for other in islice((i for i in onwards if values[i] == values[end]), 1):
                usual.append(thumbnails.mean_difference_hu(frames[end], frames[other]))
        jump = thumbnails.mean_difference_hu(frames[before], frames[after])
        if jump > SUDDEN_CHANGE * max(usual):
            return True
    return False


def _check_alternation(stack: Stack, thumbnails: Thumbnails) -> None:
    """Raise a ReadError if two bodies take turns. Only a series that is irregular is looked at."""
    frames, steps = stack.frames, np.diff(stack.locations_mm)
    instances = {(frame.header.instance_uid, frame.number) for frame in frames}
    if len(frames) < 4 or (len(instances) == len(frames) and np.ptp(steps) < 2 * SAME_POSITION_MM):
        return
    shortest = int(np.argmin(steps[1:] + steps[:-1]))
    first, second, third = frames[shortest : shortest + 3]
    differ = thumbnails.mean_difference_hu
    if differ(first, second) > max(OTHER_BODY_HU, SUDDEN_CHANGE * differ(first, third)):
        raise ReadError(
            f"The neighbouring slices {first.name} and {second.name} do not show "
            f"the same body. {EXPORT_APART}"
        )


def _overlap(parts: list[Stack]) -> bool:
    """Tell repeated passes over the chest from one pass that was made in several steps."""
    if len(parts) < 2 or min(len(part.frames) for part in parts) < FEWEST_IN_ACQUISITION:
        return False
    common = min(part.locations_mm[-1] for part in parts) - max(
        part.locations_mm[0] for part in parts
    )
    return bool(common > min(np.ptp(part.locations_mm) for part in parts) / 2)


def _by_location(frames: list[Frame], locations: Floats) -> Iterator[list[Frame]]:
    starts = np.flatnonzero(np.diff(locations) >= SAME_POSITION_MM) + 1
    for start, end in pairwise([0, *starts, len(frames)]):
        yield frames[start:end]


def _stack(frames: Sequence[Frame]) -> Stack:
    """Sort the frames, and set aside those whose pixel data repeats another's byte for byte."""
    locations = locations_mm(frames)
    order = np.argsort(locations, kind="stable")
    kept: list[Frame] = []
    copies = []
    for together in _by_location([frames[index] for index in order], locations[order]):
        originals: dict[Hashable, Frame] = {}
        for frame in together:
            content = (frame.header.pixel_digest(), frame.number) if len(together) > 1 else None
            if (original := originals.setdefault(content, frame)) is not frame:
                copies.append((frame, original))
        kept += originals.values()
    return Stack(kept, locations_mm([frames[0], *kept])[1:], copies)
