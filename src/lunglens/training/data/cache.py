"""Prepared images on disk: decoded once, then streamed, however large the data set."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from lunglens.datasets import Example
from lunglens.datasets.fingerprint import digest, pixel_identities
from lunglens.datasets.lesions import label_maps_among, lesion_mask
from lunglens.errors import DataError, LungLensError
from lunglens.preprocess import Grey, Preprocessing, prepare, read_picture
from lunglens.study import Box, Kind
from lunglens.system.progress import with_progress
from lunglens.system.workers import Workers

FAULTS_SHOWN = 50

Job = TypeVar("Job")
Marks = tuple[list[Box], bool]  # the lesion boxes, and whether the mask is a label map


def cached_array(
    folder: Path,
    key: str,
    jobs: Sequence[tuple[Example, Job]],
    make: Callable[[tuple[Example, Job]], NDArray[Any]],
    shape: tuple[int, ...],
) -> Grey:
    """Return a memory map with one entry for each job, making in workers those not yet there."""
    folder.mkdir(parents=True, exist_ok=True)
    name = digest([key, pixel_identities([example for example, _ in jobs])])
    array_file = folder / f"images-{name}.npy"
    with FileLock(array_file.with_suffix(".lock")):  # every process of a run comes here at once
        _fill(array_file, jobs, make, shape)
    return open_memmap(array_file, "r")


def _fill(
    array_file: Path,
    jobs: Sequence[tuple[Example, Job]],
    make: Callable[[tuple[Example, Job]], NDArray[Any]],
    shape: tuple[int, ...],
) -> None:
    done_file = array_file.with_suffix(".done")
    if not done_file.exists() or done_file.stat().st_size != len(jobs):
        open_memmap(array_file, "w+", np.uint8, (len(jobs), *shape)).flush()
        done_file.write_bytes(bytes(len(jobs)))
    done = np.memmap(done_file, np.bool_, "r+")
    if len(missing := np.flatnonzero(~done)):
        array, faults = open_memmap(array_file, "r+"), []
        with Workers() as workers:
            made = workers.map(make, (jobs[index] for index in missing.tolist()))
            steps = with_progress(made, "Preparing images", len(missing))
            for index, ((example, _), value) in zip(missing, steps, strict=True):
                if isinstance(value, LungLensError):
                    faults.append(f"{example.path}: {value}")
                else:
                    array[index], done[index] = value, True
        array.flush()
        done.flush()
        if faults:
            listed = "\n  ".join(faults[:FAULTS_SHOWN])
            raise DataError(
                f"{len(faults)} studies cannot be read. Mend or remove them:\n  {listed}"
            )


def prepared_images(
    folder: Path,
    examples: Sequence[Example],
    kind: Kind,
    settings: Preprocessing,
    boxes: dict[Path, list[Box]] | None = None,
) -> Grey:
    """Return [examples, layers, size, size]: the image and, if `boxes` is given, its lesions."""
    label_maps = label_maps_among(e.mask for e in examples if boxes is not None)
    jobs = [
        (e, None if boxes is None else (boxes.get(e.path, []), e.mask in label_maps))
        for e in examples
    ]
    key = repr(["film", kind, settings, [lesions for _, lesions in jobs]])
    make = partial(_layers, kind=kind, settings=settings)
    shape = (1 if boxes is None else 2, settings.size, settings.size)
    return cached_array(folder, key, jobs, make, shape)


def _layers(job: tuple[Example, Marks | None], kind: Kind, settings: Preprocessing) -> Grey:
    example, marks = job
    study = example.open(kind)
    if study.kind != kind:
        raise DataError(f"it is of the kind {study.kind}, but the recipe is for {kind}.")
    grey, full_shape, crop = read_picture(study, settings)
    image = prepare(grey, settings, crop)
    if marks is None:
        return image.pixels[None]
    boxes, label_map = marks
    lesions = (
        lesion_mask(example.mask, boxes, full_shape, label_map=label_map).astype(np.uint8) * 255
    )
    return np.stack([image.pixels, prepare(lesions, settings, image.placement).pixels])
