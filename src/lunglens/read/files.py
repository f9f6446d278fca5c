"""A file on disk or inside a zip: how to open it, what it holds, and how its faults are worded."""

import hashlib
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import IO, Literal, NamedTuple, TypeAlias, cast
from zipfile import ZipFile, ZipInfo

from lunglens.errors import LungLensError, ReadError
from lunglens.study import DicomOrigin, LeftOut, Rejected, Study

Found: TypeAlias = Study | Rejected | LeftOut
ImageFormat: TypeAlias = Literal["dicom", "picture", "nifti"]
Format: TypeAlias = Literal[ImageFormat, "zip", "text", "empty", "unknown"]

COPY_OF = "A copy of"  # starts the reason for leaving out a slice that its scan has twice
ID_LENGTH = 12
SNIFFED_BYTES = 1024
CHUNK_BYTES = 1 << 16
HASHED_BYTES = 1 << 19  # at a time: few turns at the interpreter's lock, and still in the cache
GZIP_START = b"\x1f\x8b"
PICTURE_STARTS = (
    *(b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"),
    *(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),  # TIFF and BigTIFF
    *(b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),  # JPEG 2000
)
# Without a preamble, a file starts with the meta group or group 8, in either byte order.
BARE_DICOM_STARTS = (b"\x02\0\0\0", b"\x02\0\x01\0", b"\x02\0\x02\0", b"\x08\0", b"\0\x08\0")


class Place(NamedTuple):
    """Where a file comes among all that the user gave."""

    input: int = 0  # the path that led to it
    order: int = 0  # among all files
    batch: Hashable = 0  # shared by one path's files, and by a folder's files named one by one


@dataclass(frozen=True, slots=True)
class File:
    """A picklable handle. It holds nothing open, so any process can read it at any time."""

    source: str  # as the user would write it
    path: str  # absolute: of the file, or of the outermost zip
    size: int
    members: tuple[str, ...] = ()  # the entry in each zip, from the outside in
    content: bytes | None = field(default=None, repr=False)  # of a file that is only in memory

    @property
    def name(self) -> str:
        return PurePath(self.source).name

    @property
    def folder(self) -> str:
        return str(PurePath(self.source).parent)

    def open(self) -> IO[bytes]:
        if self.content is not None:
            return io.BytesIO(self.content)
        if not self.members:
            return Path(self.path).open("rb")
        return self._archive(self.members[:-1]).open(self.members[-1])

    def as_zip(self) -> ZipFile:
        return self._archive(self.members)

    def entry(self, entry: ZipInfo) -> "File":
        """Return a file in this zip."""
        parts = PureWindowsPath(entry.filename).parts  # which takes both kinds of slash
        source = str(PurePath(self.source, *parts))
        return File(source, self.path, entry.file_size, (*self.members, entry.filename))

    def entry_leading_to(self, parts: tuple[str, ...]) -> tuple["File", tuple[str, ...]]:
        """Return the file in this zip with which a path starts, and the rest of that path."""
        for entry in self.as_zip().infolist():
            start = PureWindowsPath(entry.filename).parts
            if not entry.is_dir() and parts[: len(start)] == start:
                return self.entry(entry), parts[len(start) :]
        raise ReadError("The zip no longer holds this file.")

    def digest(self, start: int = 0) -> str:
        digest = hashlib.sha256()
        with self.open() as stream:
            stream.seek(start)
            while chunk := stream.read(HASHED_BYTES):
                digest.update(chunk)
        return digest.hexdigest()

    def version(self) -> tuple[int, ...]:
        """Return what a cache of this file's content must be keyed on."""
        if self.content is not None:
            return ()
        status = Path(self.path).stat()
        return status.st_mtime_ns, status.st_size, status.st_ino, os.getpid()

    def _archive(self, members: tuple[str, ...]) -> ZipFile:
        return _archive(self.path, members, self.version())


class _Unheld(io.RawIOBase):
    """Reads a file without keeping it open, so that a cached zip index never pins an upload."""

    def __init__(self, path: str) -> None:
        self._path, self._position = Path(path), 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._path.stat().st_size
        elif whence == os.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise OSError("the file is too short")
        self._position = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        with self._path.open("rb") as stream:
            stream.seek(self._position)
            content = stream.read(size)
        self._position += len(content)
        return content


@lru_cache(maxsize=4)
def _archive(path: str, members: tuple[str, ...], version: tuple[int, ...]) -> ZipFile:
    """Read a zip's index once, not once per entry."""
    if not members:
        return ZipFile(cast(IO[bytes], _Unheld(path)))
    with _archive(path, members[:-1], version).open(members[-1]) as inner:
        return ZipFile(spooled(inner))


def spooled(stream: IO[bytes]) -> IO[bytes]:
    """Copy a packed stream to a private, nameless file, in which seeking is cheap."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (it goes when its last user does)
    shutil.copyfileobj(stream, copy)
    return copy


def sniff(file: File) -> Format:
    """Tell a file's format from its first bytes; its name plays no part."""
    with file.open() as stream:
        start = stream.read(SNIFFED_BYTES)
    if not start:
        return "empty"
    if start[128:132] == b"DICM":  # first, as the preamble may be a TIFF header
        return "dicom"
    is_bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    if start.startswith(PICTURE_STARTS) or start[8:12] == b"WEBP" or is_bitmap:
        return "picture"
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if start.startswith(GZIP_START):
        start = zlib.decompressobj(wbits=31).decompress(start, SNIFFED_BYTES)
    elif start.startswith(BARE_DICOM_STARTS) or start[:6] == b"DICM\x02\0":
        return "dicom"
    if start[344:348] == b"n+1\0" or start[4:8] == b"n+2\0":
        return "nifti"
    return "text" if start.isascii() and b"\0" not in start else "unknown"


def short_id(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:ID_LENGTH]


def failed(source: str, reason: object, origin: DicomOrigin | None = None) -> Rejected:
    """Return the error row for a source."""
    key = origin if origin and origin.series_uid else source
    return Rejected(
        id=short_id(key), source=source, status="error", reason=str(reason), origin=origin
    )


def unreadable_notes(count: int) -> tuple[str, ...]:
    """Return what a scan's result must say of the unreadable files among its slices."""
    files = "1 file" if count == 1 else f"{count} files"
    return (f"{files} among the slices could not be read; slices may be missing.",) * bool(count)


def or_failed(source: str, found: Iterator[Found]) -> Iterator[Found]:
    """Pass on what a lazy reader finds; if it fails, end with an error row for the source."""
    try:
        with reading():
            yield from found
    except ReadError as error:
        yield failed(source, error)


@contextmanager
def reading(name: str | None = None) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into a ReadError, led by `name` if given."""
    try:
        yield
    except Exception as error:
        if isinstance(error, LungLensError):
            cause = str(error)
        elif isinstance(error, OSError) and error.strerror:
            cause = f"The file cannot be opened: {error.strerror.lower()}."
        else:
            detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            cause = f"The file is damaged or cut short ({detail})."
        raise ReadError(f"{name}: {cause}" if name else cause) from error
