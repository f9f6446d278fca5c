"""From the names that studies and results give back to their files and headers."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

from lunglens.errors import ReadError
from lunglens.read.dicom.file import parse
from lunglens.read.dicom.identity import Person, person_of
from lunglens.read.discovery import find_studies, open_files
from lunglens.read.files import reading
from lunglens.read.walking import Walk
from lunglens.study import Study

if TYPE_CHECKING:
    from pydicom import Dataset


def header_of(source: str) -> "Dataset":
    """Return a DICOM file's header, also from inside a zip. Raises ReadError."""
    with reading(Path(source).name):
        (header,) = (parse(stream) for stream in open_files([source]))
    return header


def on_disk(source: str) -> Path:
    """Return the file or folder itself, or the zip that it lies in."""
    path = Path(source)
    return next((place for place in path.parents if place.is_file()), path)


def files_behind(sources: Iterable[str], series_uid: str | None, study_id: str = "") -> list[str]:
    """Return each file once. A scan that was resliced or rejected names only its folder, which
    stands for the images of its series there. Where two people share it, `study_id` says whose."""
    return [
        file for source in dict.fromkeys(sources) for file in _files(source, series_uid, study_id)
    ]


def _files(source: str, series_uid: str | None, study_id: str) -> list[str]:
    with suppress(ReadError):
        for stream in open_files([source]):
            if not (series_uid and stream.read(2) == b"PK"):  # a zip can be the series' folder
                return [source]
    inside = (
        (file.source, form)
        for folder in Walk().paths([on_disk(source)])
        for file, form in folder.files
        if form != "zip" and Path(file.source).is_relative_to(source)
    )
    stated = {file: _stated(file) if form == "dicom" else (None, None) for file, form in inside}
    files = {file: person for file, (series, person) in stated.items() if series == series_uid}
    if all(a.can_be(b) for a, b in combinations(set(filter(None, files.values())), 2)):
        return [*files]
    for found in find_studies([on_disk(source)]):
        if isinstance(found, Study) and found.id == study_id and found.geometry:
            return list(dict.fromkeys(file for file, _ in found.geometry.frames))
    return []


def _stated(source: str) -> tuple[str | None, Person | None]:
    with suppress(ReadError):
        header = header_of(source)
        return header.get("SeriesInstanceUID"), person_of(header)
    return None, None
