"""Writing files and folders so that a crash leaves the old one or the new one, never half."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any


def _beside(target: Path, purpose: str) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.{purpose}")


@contextmanager
def staged_file(target: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Yield a file, opened as by `open`, that takes the place of `target` once it is on disk."""
    draft = _beside(target, "partial")
    try:
        with draft.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(target: Path, content: bytes | str) -> None:
    """Write a file whole; text is UTF-8."""
    with staged_file(target, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `target` once the block ends well."""
    draft, earlier = _beside(target, "partial"), _beside(target, "earlier")
    draft.mkdir(parents=True)
    try:
        yield draft
        if target.exists():
            target.rename(earlier)
        draft.rename(target)
        shutil.rmtree(earlier, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def new_folder(wanted: Path) -> Path:
    """Make an empty folder of this name or, where that is taken, with a number after it."""
    choices = (wanted.with_name(f"{wanted.name}-{n}") if n else wanted for n in count())
    folder = next(choice for choice in choices if not choice.exists())
    folder.mkdir(parents=True)
    return folder
