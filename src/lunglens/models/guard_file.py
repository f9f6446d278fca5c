"""A model folder's guard: its weights in a file of their own, its threshold in model.json."""

from functools import lru_cache
from pathlib import Path

from safetensors.numpy import load, save

from lunglens.decide.guard import Guard, GuardWeights
from lunglens.errors import ModelError
from lunglens.models.folder import ModelFolder

GUARD_FILE = "guard.safetensors"


def write_guard(folder: Path, weights: GuardWeights) -> None:
    (folder / GUARD_FILE).write_bytes(save(weights._asdict()))


def guard_of(model: ModelFolder) -> Guard | None:
    """Return the model's guard, or None if it has none."""
    if model.spec.guard is None:
        return None
    if GUARD_FILE not in model.spec.files:
        raise ModelError(f"{model.path}: {GUARD_FILE} is missing. Copy the model folder again.")
    weights = _read(model.path / GUARD_FILE, model.spec.files[GUARD_FILE])
    return Guard(weights, model.spec.guard.threshold)


@lru_cache(maxsize=16)
def _read(file: Path, sha256: str) -> GuardWeights:
    """The hash is part of the cache's key, as a folder can be written again."""
    return GuardWeights(**load(file.read_bytes()))
