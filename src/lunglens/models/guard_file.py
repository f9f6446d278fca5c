"""A model folder's guard: its weights in a file of their own, its threshold in model.json."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from safetensors.numpy import load, save

from lunglens.decide.guard import Guard, GuardWeights
from lunglens.errors import ModelError

if TYPE_CHECKING:  # workers import this module, and are quicker to start without
    from lunglens.models.folder import ModelFolder

OOD_FILE = "ood.safetensors"


def write_guard(folder: Path, weights: GuardWeights) -> None:
    (folder / OOD_FILE).write_bytes(save(weights._asdict()))


class GuardFile(NamedTuple):
    """Small enough to send to a worker with each image."""

    path: Path
    sha256: str
    threshold: float

    def read(self) -> Guard:
        return Guard(_read(self.path, self.sha256), self.threshold)


def guard_of(model: "ModelFolder") -> GuardFile | None:
    """Return the model's guard, or None if it has none."""
    if (record := model.spec.ood_detector) is None:
        return None
    if record.file not in model.spec.files:
        raise ModelError(f"{model.path}: {record.file} is missing. Copy the model folder again.")
    sha256 = model.spec.files[record.file]
    return GuardFile(model.path / record.file, sha256, record.threshold)


@lru_cache(maxsize=16)
def _read(file: Path, sha256: str) -> GuardWeights:
    """A worker may start long after its model was opened, and a folder can be written again."""
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ModelError(f"{file} has changed since its model was opened. Open the model again.")
    return GuardWeights(**load(content))
