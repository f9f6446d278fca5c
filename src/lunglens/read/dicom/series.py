"""Which CT images make one person's series, where an anonymiser reused UIDs or made up too many."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lunglens.read.dicom.exclusions import modality_of
from lunglens.read.dicom.header import Frame, position_count
from lunglens.read.dicom.identity import Person
from lunglens.read.dicom.similarity import Thumbnails
from lunglens.read.dicom.stacks import PROTOCOL_KEYS, SPLIT_KEYS, grouped

if TYPE_CHECKING:
    from lunglens.system.workers import Workers

FEWEST_WITH_OWN_UID = 3  # so many slices, each with its own UID, are an anonymiser's work
FEWEST_BEYOND_CHANCE = 8  # so many slices in line are a scan, however they are numbered or spaced
WIDEST_STEP_MM = 20  # of a spaced high-resolution scan
IN_LINE_MM = 1.0
PROBED_STEPS = 3
# The share of its slices that others must hold for it to get a result of its own. A folder that
# adds any slice may be a transfer that was resumed.
REPEATED_INPUT, REPEATED_FOLDER = 0.51, 1
PER_SLICE = "per slice"


@dataclass
class Series:
    frames: list[Frame]
    is_ambiguous: bool = False  # its images could belong to any of several people
    may_lack_slices: bool = False  # it is one of those people's


class Identity(NamedTuple):
    person: Person
    study: Hashable
    frame_of_reference: Hashable

    @property
    def facts(self) -> tuple[Hashable, ...]:
        return (*self.person.facts, self.study, self.frame_of_reference)

    def can_be(self, other: "Identity") -> bool:
        uids = zip(self[1:], other[1:], strict=True)
        return all(a == b or not (a and b) for a, b in uids) and self.person.can_be(other.person)


def regroup(
    stated: Iterable[list[Frame]], workers: "Workers | None", *, join: bool
) -> Iterator[Series]:
    """Yield the true series, given those that the UIDs state. `join` gathers single slices."""
    singles: dict[Hashable, list[Frame]] = defaultdict(list)
    for frames in stated:
        if join and _may_be_stray_slice(frames):
            for frame in frames:
                header = frame.header
                form = (header.shape, frame.spacing, tuple(round(x, 2) for x in frame.orientation))
                named = (header.tags.modality, header.tags.series_description)
                singles[form, named, frame.reconstruction, frame.thickness_mm].append(frame)
        else:
            yield from (part for each in _by_person(frames) for part in _by_copy(each))
    for person in (each for frames in singles.values() for each in _by_person(frames)):
        stamp = _unless_per_slice(person.frames, SPLIT_KEYS["time"], FEWEST_BEYOND_CHANCE)
        for alike in grouped(person.frames, stamp).values():
            for frames in _joined(alike, Thumbnails(workers), ["field of view", "folder"]):
                doubt = person.is_ambiguous and position_count(person.frames) > 1
                yield from _by_copy(Series(frames, doubt, person.may_lack_slices))


def _may_be_stray_slice(frames: list[Frame]) -> bool:
    header = frames[0].header
    return (
        modality_of(header) != "other"
        and "LOCALIZER" not in header.tags.image_type
        and all(frame.has_position for frame in frames)
        and position_count(frames) == 1
    )


def _unless_per_slice(
    frames: list[Frame], value: Callable[[Frame], Hashable], fewest: int = FEWEST_WITH_OWN_UID
) -> Callable[[Frame], Hashable]:
    """Return `value`, but with one value for all those that were made up slice by slice."""
    groups = grouped(frames, value).items()
    own = {key: same[0].position for key, same in groups if key and position_count(same) == 1}
    if len(set(own.values())) < fewest:
        return value
    return lambda frame: PER_SLICE if value(frame) in own else value(frame)


def _by_person(frames: list[Frame]) -> Iterator[Series]:
    study = _unless_per_slice(frames, lambda frame: frame.header.study_uid)
    reference = _unless_per_slice(frames, lambda frame: frame.header.frame_of_reference)
    stated = grouped(frames, lambda f: Identity(f.header.person, study(f), reference(f)))
    # What everyone states parts them at once, so that few are left to compare in pairs.
    complete = [all(column) for column in zip(*(each.facts for each in stated), strict=True)]
    for alike in grouped(
        stated, lambda each: tuple(f for f, c in zip(each.facts, complete, strict=True) if c)
    ).values():
        yield from _matched({identity: stated[identity] for identity in alike})


def _matched(stated: dict[Identity, list[Frame]]) -> Iterator[Series]:
    """Give slices with blanks to the one person that they fit, or who shares their folder."""
    people: list[tuple[list[Identity], Series]] = []

    def detail(identity: Identity) -> tuple[int, int]:
        words = max(map(len, identity.person.names), default=0)
        return sum(map(bool, identity.facts)) + bool(words), words

    for identity in sorted(stated, key=detail, reverse=True):
        fitting = [each for each in people if all(map(identity.can_be, each[0]))]
        if not fitting:
            people.append(([identity], Series(stated[identity])))
            continue
        for folder, frames in grouped(stated[identity], SPLIT_KEYS["folder"]).items():
            near = (p for p in fitting if folder in map(SPLIT_KEYS["folder"], p[1].frames))
            chosen = fitting if len(fitting) == 1 else list(near) or fitting
            if len(chosen) == 1:
                chosen[0][0].extend({identity} - {*chosen[0][0]})
                chosen[0][1].frames.extend(frames)
                continue
            for _, series in chosen:
                series.may_lack_slices = True
            yield Series(frames, is_ambiguous=True)
    yield from (series for _, series in people)


def _joined(
    frames: list[Frame], thumbnails: Thumbnails, split_keys: list[str]
) -> Iterator[list[Frame]]:
    """Yield the scans that single slices make, and the other slices in their stated series."""
    if _make_one_scan(frames, thumbnails):
        yield frames
    elif split_keys:
        for part in grouped(frames, SPLIT_KEYS[split_keys[0]]).values():
            yield from _joined(part, thumbnails, split_keys[1:])
    else:
        yield from grouped(frames, lambda frame: frame.header.series_key).values()


def _make_one_scan(frames: list[Frame], thumbnails: Thumbnails) -> bool:
    if position_count(frames) < 2:
        return False
    normal = frames[0].directions[0]
    at = {frame.position: frame for frame in reversed(frames)}
    ordered = sorted(at.values(), key=lambda frame: float(normal @ frame.position))
    positions = np.array([frame.position for frame in ordered])
    steps, centred = np.diff(positions @ normal), positions - positions.mean(0)
    line = np.linalg.svd(centred, full_matrices=False)[2][0]
    if np.abs(np.cross(centred, line)).max() > IN_LINE_MM or abs(line @ normal) < 0.5:
        return False
    if np.median(steps) > WIDEST_STEP_MM and len(ordered) < FEWEST_BEYOND_CHANCE:
        return False
    pairs = list(pairwise(ordered))
    probed = pairs[:: max(1, len(pairs) // PROBED_STEPS)]
    return 2 * sum(thumbnails.are_two_bodies(*pair, np.inf) for pair in probed) <= len(probed)


def _by_copy(series: Series) -> Iterator[Series]:
    """Give each input, and each folder within it, a series of its own if it repeats another."""
    multi_frame = {frame.header.file for frame in series.frames if frame.number}
    is_one_image = len(set(map(_position, series.frames))) == 1

    def given_as(frame: Frame) -> Hashable:
        place = frame.header.place
        return place.input if is_one_image or frame.header.file in multi_frame else place.batch

    def image(frame: Frame) -> Hashable:  # a disc's folders may cut across acquisitions
        return _position(frame), *(SPLIT_KEYS[key](frame) for key in (*PROTOCOL_KEYS, "time"))

    for given in _copies(grouped(series.frames, given_as).values(), _position, REPEATED_INPUT):
        # Folders with the very same images stay together, and then their pixels decide.
        folders = grouped(given, SPLIT_KEYS["folder"]).values()
        alike = grouped(folders, lambda each: (len(each), frozenset(map(image, each))))
        parts = [(count, [*chain(*same)]) for (count, _), same in alike.items()]
        larger = (part for count, part in parts if count > 1)
        copies = _copies(larger, image, REPEATED_FOLDER) or [[]]
        copies[0] += chain(*(part for count, part in parts if count == 1))  # as a slice sent again
        for frames in copies:
            yield replace(series, frames=sorted(frames, key=lambda f: f.header.place.order))


def _copies(
    parts: Iterable[list[Frame]], key: Callable[[Frame], Hashable], repeated: float
) -> list[list[Frame]]:
    """Join the parts that add slices. Those that repeat them join only to make a whole copy."""
    layers: list[tuple[set[Hashable], list[list[Frame]]]] = []
    keyed = ((set(map(key, part)), part) for part in parts)
    for images, part in sorted(keyed, key=lambda pair: -len(pair[0])):
        fitting = (each for each in layers if len(images & each[0]) < repeated * len(images))
        layer = next(fitting, None)
        if layer is None:
            layers.append(layer := (set(), []))
        layer[0].update(images)
        layer[1].append(part)
    whole = ([[*chain(*same)]] if images >= layers[0][0] else same for images, same in layers)
    return [*chain(*whole)]


def _position(frame: Frame) -> Hashable:
    return frame.position or (frame.header.instance_uid, frame.number)
