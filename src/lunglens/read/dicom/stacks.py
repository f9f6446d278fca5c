"""Sorting one CT series into stacks: parallel slices in order of position, each location once."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np
from pydicom.uid import HTJ2K, JPEG2000, JPEGBaseline8Bit, JPEGExtended12Bit, JPEGLSNearLossless

from lunglens.errors import ReadError
from lunglens.geometry.volume import SAME_POSITION_MM
from lunglens.read.dicom.header import Frame, locations_mm
from lunglens.read.dicom.similarity import OTHER_BODY_HU, Thumbnails

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

SAME_DIRECTION = 0.01  # in each direction cosine
FEWEST_IN_ACQUISITION = 3
MOST_PROBED_JOINS = 8  # each costs four decoded slices
SUDDEN_CHANGE = 2  # from one pair of neighbours to the next, one body changes by under 1.8 times
LOSSY_SYNTAXES = (JPEGBaseline8Bit, JPEGExtended12Bit, JPEGLSNearLossless, JPEG2000, HTJ2K)
EXPORT_APART = "The series holds two acquisitions or two people; export them apart."


def _field_of_view(frame: Frame) -> Hashable:
    """Return the pixel spacing, and where the corner lies on the axes that the image follows."""
    x, y, z, *down = frame.orientation
    shares = [a * a + b * b for a, b in zip((x, y, z), down, strict=True)]
    across = shares.index(min(shares))
    return frame.spacing, *(round(mm) for axis, mm in enumerate(frame.position) if axis != across)


# What may separate two acquisitions or people in one series, in the order tried.
SPLIT_KEYS: dict[str, Callable[[Frame], Hashable]] = {
    "acquisition": lambda frame: frame.acquisition,
    "kernel": lambda frame: frame.reconstruction,
    "description": lambda frame: frame.header.tags.series_description,
    "time": lambda frame: frame.header.time,
    "field of view": _field_of_view,
    "patient details": lambda frame: frame.header.person,
    "folder": lambda frame: frame.header.file.folder,
    "file name": lambda frame: re.sub(r"\d+(?=\D*$)", "", frame.header.file.name),
    "file": lambda frame: frame.header.file.source,  # of multi-frame files
}
PROTOCOL_KEYS = ("acquisition", "kernel", "description")  # these part even images that look alike
OTHER_KEYS = tuple(key for key in SPLIT_KEYS if key not in PROTOCOL_KEYS)


@dataclass
class Stack:
    frames: list[Frame]  # along the normal
    copies: list[tuple[Frame, Frame]] = field(default_factory=list)  # each with its original
    notes: tuple[str, ...] = ()


def parallel_groups(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group frames of one size and orientation, the largest group first."""
    groups: list[list[Frame]] = []
    for (shape, cosines), alike in grouped(
        frames, lambda f: (f.header.shape, f.orientation)
    ).items():
        for group in groups:
            turn = max(abs(a - b) for a, b in zip(group[0].orientation, cosines, strict=True))
            if group[0].header.shape == shape and turn < SAME_DIRECTION:
                group += alike
                break
        else:
            groups.append(alike)
    return sorted(groups, key=len, reverse=True)


def stacks(frames: Sequence[Frame], thumbnails: Thumbnails) -> list[Stack]:
    """Return the one stack that parallel frames make, or one per acquisition or person."""
    whole = _stack(frames)
    crowded = max(_by_location(whole.frames), key=len)
    layers, one_location = len(crowded), len(crowded) == len(whole.frames)
    if not one_location and (parts := _split_coincident(frames, PROTOCOL_KEYS, layers, thumbnails)):
        return parts
    if _drop_resent(whole, thumbnails):
        parts = _split_interleaved(whole, thumbnails)
    elif one_location:
        note = f"The series holds {layers} different images at this position."
        parts = [Stack([frame], notes=(note,)) for frame in whole.frames]
    elif parts := _split_coincident(frames, OTHER_KEYS, layers, thumbnails):
        return parts
    elif not (parts := _split_by_body(whole.frames, layers, thumbnails)):
        raise ReadError(
            f"The slices {crowded[0].name} and {crowded[1].name} share the position "
            f"{locations_mm(crowded)[0]:g} mm. {EXPORT_APART}"
        )
    parts[0].copies = whole.copies
    return parts


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _split(frames: Sequence[Frame], split_key: str) -> list[Stack]:
    groups = grouped(frames, SPLIT_KEYS[split_key])
    # By value where it means something, so that the order of the files does not matter.
    keys = sorted(groups, key=str) if split_key in PROTOCOL_KEYS else groups
    return _numbered([groups[key] for key in keys], split_key)


def _numbered(parts: list[list[Frame]], sign: str) -> list[Stack]:
    note = f"The series holds {len(parts)} acquisitions, separated by {sign}; this is number"
    return [_stack(part, (f"{note} {number}.",)) for number, part in enumerate(parts, 1)]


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
    locations = _by_location(stack.frames)
    for together in locations:
        together.sort(key=lambda frame: frame.header.syntax in LOSSY_SYNTAXES)
    resent = [(copy, original) for original, *copies in locations for copy in copies]
    if not all(thumbnails.are_one_image(*pair) for pair in resent):
        return False
    if changed := [pair for pair in resent if thumbnails.mean_difference_hu(*pair)]:
        copy, original = (frame.name for frame in changed[0])
        more = f" So it is with {len(changed) - 1} more." if len(changed) > 1 else ""
        stack.notes += (f"{copy} repeats {original} with a small change, and was not read.{more}",)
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
            return parts
    frames = whole.frames
    is_numbered_twice = any(
        1 < len({(getattr(frame.header, name), frame.number) for frame in frames}) < len(frames)
        for name in ("instance_uid", "instance_number")
    )
    unlike = _alternating_pair(frames, thumbnails)
    if (is_numbered_twice or unlike) and (parts := _split_by_body(frames, 2, thumbnails)):
        return parts
    if unlike:
        raise ReadError(f"The neighbouring slices {unlike} show two bodies. {EXPORT_APART}")
    return [whole]


def _split_by_body(frames: list[Frame], most: int, thumbnails: Thumbnails) -> list[Stack]:
    """Follow each body from slice to slice, which decodes them all. No stacks if in any doubt."""
    bodies: list[list[Frame]] = []
    for together in _by_location(frames):
        for frame in together:
            fitting = [body for body in bodies if not thumbnails.are_two_bodies(body[-1], frame)]
            if not fitting:
                bodies.append([frame])
                continue
            differences = [thumbnails.mean_difference_hu(body[-1], frame) for body in fitting]
            body = fitting[np.argmin(differences)]
            nearest, second, *_ = np.sort([*differences, np.inf])
            if len(bodies) > most or not second > SUDDEN_CHANGE * nearest or body[-1] in together:
                return []
            body.append(frame)
    is_clear = 1 < len(bodies) <= most and min(map(len, bodies)) >= FEWEST_IN_ACQUISITION
    return _numbered(bodies, "their pixels") if is_clear else []


def _changes_body(frames: list[Frame], values: list[Hashable], thumbnails: Thumbnails) -> bool:
    """Say whether the picture jumps where slices with one value first meet those with another."""
    met: set[frozenset[Hashable]] = set()
    for after in range(1, len(frames)):
        before, pair = after - 1, frozenset(values[after - 1 : after + 1])
        if len(pair) == 1 or pair in met or len(met) == MOST_PROBED_JOINS:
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


def _alternating_pair(frames: list[Frame], thumbnails: Thumbnails) -> str | None:
    """Name two slices that show bodies taking turns. Only an irregular series is looked at."""
    steps = np.diff(locations_mm(frames))
    instances = {(frame.header.instance_uid, frame.number) for frame in frames}
    if len(frames) < 4 or (len(instances) == len(frames) and np.ptp(steps) < 2 * SAME_POSITION_MM):
        return None
    shortest = int(np.argmin(steps[1:] + steps[:-1]))
    first, second, third = frames[shortest : shortest + 3]
    differ = thumbnails.mean_difference_hu
    is_other = differ(first, second) > max(OTHER_BODY_HU, SUDDEN_CHANGE * differ(first, third))
    return f"{first.name} and {second.name}" if is_other else None


def _overlap(parts: list[Stack]) -> bool:
    """Distinguish repeated passes over the chest from one pass that was made in several steps."""
    starts, ends = np.transpose([locations_mm(part.frames)[[0, -1]] for part in parts])
    are_passes = min(len(part.frames) for part in parts) >= FEWEST_IN_ACQUISITION
    return are_passes and bool(ends.min() - starts.max() > (ends - starts).min() / 2)


def _by_location(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Return the frames at each location, along the normal."""
    locations = locations_mm(frames)
    order = np.argsort(locations, kind="stable")
    starts = np.flatnonzero(np.diff(locations[order]) >= SAME_POSITION_MM) + 1
    return [[frames[index] for index in part] for part in np.split(order, starts)]


def _stack(frames: Sequence[Frame], notes: tuple[str, ...] = ()) -> Stack:
    """Sort the frames, and set aside those whose pixel data repeats another's byte for byte."""
    stack = Stack([], notes=notes)
    for together in _by_location(frames):
        originals: dict[Hashable, Frame] = {}
        for frame in together:
            content = (frame.header.pixel_digest(), frame.number) if len(together) > 1 else None
            if (original := originals.setdefault(content, frame)) is not frame:
                stack.copies.append((frame, original))
        stack.frames += originals.values()
    return stack
