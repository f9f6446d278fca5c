"""Hashes of a model's training files, so that evaluation can tell when it meets them again."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lunglens.datasets.example import Example
from lunglens.errors import DataError, ModelError
from lunglens.read.walking import is_system_file
from lunglens.storage import write_atomically

FILE_NAME = "fingerprint.json"
FORMAT_VERSION = 1
KEPT_DIGITS = 16  # 64 bits: no chance match among millions of files, and a small model folder


def content_hashes(examples: Sequence[Example]) -> list[frozenset[str]]:
    """Return, for each example, the hash of its file or those of its scan's files."""
    with ThreadPoolExecutor() as pool:  # hashing and reading both release the interpreter
        return list(pool.map(_file_hashes, (example.path for example in examples)))


def write_fingerprint(
    folder: Path, examples: Sequence[Example], inherited: Sequence[Path] = ()
) -> str:
    """Record the examples, and what the `inherited` models saw. Return the record's SHA-256."""
    hashes = set[str]().union(*content_hashes(examples), *(_seen(m) or () for m in inherited))
    record = json.dumps({"format_version": FORMAT_VERSION, "hashes": sorted(hashes)})
    write_atomically(folder / FILE_NAME, record)
    return hashlib.sha256(record.encode()).hexdigest()


def overlap(folder: Path, examples: Sequence[Example]) -> list[Example] | None:
    """Return the examples with a file that the model has seen; None if it has no record."""
    if (seen := _seen(folder)) is None:
        return None
    hashes = content_hashes(examples)
    return [example for example, own in zip(examples, hashes, strict=True) if own & seen]


def _file_hashes(path: Path) -> frozenset[str]:
    if not path.is_dir():
        return frozenset([_hash(path)])
    files = (file for file in path.rglob("*") if not is_system_file(file.name) and file.is_file())
    return frozenset(map(_hash, files))


def _hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:KEPT_DIGITS]
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error


def _seen(folder: Path) -> set[str] | None:
    path = folder / FILE_NAME
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer LungLens. Upgrade to read it.")
        return set(record["hashes"])
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is damaged.") from error
