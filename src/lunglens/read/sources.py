"""From the names that studies and results give back to their files and headers."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path, PureWindowsPath
from typing import IO, TYPE_CHECKING

from lunglens.errors import ReadError
from lunglens.read.discovery import find_studies
from lunglens.read.files import File, reading
from lunglens.read.walking import Walk
from lunglens.study import Study

if TYPE_CHECKING:
    from pydicom import Dataset


def on_disk(source: str) -> Path:
    """Return the file or folder itself, or the zip that it lies in."""
    path = Path(source)
    return next(filter(os.path.isfile, (path, *path.parents)), path)


def open_files(sources: Iterable[str]) -> Iterator[IO[bytes]]:
    """Open entries of `Study.files` in turn, also those inside zips. Raises ReadError."""
    for source in sources:
        path, outer = Path(source), on_disk(source)
        with reading(path.name):
            file = File(str(outer), str(outer.absolute()), outer.stat().st_size)
            while file.source != str(path):
                file = _entry_leading_to(path, file)
            stream = file.open()
        with stream:
            yield stream


def _entry_leading_to(path: Path, archive: File) -> File:
    rest = path.relative_to(archive.source).parts
    for entry in archive.as_zip().infolist():
        start = PureWindowsPath(entry.filename).parts
        if start and rest[: len(start)] == start and not entry.is_dir():
            return archive.entry(entry)
    raise ReadError("The zip no longer holds this file.")


def header_of(source: str) -> "Dataset":
    """Return a DICOM file's header, also from inside a zip. Raises ReadError."""
    from lunglens.read.dicom.file import parse

    with reading(Path(source).name):
        (header,) = map(parse, open_files([source]))
    return header


def files_behind(sources: Iterable[str], series_uid: str | None, study_id: str = "") -> list[str]:
    """Return each file once. A scan that was resliced or rejected names only its folder, which
    stands for the images of its series there. Where two people share it, `study_id` says whose."""
    return [
        file for source in dict.fromkeys(sources) for file in _files(source, series_uid, study_id)
    ]


def _files(source: str, series_uid: str | None, study_id: str) -> list[str]:
    from lunglens.read.dicom.identity import person_of

    with suppress(ReadError):
        for stream in open_files([source]):
            if not (series_uid and stream.read(2) == b"PK"):  # a zip can be the series' folder
                return [source]
    files, people = [], set()
    for file, form in (each for folder in Walk().paths([on_disk(source)]) for each in folder.files):
        if form != "zip" and Path(file.source).is_relative_to(source):
            header = None
            with suppress(ReadError):
                header = header_of(file.source) if form == "dicom" else None
            if (header.get("SeriesInstanceUID") if header else None) == series_uid:
                files.append(file.source)
                people |= {person_of(header)} if header else set()
    if all(a.can_be(b) for a, b in combinations(people, 2)):
        return files
    for found in find_studies(on_disk(source)):
        if isinstance(found, Study) and found.id == study_id and found.geometry:
            return list(dict.fromkeys(file for file, _ in found.geometry.frames))
    return []
