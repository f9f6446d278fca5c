"""From the paths that a user gives to their files, folder by folder, through links and zips."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PurePath, PureWindowsPath
from typing import TypeAlias, get_args
from zipfile import ZipInfo

from natsort import natsort_keygen, ns

from lunglens.errors import ReadError
from lunglens.read import limits
from lunglens.read.files import File, Format, ImageFormat, failed, reading, sniff
from lunglens.study import LeftOut, Rejected

SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lockfile"}
IMAGE_SUFFIX = re.compile(
    r"\.(dcm|dicom|dic|ima|png|jpe?g|jp2|tiff?|webp|bmp|gif|nii|nii\.gz|zip)$", re.IGNORECASE
)
OTHER_IMAGE_SUFFIX = re.compile(
    r"\.(mha|mhd|nrrd|hdr|heic|avif|7z|rar|tar|tgz|(tar|dcm)\.gz)$", re.IGNORECASE
)
WORD_SUFFIX = re.compile(r"\.\d?[a-z]\w*$", re.IGNORECASE)  # unlike the end of a UID
ENCRYPTED_FLAG = 1
RESULTS_MARKER = ".lunglens-journal"  # in an output folder; never opened, as it holds a lock
RESULTS_NAMES = re.compile(
    r"heatmaps|report-images|dicom-results|earlier|results\.(csv|json)|report\.html|\.lunglens-.*"
)

ALREADY_READ = "Already read under another path."
SYSTEM_FILE = "A hidden or system file."

natural_order = natsort_keygen(alg=ns.IGNORECASE)


@dataclass
class Folder:
    """The image files that lie side by side, in natural order."""

    source: str
    named: bool = False  # the user named these files one by one
    files: list[tuple[File, Format]] = field(default_factory=list)
    unreadable: int = 0

    def holding(self, wanted: Format) -> list[File]:
        return [file for file, form in self.files if form == wanted]


Walked: TypeAlias = Folder | Rejected | LeftOut


def is_system_file(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def _parent_of_file(path: Path) -> str | None:
    return None if os.path.isdir(path) else str(path.parent)  # noqa: PTH112 (this never raises)


class Walk:
    """One pass over some paths. No file or folder is visited twice."""

    def __init__(self) -> None:
        self._seen: set[str] = set()  # folders, and files that were named
        self._unpacked_bytes: dict[str, int] = defaultdict(int)

    def paths(self, paths: Iterable[str | Path]) -> Iterator[Walked]:
        for parent, run in groupby(map(Path, paths), _parent_of_file):
            named = Folder(parent or "", named=True)
            for path in run:
                if parent and path.name.upper() == "DICOMDIR":
                    yield from self._indexed(path)
                elif parent and not self._is_new(Path(os.path.realpath(parent), path.name)):
                    yield LeftOut(source=str(path), reason=ALREADY_READ)
                else:
                    yield from self._entry(str(path), os.path.realpath(path), named, ())
            named.files.sort(key=lambda entry: natural_order(entry[0].name))
            yield named

    def _is_new(self, file: Path) -> bool:
        is_new = self._seen.isdisjoint((str(file), str(file.parent)))
        self._seen.add(str(file))
        return is_new

    def _indexed(self, index: Path) -> Iterator[Walked]:
        """Yield the files that a DICOMDIR lists. Discs often change the names' letter case."""
        from lunglens.read.dicom_file import indexed_paths

        try:
            with reading():
                listed = indexed_paths(File(str(index), str(index), index.stat().st_size))
        except ReadError as error:
            yield failed(str(index), error)
            return
        missing = {str(index.parent / path).lower(): str(index.parent / path) for path in listed}
        # Walking the folder, rather than following the index, cannot be led outside it.
        for walked in Walk().paths([index.parent]):
            if isinstance(walked, Folder):
                walked.files = [e for e in walked.files if missing.pop(e[0].source.lower(), None)]
                yield walked
            elif missing.pop(walked.source.lower(), None):
                yield walked
        for source in missing.values():
            yield failed(source, "The DICOMDIR lists this file, but it is not there.")

    def _entry(
        self, source: str, real: str, folder: Folder, above: tuple[str, ...]
    ) -> Iterator[Walked]:
        try:
            with reading():
                if real in above:
                    raise ReadError("This link leads back to a folder above it, in a loop.")
                status = Path(real).stat()
                if stat.S_ISDIR(status.st_mode) and real in self._seen:
                    yield LeftOut(source=source, reason=ALREADY_READ)
                elif stat.S_ISDIR(status.st_mode):
                    self._seen.add(real)
                    yield from self._folder(source, (*above, real))
                elif stat.S_ISREG(status.st_mode):
                    yield from self._file(File(source, real, status.st_size), folder)
                else:
                    raise ReadError("This is a pipe or device, not a file.")
        except ReadError as error:
            folder.unreadable += 1
            yield failed(source, error)

    def _folder(self, source: str, above: tuple[str, ...]) -> Iterator[Walked]:
        if len(above) > limits.MOST_FOLDER_DEPTH:
            raise ReadError(f"Folders nest past the limit of {limits.MOST_FOLDER_DEPTH} levels.")
        with os.scandir(above[-1]) as listing:
            entries = sorted(listing, key=lambda entry: (natural_order(entry.name), entry.name))
        if any(entry.name == RESULTS_MARKER for entry in entries):
            entries = [entry for entry in entries if not RESULTS_NAMES.fullmatch(entry.name)]
        folder, below = Folder(source), []
        for entry in entries:
            path = str(PurePath(source, entry.name))
            real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            if is_system_file(entry.name):
                yield LeftOut(source=path, reason=SYSTEM_FILE)
            elif entry.path in self._seen and not entry.is_dir():
                yield LeftOut(source=path, reason=ALREADY_READ)
            elif os.path.isdir(real):  # noqa: PTH112 (this never raises)
                below.append((path, real))
            else:
                yield from self._entry(path, real, folder, above)
        yield folder
        for path, real in below:
            yield from self._entry(path, real, Folder(source), above)

    def _file(self, file: File, folder: Folder) -> Iterator[Walked]:
        form = sniff(file)
        expected = folder.named or IMAGE_SUFFIX.search(file.name)
        is_other = not expected and WORD_SUFFIX.search(file.name)  # such as .xlsx, which is a zip
        if form == "zip" and not is_other:
            yield from self._zip(file)
        elif form in get_args(ImageFormat):
            folder.files.append((file, form))
        elif OTHER_IMAGE_SUFFIX.search(file.name):
            raise ReadError("This format is not read; unpack it or convert it to DICOM or NIfTI.")
        elif expected or not (is_other or form == "text"):
            raise ReadError(
                "The file is empty."
                if form == "empty"
                else "The content is not DICOM, NIfTI, zip or a picture; the file may be damaged."
            )
        else:
            yield LeftOut(source=file.source, reason="Not an image.")

    def _zip(self, archive: File) -> Iterator[Walked]:
        if len(archive.members) >= limits.MOST_ZIP_DEPTH:
            raise ReadError(f"Zips nest past the limit of {limits.MOST_ZIP_DEPTH} levels.")
        entries = [entry for entry in archive.as_zip().infolist() if not entry.is_dir()]
        self._check_zip(archive, entries)
        folders: dict[str, Folder] = {}
        for entry in sorted(entries, key=lambda entry: natural_order(entry.filename)):
            name = PureWindowsPath(entry.filename)
            if name.anchor or ".." in name.parts:
                reason = f"The entry {entry.filename!r} points outside the zip and was not read."
                yield failed(archive.source, reason)
                continue
            file = archive.entry(entry)
            source = file.source
            folder = folders.setdefault(file.folder, Folder(file.folder))
            if any(map(is_system_file, name.parts)):
                yield LeftOut(source=source, reason=SYSTEM_FILE)
                continue
            try:
                with reading():
                    _check_entry(entry, archive.as_zip().getinfo(entry.filename))
                    yield from self._file(file, folder)
            except ReadError as error:
                folder.unreadable += 1
                yield failed(source, error)
        yield from folders.values()

    def _check_zip(self, archive: File, entries: list[ZipInfo]) -> None:
        if len(entries) > limits.MOST_ZIP_ENTRIES:
            raise ReadError(f"The zip is past the limit of {limits.MOST_ZIP_ENTRIES:,} entries.")
        if any(entry.flag_bits & ENCRYPTED_FLAG for entry in entries):
            raise ReadError("The zip has a password; unpack it first.")
        self._unpacked_bytes[archive.path] += sum(entry.file_size for entry in entries)
        if self._unpacked_bytes[archive.path] > limits.MOST_ZIP_BYTES:
            raise ReadError(
                f"The zip unpacks past the limit of {limits.MOST_ZIP_BYTES // limits.GIB} GiB."
            )


def _check_entry(entry: ZipInfo, entry_of_that_name: ZipInfo) -> None:
    if entry is not entry_of_that_name and entry.CRC != entry_of_that_name.CRC:
        raise ReadError("The zip holds another file of the same name, which hides this one.")
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise ReadError("This zip entry is a link, which could point outside the zip.")
    limits.check_packing(entry.file_size, entry.compress_size)
