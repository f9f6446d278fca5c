"""Hashes of a model's training files, so that evaluation can tell when it meets them again."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lunglens.datasets.example import Example
from lunglens.errors import DataError, ModelError
from lunglens.storage import write_atomically

FILE_NAME = "fingerprint.json"
FORMAT_VERSION = 1
KEPT_DIGITS = 16  # 64 bits: no chance match among millions of files, and a small model folder


def content_hash(path: Path) -> str:
    """Hash a file's bytes, or those of a scan folder's files whatever their names."""
    if path.is_dir():
        files = (f for f in path.rglob("*") if f.is_file() and not f.name.startswith("."))
        digest = hashlib.sha256("".join(sorted(map(content_hash, files))).encode())
    else:
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}.") from error
    return digest.hexdigest()[:KEPT_DIGITS]


def content_hashes(examples: Sequence[Example]) -> list[str]:
    with ThreadPoolExecutor() as pool:  # hashing and reading both release the interpreter
        return list(pool.map(content_hash, (example.path for example in examples)))


def write_fingerprint(folder: Path, examples: Sequence[Example]) -> str:
    """Record the examples' content in a model folder, and return the SHA-256 of the record."""
    hashes = sorted(set(content_hashes(examples)))
    record = json.dumps({"format_version": FORMAT_VERSION, "hashes": hashes})
    write_atomically(folder / FILE_NAME, record)
    return hashlib.sha256(record.encode()).hexdigest()


def overlap(folder: Path, examples: Sequence[Example]) -> list[Example] | None:
    """Return the examples whose very files the model has seen; None if it has no record."""
    path = folder / FILE_NAME
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer LungLens. Upgrade to read it.")
        seen = set(record["hashes"])
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is damaged.") from error
    hashes = content_hashes(examples)
    return [example for example, digest in zip(examples, hashes, strict=True) if digest in seen]
