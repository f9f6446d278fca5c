"""A training run's folder: what it was started with, so that only the same run resumes in it."""

import hashlib
import json
from pathlib import Path
from typing import Any

from lunglens.errors import UsageError
from lunglens.storage import write_atomically
from lunglens.training.data import TrainingSet
from lunglens.training.recipe import Recipe

RUN_FILE = "run.json"
FORMAT_VERSION = 1
MODEL, CHECKPOINTS, FOLDS, CACHE = "model", "checkpoints", "folds", "cache"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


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
    record = json.loads((out / RUN_FILE).read_bytes())
    if record["format_version"] > FORMAT_VERSION:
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
    if earlier is None and (out / MODEL).exists():
        raise UsageError(f"{out} already holds a model. Give another --out.")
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
