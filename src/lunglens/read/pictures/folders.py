"""Which studies the pictures of one folder make: X-rays, single CT slices or CT scans."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PurePath
from statistics import median

import numpy as np

from lunglens.errors import ReadError
from lunglens.read.files import File, Found, failed, reading, unreadable_notes
from lunglens.read.pictures.decoding import ends_as_usual, opened, picture_study, values
from lunglens.read.pictures.modality import SIDE, UNSETTLED, Look, likeness, look_of
from lunglens.read.walking import Folder
from lunglens.study import Kind, Study

LARGEST_CT_SIDE = 1200  # scanners write 512 or 1,024; a larger picture is not even looked at
LOOKS_PER_SIZE = 8  # if these agree, they speak for all pictures of that size and name
LOOKS_PER_SCAN = 16
LARGE_SET = 64  # so many X-rays of one size are classified by a sample, whatever their names
MAJORITY = 0.75  # of the settled pictures in a run of names; it settles the others
PLAINLY_XRAY_LOG_ODDS = -5  # such a picture stays an X-ray even among slices
FEWEST_IN_SCAN = 3  # for a run of names to be taken as a scan of its own under --as ct-scan
# The median likeness of successive slices is about 0.8 in a scan and 0.5 across patients.
SCAN_LIKENESS = 0.68
NUMBERED_SCAN_LIKENESS = 0.6  # for names that are bare numbers, as exported scans have

NUMBER = re.compile(r"(\d+)")


@dataclass
class Picture:
    file: File
    header: tuple[object, ...]
    is_large: bool
    is_ct: bool | None = None
    fault: ReadError | None = None
    _look: Look | None = None

    @property
    def stem(self) -> str:
        return re.sub(r"\.[a-z]\w*$", "", self.file.name.lower())

    def look(self) -> Look | None:
        """Decode a thumbnail, once; None if that fails."""
        if not self._look and not self.fault:
            try:
                with reading(), opened(self.file) as image:
                    image.draft(None, (4 * SIDE, 4 * SIDE))  # JPEG can decode at a smaller size
                    self._look = look_of(values(image))
            except ReadError as error:
                self.fault = error
        return self._look

    def check_ending(self) -> None:
        """Find out if this slice is cut short, though the model may never ask for it."""
        with suppress(ReadError), reading():
            if ends_as_usual(self.file):
                return
        self.look()


def picture_studies(files: Sequence[File], folder: Folder, kind: Kind | None) -> Iterator[Found]:
    """Yield the studies that a folder's pictures, given in natural order, make."""
    if kind in ("xray", "ct-slice"):
        yield from (_study([file], file.source, kind) for file in files)
        return
    pictures = [_picture(file) for file in files]
    runs = _runs_of_names(pictures)
    if kind is None:
        _settle_large_xray_sets(pictures)
    elif min(map(len, runs)) < FEWEST_IN_SCAN:
        runs = [pictures]
    alone = sum(len(run) > 1 for run in runs) <= 1
    for run in runs:
        if kind is None:
            _classify(run)
        slices = [picture for picture in run if kind or picture.is_ct]
        is_scan = bool(kind) or (len(slices) > 1 and not folder.named)
        # Looking may turn up a fault, so it comes before the faults are reported.
        for picture in slices if is_scan else ():
            picture.check_ending()
        follows = bool(kind) or (is_scan and _follow_each_other(slices))
        for picture in run:
            file = picture.file
            if picture.fault or (picture.is_ct is None and not kind):
                yield failed(file.source, picture.fault or UNSETTLED)
            elif not (is_scan and (kind or picture.is_ct)):
                yield _study([file], file.source, "ct-slice" if picture.is_ct else "xray")
        sound = [picture for picture in slices if not picture.fault]
        if is_scan and sound:
            source = _source(sound, folder, alone=alone)
            broken = folder.unreadable + sum(bool(picture.fault) for picture in run)
            yield _scan(sound, source, broken) if follows else _not_one_scan(sound, source)


def _study(files: list[File], source: str, kind: Kind, notes: tuple[str, ...] = ()) -> Found:
    try:
        with reading():
            return picture_study(files, source, kind, notes)
    except ReadError as error:
        return failed(source, error)


def _scan(slices: list[Picture], source: str, broken: int) -> Found:
    numbers = _numbers(slices)
    notes = unreadable_notes(broken) or _numbering_notes(slices, numbers)
    found = _study([picture.file for picture in slices], source, "ct-scan", notes)
    if not isinstance(found, Study):
        return found
    return replace(found, slice_numbers=numbers, unreadable_files=broken)


def _not_one_scan(slices: list[Picture], source: str) -> Found:
    return failed(
        source,
        f"These {len(slices)} CT slices are too unlike to be surely one scan. Give --as ct-scan "
        "if they are, or --as ct-slice to screen them one by one.",
    )


def _picture(file: File) -> Picture:
    try:
        with reading(), opened(file) as image:
            is_large = min(image.size) > LARGEST_CT_SIDE
            return Picture(file, (image.size, image.mode), is_large, False if is_large else None)
    except ReadError as error:
        return Picture(file, (), False, fault=error)


def _runs_of_names(pictures: list[Picture]) -> list[list[Picture]]:
    """Group names that differ in one number only: the last that varies among their like."""
    patterns = defaultdict(list)
    for picture in pictures:
        parts = NUMBER.split(picture.stem)
        patterns[tuple(parts[::2])].append((picture, parts[1::2]))
    runs = defaultdict(list)
    for pattern, named in patterns.items():
        columns = zip(*(numbers for _, numbers in named), strict=True)
        last = max((i for i, column in enumerate(columns) if len(set(column)) > 1), default=0)
        for picture, numbers in named:
            runs[pattern, *numbers[:last]].append(picture)
    return list(runs.values())


def _spread(pictures: list[Picture], count: int) -> list[Picture]:
    return [pictures[i] for i in np.unique(np.linspace(0, len(pictures) - 1, count).astype(int))]


def _unsettled_by_header(pictures: list[Picture]) -> list[list[Picture]]:
    alike = defaultdict(list)
    for picture in pictures:
        if picture.is_ct is None and not picture.fault:
            alike[picture.header].append(picture)
    return list(alike.values())


def _sampled_kinds(pictures: list[Picture], count: int) -> set[bool | None]:
    return {look.is_ct for picture in _spread(pictures, count) if (look := picture.look())}


def _settle_large_xray_sets(pictures: list[Picture]) -> None:
    """Spare a large collection, whatever its names, from being decoded twice."""
    for group in _unsettled_by_header(pictures):
        if len(group) >= LARGE_SET and _sampled_kinds(group, LOOKS_PER_SCAN) == {False}:
            for picture in group:
                picture.is_ct = False


def _classify(run: list[Picture]) -> None:
    """Set `is_ct` on a run of pictures, decoding as few of them as will do."""
    for group in _unsettled_by_header(run):
        seen = _sampled_kinds(group, LOOKS_PER_SIZE)
        for picture in group:
            if seen in ({True}, {False}):
                picture.is_ct = True in seen
            elif look := picture.look():
                picture.is_ct = look.is_ct
    kinds = [picture.is_ct for picture in run if picture.is_ct is not None]
    for picture in run if kinds else ():
        if picture.is_ct is None and kinds.count(False) >= MAJORITY * len(kinds):
            picture.is_ct = False
        elif not picture.is_ct and kinds.count(True) >= MAJORITY * len(kinds):
            look = None if picture.is_large else picture.look()
            picture.is_ct = look is not None and look.ct_log_odds > PLAINLY_XRAY_LOG_ODDS


def _follow_each_other(slices: list[Picture]) -> bool:
    """Tell one scan from a collection of many patients' slices."""
    looks = [look for picture in _spread(slices, LOOKS_PER_SCAN) if (look := picture.look())]
    least = NUMBERED_SCAN_LIKENESS if slices[0].stem.isdigit() else SCAN_LIKENESS
    return len(looks) < 2 or median(likeness(*pair) for pair in pairwise(looks)) >= least


def _source(slices: list[Picture], folder: Folder, *, alone: bool) -> str:
    if len(slices) == 1 and folder.named:
        return slices[0].file.source
    if alone:
        return folder.source
    first, last = (NUMBER.split(picture.file.name) for picture in (slices[0], slices[-1]))
    pattern = "".join(a if a == b else "*" for a, b in zip(first, last, strict=False))
    return str(PurePath(folder.source, pattern))


def _numbers(slices: list[Picture]) -> tuple[int, ...]:
    """Return the number in the names that rises from slice to slice, if there is one."""
    columns = zip(*(NUMBER.findall(picture.stem)[::-1] for picture in slices), strict=False)
    rising = (tuple(map(int, column)) for column in columns)
    return next((each for each in rising if all(a < b for a, b in pairwise(each))), ())


def _numbering_notes(slices: list[Picture], numbers: tuple[int, ...]) -> tuple[str, ...]:
    steps = [after - before for before, after in pairwise(numbers)]
    if len(set(steps)) < 2:
        return ()
    gap = steps.index(max(steps))
    before, after = slices[gap].file.name, slices[gap + 1].file.name
    return (f"Slices may be missing: the numbering has a gap between {before} and {after}.",)
