"""Sorting one CT series into stacks: parallel slices in order of position, each place once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lunglens.errors import ReadError
from lunglens.read.dicom_header import Frame

SAME_PLACE_MM = 0.02  # positions are often written with two decimals
SAME_DIRECTION = 0.01  # in each direction cosine
GAP_STEPS = 1.5  # a step this many times those on both sides is a gap
EVEN_STEPS = 1.2  # steps that differ by less count as even
FEWEST_IN_ACQUISITION = 3
LISTED_GAPS = 3

# What may tell two acquisitions in one series apart, in the order tried.
DISTINCTIONS: dict[str, Callable[[Frame], Hashable]] = {
    "acquisition": lambda frame: frame.acquisition,
    "kernel": lambda frame: frame.reconstruction,
    "description": lambda frame: frame.header.labels.series_description,
    "folder": lambda frame: frame.header.file.folder,
    "file": lambda frame: frame.header.file.source,  # of multi-frame files
}


@dataclass
class Stack:
    frames: list[Frame]  # along the normal
    places_mm: NDArray[np.float64]
    copies: list[tuple[Frame, Frame]] = field(default_factory=list)  # each with its original
    notes: tuple[str, ...] = ()


def is_placed(frame: Frame) -> bool:
    return len(frame.position) == 3 and len(frame.orientation) == 6 and any(frame.orientation)


def directions(frame: Frame) -> NDArray[np.float64]:
    """Return the directions in which stack place, row number and column number grow."""
    along_row, down_column = np.reshape(frame.orientation, (2, 3))
    return np.array([np.cross(along_row, down_column), down_column, along_row])


def parallel_groups(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group frames of one size and orientation, the largest group first."""
    groups: dict[Hashable, list[Frame]] = {}
    for alike in _grouped(frames, lambda frame: (frame.header.shape, frame.orientation)).values():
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


def stacks(frames: Sequence[Frame]) -> list[Stack]:
    """Return the one stack that parallel frames make, or one per acquisition."""
    whole = _stack(frames)
    shared = np.flatnonzero(np.diff(whole.places_mm) < SAME_PLACE_MM)
    if not len(shared):
        parts = _split(whole.frames, "acquisition")
        if not _lie_in_each_other(parts):
            return [whole]
        parts[0].copies = whole.copies
        return parts
    layers = max(map(len, _at_each_place(whole.frames, whole.places_mm)))
    for distinction in DISTINCTIONS:
        parts = _split(frames, distinction)
        if len(parts) == layers and all(
            len(part.frames) > 1 and np.diff(part.places_mm).min() >= SAME_PLACE_MM
            for part in parts
        ):
            return parts
    first, second = (whole.frames[shared[0] + offset] for offset in (0, 1))
    raise ReadError(
        f"The slices {slice_name(first)} and {slice_name(second)} share the position "
        f"{whole.places_mm[shared[0]]:g} mm. The series holds two acquisitions; export them apart."
    )


def slice_name(frame: Frame) -> str:
    return frame.header.file.name + (f" (frame {frame.number + 1})" if frame.number else "")


def _grouped(
    frames: Sequence[Frame], key: Callable[[Frame], Hashable]
) -> dict[Hashable, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return groups


def _split(frames: Sequence[Frame], distinction: str) -> list[Stack]:
    groups = _grouped(frames, DISTINCTIONS[distinction])
    parts = [_stack(groups[key]) for key in sorted(groups, key=str)]
    for number, part in enumerate(parts, 1):
        part.notes = (
            f"The series holds {len(parts)} acquisitions, told apart by {distinction}; "
            f"this is number {number}.",
        )
    return parts


def _lie_in_each_other(parts: list[Stack]) -> bool:
    """Tell repeated passes over the chest from one pass that was made in several steps."""
    if len(parts) < 2 or min(len(part.frames) for part in parts) < FEWEST_IN_ACQUISITION:
        return False
    common = min(part.places_mm[-1] for part in parts) - max(part.places_mm[0] for part in parts)
    return bool(common > min(np.ptp(part.places_mm) for part in parts) / 2)


def _at_each_place(frames: list[Frame], places: NDArray[np.float64]) -> Iterator[list[Frame]]:
    starts = np.flatnonzero(np.diff(places) >= SAME_PLACE_MM) + 1
    for start, end in pairwise([0, *starts, len(frames)]):
        yield frames[start:end]


def _stack(frames: Sequence[Frame]) -> Stack:
    normal = directions(frames[0])[0]
    places = np.array([frame.position for frame in frames]) @ normal
    order = np.argsort(places, kind="stable")
    kept: list[Frame] = []
    copies = []
    for together in _at_each_place([frames[index] for index in order], places[order]):
        originals: dict[Hashable, Frame] = {}
        for frame in together:
            content = _content(frame, together[0]) if len(together) > 1 else None
            if (original := originals.setdefault(content, frame)) is not frame:
                copies.append((frame, original))
        kept += originals.values()
    return Stack(kept, np.array([frame.position for frame in kept]) @ normal, copies)


def _content(frame: Frame, first: Frame) -> Hashable:
    """Return what copies have in common: the same pixel data, or one instance packed two ways."""
    header = frame.header
    if header.instance_uid == first.header.instance_uid and header.syntax != first.header.syntax:
        header = first.header
    return header.pixel_digest(), frame.number


def spacing_notes(depths_mm: Sequence[float]) -> tuple[str, ...]:
    """Describe the gaps in a scan, or else its uneven spacing."""
    steps = np.diff(depths_mm)
    if len(steps) < 2 or steps.max() < EVEN_STEPS * steps.min():
        return ()
    beside = np.maximum(np.r_[0, steps[:-1]], np.r_[steps[1:], 0])
    gaps = np.flatnonzero(steps > GAP_STEPS * beside)
    if not len(gaps):
        return (
            f"The slice spacing is uneven, from {steps.min():.3g} to {steps.max():.3g} mm; "
            "there may be gaps.",
        )
    listed = ", ".join(f"{steps[gap]:.3g} mm after slice {gap}" for gap in gaps[:LISTED_GAPS])
    more = f" and {len(gaps) - LISTED_GAPS} more" if len(gaps) > LISTED_GAPS else ""
    return (
        f"Slices are missing: there is a gap of {listed}{more}, "
        f"where the usual step is {np.median(steps):.3g} mm.",
    )
