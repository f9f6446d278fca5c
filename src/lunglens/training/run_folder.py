"""A training run's folder: what it was started with, so that only the same run resumes in it."""

import gc
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lunglens.errors import UsageError
from lunglens.storage import write_atomically
from lunglens.training.data import TrainingSet
from lunglens.training.recipe import Recipe

RUN_FILE = "run.json"
FORMAT_VERSION = 1
MODEL, CHECKPOINTS, CACHE = "model", "checkpoints", "cache"
FOLDS, SOURCES = "folds", "sources"
SPLIT, HISTORY, CURVES = "split.csv", "history.csv", "curves.png"
# Prepared images and scans, their locks, and any that a killed run left half written.
CACHED_FILE = re.compile(r"\.?(scan-)?[0-9a-f]{16}\.(npy|done|lock)(\.\w+\.partial)?")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def sibling_folder(out: Path, held_out: int | str) -> Path:
    """Return the run of the model that held out a fold, or a source."""
    if isinstance(held_out, int):
        return out / FOLDS / str(held_out)
    return out / SOURCES / f"without-{quote(held_out.lower(), safe='')}"


def data_digest(data: TrainingSet) -> str:
    """Return a hash of the examples that does not change when their folder is moved."""
    return digest(
        [
            (e.path.name, e.path.stat().st_size, e.label, e.split, e.fold, e.findings, e.box)
            for e in data.examples
        ]
    )


def read_run(out: Path) -> dict[str, Any] | None:
    """Return the record of the run in a folder, or None if it holds none."""
    if not (out / RUN_FILE).exists():
        return None
    try:
        record = json.loads((out / RUN_FILE).read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{out / RUN_FILE} is no LungLens run. Give another --out.") from error
    if is_newer:
        raise UsageError(f"{out} was written by a newer LungLens. Upgrade to carry on with it.")
    return record


def claim(out: Path, recipe: Recipe, data: TrainingSet) -> None:
    """Start a run in a folder, or make sure that the one in it is this one."""
    record = {
        "format_version": FORMAT_VERSION,
        "data": data_digest(data),
        "recipe": recipe.model_dump(mode="json"),
    }
    earlier = read_run(out)
    present = [name for name in (MODEL, SPLIT, HISTORY, CURVES) if (out / name).exists()]
    if earlier is None and present:
        raise UsageError(
            f"{out} already holds {', '.join(present)}, which this run would overwrite. "
            "Give another --out."
        )
    if earlier is not None and any((out / done).exists() for done in (MODEL, CHECKPOINTS, FOLDS)):
        before = Recipe.model_validate(earlier["recipe"])
        settings = (each.learning_settings(list(each.stages)[-1]) for each in (before, recipe))
        if len(set(map(digest, settings))) > 1 or earlier["data"] != record["data"]:
            what = "settings" if earlier["data"] == record["data"] else "data"
            raise UsageError(
                f"{out} holds a run with other {what} (see its {RUN_FILE}). "
                "Repeat that command to resume it, or give another --out."
            )
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / RUN_FILE, json.dumps(record, indent=1))


def clear_cache(out: Path) -> None:
    """Delete the copies of patients' images. A folder of that name may hold the user's own too."""
    gc.collect()  # Windows deletes no file that is still mapped
    for file in (out / CACHE).glob("*"):
        if CACHED_FILE.fullmatch(file.name):
            with suppress(OSError):
                file.unlink()
    with suppress(OSError):
        (out / CACHE).rmdir()
