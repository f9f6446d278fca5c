"""Which studies a set of DICOM files makes."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from lunglens.errors import ReadError
from lunglens.read.dicom_ahead import Ahead
from lunglens.read.dicom_decoders import CtDecoder, ReslicingDecoder, XrayDecoder
from lunglens.read.dicom_header import Frame, Header, read_frames
from lunglens.read.dicom_stacks import (
    Stack,
    directions,
    is_placed,
    parallel_groups,
    spacing_notes,
    stacks,
)
from lunglens.read.dicom_triage import technique, why_left_out, why_refused
from lunglens.read.files import File, Found, failed, or_failed, reading, short_id
from lunglens.read.limits import check_size
from lunglens.read.orientation import FEWEST_PLANES, Turn
from lunglens.read.scans import as_kind
from lunglens.study import Decoder, Geometry, Kind, LeftOut, Rejected, Study, Units


class DicomCollector:
    """Takes files in any order. X-rays come back at once, series when all files are in."""

    def __init__(self, kind: Kind | None) -> None:
        self._kind = kind
        self._series: dict[Hashable, list[Frame]] = defaultdict(list)
        self._broken_in_series: Counter[Hashable] = Counter()
        self.broken_in_folder: Counter[str] = Counter()  # files whose series is unknown

    def add(self, file: File, frames: Ahead = None) -> Iterator[Found]:
        try:
            with reading():
                yield from self._add(frames or read_frames(file))
        except ReadError as error:
            self.broken_in_folder[file.folder] += 1
            yield failed(file.source, error)

    def finish(self) -> Iterator[Found]:
        scanned = {
            frames[0].header.study_uid
            for frames in self._series.values()
            if technique(frames[0].header) == "ct" and sum(map(is_placed, frames)) > 1
        }
        for key in list(self._series):
            frames = self._series.pop(key)
            folders = {frame.header.file.folder for frame in frames}
            broken = self._broken_in_series[key] + sum(self.broken_in_folder[f] for f in folders)
            beside_scan = frames[0].header.study_uid in scanned - {""}
            for found in _series_studies(frames, self._kind, beside_scan):
                if isinstance(found, Study) and found.kind != "xray":
                    yield from as_kind(found, self._kind, broken)
                else:
                    yield found

    def _add(self, frames: list[Frame]) -> Iterator[Found]:
        header = frames[0].header
        if reason := why_left_out(header):
            yield LeftOut(source=header.file.source, reason=reason)
            return
        if header.fault and not header.series_uid:
            raise ReadError(header.fault)
        key = (header.patient, header.study_uid, header.series_uid or header.file.folder)
        if header.fault and technique(header) != "other":
            self._broken_in_series[key] += 1
            yield failed(header.file.source, header.fault, header.origin())
        elif technique(header) == "xray":
            yield _xray(frames, self._kind)
        else:
            self._series[key] += frames


def _refused(frames: Sequence[Frame], reason: str) -> Rejected:
    return replace(_failed(frames, reason), status="refused")


def _failed(frames: Sequence[Frame], reason: object) -> Rejected:
    uids = tuple(sorted({frame.header.instance_uid for frame in frames}))
    return failed(_source(frames), reason, frames[0].header.origin(uids))


def _source(frames: Sequence[Frame]) -> str:
    """Return the one file, or else the folder, that holds the frames."""
    try:
        return os.path.commonpath({frame.header.file.source for frame in frames}) or "."
    except ValueError:  # on several drives, or named both ways
        return frames[0].header.file.folder


def _xray(frames: list[Frame], kind: Kind | None) -> Study | Rejected:
    header, spacing = frames[0].header, frames[0].spacing
    if reason := why_refused(header):
        return _refused(frames, reason)
    if kind not in (None, "xray"):
        return _refused(frames, "The header says that this is an X-ray, not CT.")
    if len(frames) > 1:
        return _refused(frames, f"The file holds {len(frames)} frames; a radiograph has one.")
    return Study(
        id=short_id(header.digest()),
        source=header.file.source,
        kind="xray",
        units="display",
        files=(header.file.source,),
        decoder=XrayDecoder(header.file),
        geometry=_geometry(spacing),
        origin=header.origin(),
    )


def _geometry(spacing: Sequence[float], depths: Sequence[float] = (0.0,)) -> Geometry | None:
    if not spacing:
        return None
    return Geometry(
        row_spacing_mm=spacing[0], column_spacing_mm=spacing[1], depths_mm=tuple(map(float, depths))
    )


def _series_studies(frames: list[Frame], kind: Kind | None, beside_scan: bool) -> Iterator[Found]:
    """Yield a series' studies. `beside_scan` says that its DICOM study holds a CT scan."""
    header = frames[0].header
    if technique(header) == "unstated" and (
        kind == "xray" or not (kind or beside_scan or is_placed(frames[0]))
    ):
        for file, same in groupby(frames, lambda frame: frame.header.file):
            yield from or_failed(file.source, map(_xray, [list(same)], [kind]))
        return
    if reason := why_refused(header):
        yield _refused(frames, reason)
        return
    if kind == "xray":
        yield _refused(frames, "The header says that this is CT, not an X-ray.")
        return
    groups = parallel_groups([frame for frame in frames if is_placed(frame)])
    loose = [frame for frame in frames if not is_placed(frame)]
    has_scan = bool(groups) and len(groups[0]) > 1
    for group in groups:
        if has_scan and len(group) == 1:
            reason = "Its size or direction is not that of its series: a localiser or reference."
            yield LeftOut(source=group[0].header.file.source, reason=reason)
            continue
        try:
            with reading():
                yield from _group_studies(group, kind)
        except ReadError as error:
            yield _failed(group, error)
    if loose:
        yield from or_failed(
            _source(loose), _unplaced_studies(loose, kind, has_scan or beside_scan)
        )


def _group_studies(group: list[Frame], kind: Kind | None) -> Iterator[Found]:
    turn = Turn.of(directions(group[0]))
    for stack in stacks(group):
        for copy, original in stack.copies:
            if copy.number == 0:
                reason = f"A copy of {original.header.file.source}."
                yield LeftOut(source=copy.header.file.source, reason=reason)
        if turn.axes[0] != 0 and len(stack.frames) < FEWEST_PLANES:
            reason = "These are coronal or sagittal CT images, too few to make axial slices from."
            yield _refused(stack.frames, reason)
        else:
            yield _placed_study(stack, turn)


def _unplaced_studies(frames: list[Frame], kind: Kind | None, beside_scan: bool) -> Iterator[Found]:
    headers = {frame.header.file: frame.header for frame in frames}.values()
    if beside_scan or (kind is None and all(map(_is_screenshot, headers))):
        for header in headers:
            reason = "An image with no position in a CT study, such as a screenshot or dose report."
            yield LeftOut(source=header.file.source, reason=reason)
    elif len(frames) == 1 or kind == "ct-slice":
        for frame in frames:
            yield _ct_study([frame], _ct_decoder([frame], None), _geometry(frame.spacing))
    else:
        yield _failed(
            frames,
            f"The {len(frames)} slices do not say where they lie, so they cannot be put in order. "
            "Give --as ct-slice to screen them one by one.",
        )


def _is_screenshot(header: Header) -> bool:
    """A slice that a workstation saved keeps its rescale; a page of text has none."""
    return "SECONDARY" in header.labels.image_type and not header.has_rescale and header.bits > 8


def _units(header: Header) -> Units:
    return "display" if header.bits <= 8 and not header.has_rescale else "hu"


def _ct_decoder(frames: Sequence[Frame], turn: Turn | None) -> CtDecoder:
    many = {frame.header.file.source for frame in frames if frame.number}
    parts = (
        (frame.header.file, frame.number if frame.header.file.source in many else None)
        for frame in frames
    )
    return CtDecoder(tuple(parts), _units(frames[0].header), turn)


def _placed_study(stack: Stack, turn: Turn) -> Study:
    frames, places, first = stack.frames, stack.places_mm, stack.frames[0]
    check_size(*first.header.shape, len(frames))
    backwards = turn.backwards[turn.axes.index(0)]
    places = places[-1] - places[::-1] if backwards else places - places[0]
    notes = (*stack.notes, *turn.notes, *spacing_notes(places.tolist()))
    if turn.axes[0] == 0:
        frames = frames[::-1] if backwards else frames
        spacing = [first.spacing[axis - 1] for axis in turn.axes[1:]] if first.spacing else []
        study = _ct_study(frames, _ct_decoder(frames, turn), _geometry(spacing, places.tolist()))
        return replace(study, notes=notes)
    if not first.spacing:
        raise ReadError("The coronal or sagittal images do not state their pixel spacing.")
    down = turn.axes[0] - 1  # the side of a plane that runs from head to feet
    count, pixel_mm = first.header.shape[down], first.spacing[1 - down]
    step_mm = places[-1] / (len(places) - 1)
    side = round(len(places) * step_mm / pixel_mm)
    check_size(side, first.header.shape[1 - down], count)
    centres = (np.arange(side) + 0.5) * len(places) * step_mm / side - step_mm / 2
    between = np.interp(centres, places, np.arange(len(places))).round(4)
    decoder = ReslicingDecoder(
        _ct_decoder(frames, None), first.header.shape, turn, tuple(between.tolist())
    )
    depths = (np.arange(count) * first.spacing[down]).tolist()
    study = _ct_study(frames, decoder, _geometry((pixel_mm, pixel_mm), depths))
    plane = "coronal" if turn.axes[1] == 0 else "sagittal"
    return replace(
        study,
        files=(study.source,) * count,
        origin=first.header.origin((first.header.instance_uid,) * count),
        notes=(f"The axial slices were cut from {len(frames)} {plane} images.", *notes),
    )


def _ct_study(frames: Sequence[Frame], decoder: Decoder, geometry: Geometry | None) -> Study:
    middle = frames[len(frames) // 2].header
    return Study(
        id=short_id(
            middle.digest(),
            [(frame.header.instance_uid, frame.number, frame.position) for frame in frames],
        ),
        source=_source(frames),
        kind="ct-scan" if len(frames) > 1 else "ct-slice",
        units=_units(frames[0].header),
        files=tuple(frame.header.file.source for frame in frames),
        decoder=decoder,
        geometry=geometry,
        origin=frames[0].header.origin(tuple(frame.header.instance_uid for frame in frames)),
    )
