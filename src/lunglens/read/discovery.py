"""From paths to studies. Only headers, and thumbnails of pictures, are read here."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import merge
from itertools import chain, count, groupby, repeat
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING, TypeAlias

from lunglens.errors import ReadError
from lunglens.read.files import COPY_OF, File, Found, Place, failed, or_failed, reading, short_id
from lunglens.read.walking import (
    RESULTS_MARKER,
    Folder,
    Walk,
    is_walked,
    named_files,
    natural_order,
)
from lunglens.study import Kind, LeftOut, Rejected, Study

if TYPE_CHECKING:
    from lunglens.read.dicom.header import Frame
    from lunglens.read.dicom.studies import DicomCollector
    from lunglens.system.workers import Workers

Placed: TypeAlias = tuple[Place, Found]
NO_STUDY = "No study to screen."
SPOOLED_IN_MEMORY_BYTES = 1 << 22


def find_studies(
    paths: Iterable[str | Path],
    *,
    kind: Kind | None = None,
    workers: "Workers | None" = None,
    row_for_each: bool = False,
) -> Iterator[Study | Rejected | LeftOut]:
    """Yield every study under the paths in their order, and every file that is part of none.

    With `row_for_each`, a path that leads to no study is rejected, so that later rows do not shift.
    """
    given = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    search = Search(given, kind, workers)
    numbered = search.by_input() if row_for_each else search.in_order()
    return with_distinct_ids(found for _, found in numbered)


def with_distinct_ids(all_found: Iterable[Found]) -> Iterator[Found]:
    """Give each repeat an id of its own, as ids name the output files."""
    times_seen: Counter[str] = Counter()
    for found in all_found:
        if not isinstance(found, LeftOut):
            copies = times_seen[found.id]
            times_seen[found.id] += 1
            found = replace(found, id=short_id(found.id, copies)) if copies else found
        yield found


def no_study(source: str, left_out: LeftOut | None) -> Rejected:
    """Return the row of an input that holds nothing to screen."""
    if left_out is None:
        return failed(source, f"{NO_STUDY} It holds no image.")
    within = "" if left_out.source == source else f"{PurePath(left_out.source).name}: "
    return replace(failed(source, f"{NO_STUDY} {within}{left_out.reason}"), status="refused")


def is_no_study(found: Study | Rejected) -> bool:
    return isinstance(found, Rejected) and found.reason.startswith(NO_STUDY)


def open_study(path: str | Path, *, kind: Kind | None = None) -> Study:
    """Return the one study at a path, or raise a ReadError."""
    found = list(find_studies([path], kind=kind))
    studies = [item for item in found if isinstance(item, Study)]
    if len(studies) == 1:
        return studies[0]
    if studies:
        raise ReadError(f"{path}: It holds {len(studies)} studies, where one is expected.")
    found.sort(key=lambda item: isinstance(item, LeftOut))
    causes = (f"{item.source}: {item.reason}" for item in found if not isinstance(item, Study))
    raise ReadError(next(causes, f"{path}: It holds no image."))


def open_files(sources: Iterable[str]) -> Iterator[IO[bytes]]:
    """Open entries of `Study.files` in turn, also those inside zips. Raises ReadError."""
    for source in sources:
        with reading(PurePath(source).name):
            stream = _located(Path(source)).open()
        with stream:
            yield stream


def _located(path: Path) -> File:
    outer = next((place for place in (path, *path.parents) if place.is_file()), path)
    file = File(str(outer), str(outer.absolute()), outer.stat().st_size)
    rest = path.relative_to(outer).parts
    while rest:
        file, rest = file.entry_leading_to(rest)
    return file


class Search:
    """One pass over the user's paths."""

    def __init__(self, paths: Sequence[Path], kind: Kind | None, workers: "Workers | None") -> None:
        self._paths, self._kind, self._workers = paths, kind, workers
        self._dicom: DicomCollector | None = None
        self._order = count()
        self._file_counts: Counter[int] = Counter()  # by input

    def by_input(self) -> Iterator[tuple[int, Found]]:
        """Yield all that is found with its path's index, and a row for a path with no study."""
        groups = groupby(self.in_order(), lambda pair: pair[0].input)
        at, placed = next(groups, (None, iter(())))
        for index, path in enumerate(self._paths):
            first, unused, has_row = None, 0, False
            for _, found in placed if at == index else ():
                if isinstance(found, LeftOut):
                    first = first or found
                    unused += not found.reason.startswith(COPY_OF)
                else:
                    has_row = True
                yield index, found
            # A file that is neither a row nor left out is a slice of an earlier path's scan.
            is_empty = not has_row and unused >= self._file_counts.pop(index, 0)
            if is_empty and not os.path.exists(path / RESULTS_MARKER):  # noqa: PTH110 (never raises)
                yield index, no_study(str(path), first)
            if at == index:
                at, placed = next(groups, (None, iter(())))

    def in_order(self) -> Iterator[Placed]:
        """A series may go on in any later folder, so what follows its first file has to wait."""
        placed = self._walked()
        for pair in placed:
            if self._dicom and self._dicom.is_holding:
                placed = chain([pair], placed)
                break
            yield pair
        with tempfile.SpooledTemporaryFile(SPOOLED_IN_MEMORY_BYTES) as waiting:
            for pair in placed:
                pickle.dump(pair, waiting)
            series = self._dicom.finish() if self._dicom else []
            yield from merge(_unspooled(waiting), series, key=lambda pair: pair[0][:2])

    def _walked(self) -> Iterator[Placed]:
        times_named: Counter[str] = Counter()

        def batch_of(numbered: tuple[int, Path]) -> int | tuple[str, int]:
            index, path = numbered
            if is_walked(path):
                return index
            times_named[whole := os.path.abspath(path)] += 1  # noqa: PTH100 (it also drops "..")
            return str(path.parent), times_named[whole]

        for batch, run in groupby(enumerate(self._paths), batch_of):
            indices, paths = zip(*run, strict=True)
            if isinstance(batch, tuple):
                places = (Place(index, batch=batch) for index in indices)
                yield from self._folder(named_files(paths), places, None)
                continue
            walk = Walk()
            for folder in walk.folders(paths[0]):
                yield from self._folder(folder, repeat(Place(batch, batch=batch)), walk)

    def _folder(
        self, folder: Folder, places: Iterable[Place], walk: Walk | None
    ) -> Iterator[Placed]:
        pictures, dicom = _Pictures(folder, self._kind), self._dicom_files(folder)
        for entry, given in zip(folder.entries, places, strict=False):
            if isinstance(entry, tuple) and entry[1] == "zip":
                inside, within = walk or Walk(), repeat(Place(given.input, batch=given.input))
                for inner in inside.unzipped(entry[0]):
                    yield from self._folder(inner, within, inside)
                continue
            place = given._replace(order=next(self._order))
            self._file_counts[place.input] += 1
            found: Iterable[Found]
            if not isinstance(entry, tuple):
                found = [entry]
            elif entry[1] == "picture":
                found = pictures.starting_with(entry[0])
            elif entry[1] == "dicom":
                collector, file, frames = next(dicom)
                found = collector.add(file, place, frames)
            else:
                from lunglens.read.nifti import nifti_studies

                found = or_failed(entry[0].source, nifti_studies(entry[0], self._kind))
            yield from zip(repeat(place), found)

    def _dicom_files(
        self, folder: Folder
    ) -> Iterator[tuple["DicomCollector", File, "list[Frame] | None"]]:
        from lunglens.read.dicom.prefetch import prefetch_frames
        from lunglens.read.dicom.studies import DicomCollector

        dicom = self._dicom = self._dicom or DicomCollector(self._kind, self._workers)
        if broken := [entry.source for entry in folder.entries if isinstance(entry, Rejected)]:
            dicom.broken[folder.source].update(broken)
        for file, frames in prefetch_frames(folder.holding("dicom"), self._workers):
            yield dicom, file, frames


class _Pictures:
    """Hands out each study of a folder's pictures at its first file, reading little ahead."""

    def __init__(self, folder: Folder, kind: Kind | None) -> None:
        self._files = folder.holding("picture")
        self._coming = self._studies(folder, kind)
        self._waiting = {file.source: rank for rank, file in enumerate(self._files)}
        self._ready: dict[str, list[Found]] = {}

    def starting_with(self, file: File) -> list[Found]:
        while file.source in self._waiting and (found := next(self._coming, None)):
            sources = found.files if isinstance(found, Study) else (found.source,)
            ranks = {self._waiting.pop(each): each for each in sources if each in self._waiting}
            # A run of slices that is rejected names no file; it comes where it was met.
            self._ready.setdefault(ranks[min(ranks)] if ranks else file.source, []).append(found)
        return self._ready.pop(file.source, [])

    def _studies(self, folder: Folder, kind: Kind | None) -> Iterator[Found]:
        from lunglens.read.pictures.folders import picture_studies

        files = self._files
        if folder.named and kind == "ct-scan":  # a shell lists slices as 1, 10, 2
            files = sorted(files, key=lambda file: natural_order(file.name))
        yield from picture_studies(files, folder, kind)


def _unspooled(spool: IO[bytes]) -> Iterator[Placed]:
    spool.seek(0)
    with suppress(EOFError):
        while True:
            yield pickle.load(spool)
