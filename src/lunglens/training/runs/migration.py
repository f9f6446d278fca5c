"""Runs of format version 1, which knew their files by name and size alone.

Such a run is held against all that it left behind: its split, its models' fingerprints and its
cached pixels. What none of these covers is recorded as unverified, and the card says so.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from lunglens.datasets import Example
from lunglens.datasets.fingerprint import content_hashes, digest, pixel_hash, read_fingerprints
from lunglens.datasets.splits import repeats
from lunglens.geometry.placement import Placement
from lunglens.preprocess import Grey, prepare, read_picture
from lunglens.training.data.examples import TrainingSet
from lunglens.training.data.splits import Row
from lunglens.training.recipes.schema import Recipe
from lunglens.training.runs import run_folder
from lunglens.training.runs.run_folder import Record
from lunglens.training.tasks.image_learner import ImageLearner
from lunglens.training.tasks.scan_learners import ScanLearner
from lunglens.training.tasks.task import Learner

UNVERIFIED = "unverified"  # only the record of a migrated run has this key
OLD_CACHE = "[0-9a-f]" * 16
LEAST_CORRELATION = 0.98  # of one film under two stretches; other films reached 0.84


def migrated(record: Record | None, learner: Learner, out: Path) -> Record | None:
    """Return a run's record in today's format. It has today's data unless evidence says not."""
    if record is None or record["format_version"] > 1:
        return record
    recipe = {key: value for key, value in record["recipe"].items() if key != "export"}
    data, rows = learner.data, run_folder.read_split(out)
    changed = {"recipe": recipe, "data": None}
    if record["data"] != _by_name_and_size(data) or not _fits_split(data, rows):
        return changed
    if (images := _fits_fingerprints(data, rows, out)) is False:
        return changed | {"why": "The files are not those that its model learned from."}
    if (pixels := _fits_cache(learner)) is False:
        why = "Its cached pixels differ: files have changed, or LungLens now reads them otherwise."
        return changed | {"why": why}
    has_lesions = data.boxes or any(example.mask for example in data.examples)
    unverified = {
        "images": not (images or pixels),
        "masks or boxes": has_lesions and not pixels,
        "patients or sources": not rows,
        "parent or teacher": data.parents,
    }
    return {
        "format_version": run_folder.FORMAT_VERSION,
        "data": data.identity,
        "recipe": recipe,
        UNVERIFIED: [what for what, is_open in unverified.items() if is_open],
    }


def adopt_checkpoint(checkpoint: Path, learner: Learner, stage: str) -> None:
    """Give a migrated run's checkpoint today's name, if it was trained on this very split."""
    old = digest([learner.recipe.learning_settings(stage), _by_name_and_size(learner.data)])
    with suppress(FileNotFoundError):  # there is none, or another process was first
        checkpoint.with_stem(old).replace(checkpoint)


def limits_of(record: Record) -> list[str]:
    if not (unverified := record.get(UNVERIFIED)):
        return []
    return [
        "Its training began under LungLens 0.1, which knew files only by name and size. A change "
        f"since then would not have been noticed in: {'; '.join(unverified)}."
    ]


def _by_name_and_size(data: TrainingSet) -> str:
    return digest(
        [
            (e.path.name, e.path.stat().st_size, e.label, e.split, e.fold, e.findings, e.box)
            for e in data.examples
        ]
    )


def _fits_split(data: TrainingSet, rows: list[Row]) -> bool:
    """Ids and sources may hold the data folder's name, so only who shares one is compared."""
    target = data.at(data.indices(data.target))
    now = [(e.patient, e.source or "", e.mask.name if e.mask else "") for e in target]
    then = [
        (row.get("patient") or row["path"], row.get("source", ""), Path(row.get("mask", "")).name)
        for row in rows
    ]

    def compared(facts: list[tuple[str, str, str]]) -> object:
        patients, sources, masks = zip(*facts, strict=True)
        return repeats(patients), repeats(sources), masks

    return not rows or compared(now) == compared(then)


def _fits_fingerprints(data: TrainingSet, rows: list[Row], out: Path) -> bool | None:
    """All that its models learned from must still be here. None if the run has not finished."""
    hashes = content_hashes(data.examples)
    here = read_fingerprints([parent.path for parent in data.parents]).union(*hashes)
    model = out / run_folder.MODEL
    if not read_fingerprints([model, *out.glob(f"*/*/{run_folder.MODEL}")]) <= here:
        return False
    if not (learned := read_fingerprints([model])):
        return None
    target = zip(data.indices(data.target), rows, strict=False)
    return all(hashes[index] <= learned for index, row in target if row["split"] == "train")


def _fits_cache(learner: Learner) -> bool | None:
    """A run that was stopped still holds the pixels that it learned from. None if it does not."""
    if isinstance(learner, ScanLearner):
        files = learner.cache.glob(f"scan-{OLD_CACHE}.npy")
        old = {pixel_hash(np.load(file)["pixels"]) for file in files}
        now = (pixel_hash(np.load(stack.file)["pixels"]) for stack in learner.stacks)
        return old.issuperset(now) if old else None
    whole = [file for file in learner.cache.glob(f"{OLD_CACHE}.done") if all(file.read_bytes())]
    if not (whole and isinstance(learner, ImageLearner)):
        return None
    learner.prepare()
    arrays = (np.load(file.with_suffix(".npy"), mmap_mode="r") for file in whole)
    fits = [
        all(
            np.array_equal(then, now) or _fits_uncropped(then[0], example, learner.recipe)
            for then, now, example in zip(array, learner.layers, learner.data.examples, strict=True)
        )
        for array in arrays
        if array.shape == learner.layers.shape
    ]
    return any(fits) if fits else None


def _fits_uncropped(cached: Grey, example: Example, recipe: Recipe) -> bool:
    """Version 1 neither cropped an X-ray to its film, nor stretched it by the film alone."""
    grey, _, film = read_picture(example.open(recipe.kind), recipe.preprocessing)
    if not isinstance(film, Placement):
        return False
    whole = prepare(grey, recipe.preprocessing).pixels
    correlation = np.corrcoef(film.cut(cached).ravel(), film.cut(whole).ravel())[0, 1]
    return bool(correlation >= LEAST_CORRELATION)
