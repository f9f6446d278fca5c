"""The reasons to turn a request or a DICOM object away."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from lunglens.errors import LungLensError

DISK_FULL = "The store's disk is full. Delete studies or free some space."


class Refusal(LungLensError):
    """Nothing was stored or changed. The message says why."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def refusing_when_disk_fills() -> Iterator[None]:
    """Turn a write that finds no room into a refusal."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Refusal(HTTPStatus.INSUFFICIENT_STORAGE, DISK_FULL) from error
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise
        raise Refusal(HTTPStatus.INSUFFICIENT_STORAGE, DISK_FULL) from error
