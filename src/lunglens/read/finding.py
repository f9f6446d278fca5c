"""From paths to studies. Only headers, and thumbnails of pictures, are read here."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from lunglens.errors import ReadError
from lunglens.read.files import short_id
from lunglens.read.walking import Folder, Walk
from lunglens.study import Kind, LeftOut, Rejected, Study


def find_studies(
    paths: Iterable[str | Path], *, kind: Kind | None = None
) -> Iterator[Study | Rejected | LeftOut]:
    """Yield every study under the paths, and account for every file that is part of none."""
    ids: set[str] = set()
    for found in _find([paths] if isinstance(paths, str | Path) else paths, kind):
        if not isinstance(found, LeftOut):
            copies = 0
            while (unique := short_id(found.id, copies) if copies else found.id) in ids:
                copies += 1
            ids.add(unique)
            found = replace(found, id=unique)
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


def _find(paths: Iterable[str | Path], kind: Kind | None) -> Iterator[Study | Rejected | LeftOut]:
    for folder in Walk().paths(paths):
        if not isinstance(folder, Folder):
            yield folder
            continue
        if pictures := [file for file, form in folder.files if form == "picture"]:
            from lunglens.read.picture_folders import picture_studies

            yield from picture_studies(pictures, folder, kind)
