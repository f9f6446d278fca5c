"""From paths to studies. Only headers, and thumbnails of pictures, are read here."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING

from lunglens.errors import ReadError
from lunglens.read.files import File, Found, or_failed, reading, short_id
from lunglens.read.walking import Folder, Walk
from lunglens.study import Kind, LeftOut, Rejected, Study

if TYPE_CHECKING:
    from lunglens.isolation import Workers


def find_studies(
    paths: Iterable[str | Path], *, kind: Kind | None = None, workers: "Workers | None" = None
) -> Iterator[Study | Rejected | LeftOut]:
    """Yield every study under the paths, and account for every file that is part of none."""
    times_seen: Counter[str] = Counter()
    for found in _find([paths] if isinstance(paths, str | Path) else paths, kind, workers):
        if not isinstance(found, LeftOut):
            copies = times_seen[found.id]
            times_seen[found.id] += 1
            found = replace(found, id=short_id(found.id, copies)) if copies else found
        yield found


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


def _find(
    paths: Iterable[str | Path], kind: Kind | None, workers: "Workers | None"
) -> Iterator[Found]:
    dicom = None
    for folder in Walk().paths(paths):
        if not isinstance(folder, Folder):
            yield folder
            continue
        if pictures := folder.holding("picture"):
            from lunglens.read.picture_folders import picture_studies

            yield from picture_studies(pictures, folder, kind)
        if files := folder.holding("dicom"):
            from lunglens.read.dicom import DicomCollector
            from lunglens.read.dicom_ahead import read_ahead

            dicom = dicom or DicomCollector(kind)
            dicom.broken_in_folder[folder.source] += folder.unreadable
            for file, frames in read_ahead(files, workers):
                yield from dicom.add(file, frames)
        for file in folder.holding("nifti"):
            from lunglens.read.nifti import nifti_studies

            yield from or_failed(file.source, nifti_studies(file, kind))
    if dicom:
        yield from dicom.finish()
