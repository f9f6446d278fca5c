"""Prepared scans on disk, one file each: decoded once, then read slice by slice."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from lunglens.datasets import Example
from lunglens.datasets.fingerprint import digest, pixel_identities
from lunglens.decide.scan_rules import ScanRule
from lunglens.measure.slices import Indices
from lunglens.preprocess import Grey, Preprocessing
from lunglens.screening.scan_inputs import SlicesJob, decoded_slices
from lunglens.system.storage import write_atomically
from lunglens.training.data.cache import in_workers, open_as


class Stack(NamedTuple):
    """A scan with all that the choice of its slices needs."""

    file: Path
    depths: NDArray[np.float64]
    lung_shares: NDArray[np.float64]

    def pixels(self, indices: Indices) -> Grey:
        return open_memmap(self.file, "r")["pixels"][indices]

    def chosen(self, rule: ScanRule) -> Indices:
        return rule.chosen(self.depths, self.lung_shares.take)

    def windows(self, rule: ScanRule, length: int) -> Indices:
        return rule.windows(self.depths, self.lung_shares.take, length)


def prepared_scans(
    folder: Path, examples: Sequence[Example], settings: Preprocessing
) -> list[Stack]:
    """Return each example's slices, decoding in workers those that are not yet in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [
        folder / f"slices-{digest([settings, each])}.npy" for each in pixel_identities(examples)
    ]
    missing = {file: each for each, file in zip(examples, files, strict=True) if not file.exists()}
    if missing:
        list(in_workers(_write, [(each, settings, file) for file, each in missing.items()]))
    return [_stack(file) for file in files]


def _stack(file: Path) -> Stack:
    slices = open_memmap(file, "r")
    return Stack(file, np.array(slices["depth"]), np.array(slices["lung_share"]))


def _write(job: tuple[Example, Preprocessing, Path]) -> None:
    example, settings, file = job
    study = open_as(example, "ct-scan")
    fields: Any = [("depth", "f8"), ("lung_share", "f8"), ("pixels", "u1", (settings.size,) * 2)]
    slices = np.empty(study.slice_count, fields)
    decoded = decoded_slices(SlicesJob(study, range(len(slices)), (settings,), picture=False))
    for index, (depth, each) in enumerate(zip(study.depths, decoded, strict=True)):
        slices[index] = depth, each.lung_share, each.inputs[settings].prepared.pixels
    save_array(file, slices)


def save_array(file: Path, array: NDArray[Any]) -> None:
    content = io.BytesIO()
    np.save(content, array)
    write_atomically(file, content.getvalue())
