"""A model folder's detector: its weights in a file of their own, its threshold in model.json."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from safetensors.numpy import load, save

from lunglens.errors import ModelError
from lunglens.ood.detector import Detector, DetectorWeights


def write_detector(file: Path, weights: DetectorWeights) -> None:
    file.write_bytes(save(weights._asdict()))


class DetectorFile(NamedTuple):
    """Small enough to send to a worker with each image."""

    path: Path
    sha256: str
    threshold: float

    def read(self) -> Detector:
        return Detector(_read(self.path, self.sha256), self.threshold)


@lru_cache(maxsize=16)
def _read(file: Path, sha256: str) -> DetectorWeights:
    """A worker may start long after its model was opened, and a folder can be written again."""
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ModelError(f"{file} has changed since its model was opened. Open the model again.")
    return DetectorWeights(**load(content))
