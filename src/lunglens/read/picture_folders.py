"""Which studies the pictures of one folder make."""

from collections.abc import Iterator, Sequence

from lunglens.errors import ReadError
from lunglens.read.files import File, failed, reading
from lunglens.read.pictures import picture_study
from lunglens.read.walking import Folder
from lunglens.study import Kind, LeftOut, Rejected, Study


def picture_studies(
    files: Sequence[File], folder: Folder, kind: Kind | None
) -> Iterator[Study | Rejected | LeftOut]:
    groups = [(files, folder.source)] if kind == "ct-scan" else [([f], f.source) for f in files]
    for group, source in groups:
        try:
            with reading():
                study = picture_study(group, source, kind or "xray")
        except ReadError as error:
            yield failed(source, error)
        else:
            yield study
