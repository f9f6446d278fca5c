"""Answers and maps for X-rays and single CT slices."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from lunglens.decide.decision import decide, is_close_call
from lunglens.models.map_method import MapMethod
from lunglens.result import Evidence, ModelRef, Result, View
from lunglens.runtime.engine import Engine
from lunglens.screening.answers import result_for, unscored
from lunglens.screening.inputs import Input
from lunglens.study import Study

Heatmaps: TypeAlias = Literal["likely", "all", "none"]

CLOSE_CALL = 0.3  # log-odds; shrinking moves the starter's by less for 99 images in 100
SKEWED_MAP_SIDE = 96  # fine enough to follow the edges of a skewed film
NOT_A_NUMBER = "The model gave a score that is not a number."


def labels_to_map(most_likely: str, labels: Sequence[str], heatmaps: Heatmaps) -> list[str]:
    """Return the labels that get a map, the one to show first."""
    if heatmaps == "none":
        return []
    others = [label for label in labels if label != most_likely]
    return [most_likely, *others] if heatmaps == "all" else [most_likely]


def load_graphs(engine: Engine, heatmaps: Heatmaps, map_method: MapMethod | None) -> None:
    """Load what `answer_images` will run, which can be done while the first image is decoded."""
    engine.session(engine.scores_graph)
    if heatmaps != "none" and (method := map_method or engine.folder.spec.default_map):
        engine.session(engine.map_graph(method))


def answer_images(
    engine: Engine,
    batch: Sequence[tuple[Study, Input]],
    heatmaps: Heatmaps,
    map_method: MapMethod | None,
) -> list[Result | None]:
    """Score what passed the input check, and explain each answer.

    A close call on a shrunk image gets None: only all of its pixels can settle it.
    """
    admitted = [(study, given) for study, given in batch if not given.check.refusal]
    scored = _scored(engine, admitted, heatmaps, map_method)
    return [
        _refused(study, given, reason, engine.folder.ref)
        if (reason := given.check.refusal)
        else next(scored)
        for study, given in batch
    ]


def _refused(study: Study, given: Input, reason: str, model: ModelRef) -> Result:
    """The picture stays, so that a person can see what was refused."""
    evidence = Evidence(views=(view_of(study, given, {}),) if given.jpeg else ())
    return unscored(study, "refused", reason, model, evidence=evidence)


def _scored(
    engine: Engine,
    batch: Sequence[tuple[Study, Input]],
    heatmaps: Heatmaps,
    map_method: MapMethod | None,
) -> Iterator[Result | None]:
    spec = engine.folder.spec
    method = map_method or spec.default_map
    pixels = np.stack([given.check.pose.applied(given.prepared.pixels) for _, given in batch])
    outputs = engine.scores(pixels)
    logits = outputs.logits
    is_number = [np.isfinite(row).all() for row in logits]
    decisions = {
        index: decide(row, spec.label_schema, spec.calibration, missing=study.missing)
        for index, (row, (study, given)) in enumerate(zip(logits, batch, strict=True))
        if is_number[index]
        and not (given.is_shrunk and is_close_call(row, spec.labels, spec.calibration, CLOSE_CALL))
    }

    maps: list[dict[str, np.ndarray]] = [{} for _ in batch]
    wanted = [
        (index, label)
        for index, answer in decisions.items()
        for label in labels_to_map(answer.most_likely, spec.labels, heatmaps)
    ]
    if wanted and method:
        classes = np.array([spec.labels.index(label) for _, label in wanted])
        grids = engine.relevance(pixels[[index for index, _ in wanted]], classes, method)
        for (index, label), grid in zip(wanted, grids, strict=True):
            maps[index][label] = _on_picture(grid, batch[index][1])

    for index, (study, given) in enumerate(batch):
        if not is_number[index]:
            yield unscored(study, "error", NOT_A_NUMBER, engine.folder.ref)
        elif index not in decisions:
            yield None
        else:
            yield result_for(
                study,
                **decisions[index]._asdict(),
                notes=[*study.notes, *given.check.notes],
                model=engine.folder.ref,
                evidence=Evidence(
                    logits=logits[index],
                    features=outputs.features[index],
                    outputs=outputs.row(index),
                    views=(view_of(study, given, maps[index]),) if given.jpeg else (),
                    map_method=method if maps[index] else None,
                ),
            )


def _on_picture(grid: np.ndarray, given: Input) -> np.ndarray:
    """Turn a map back onto its region of the picture, which stays as the file has it."""
    grid, prepared = np.rot90(grid, -given.check.pose.quarter_turns).copy(), given.prepared
    if prepared.skewed is None:
        return grid
    return prepared.skewed.drawn_back(grid, (SKEWED_MAP_SIDE, SKEWED_MAP_SIDE), prepared.region)


def view_of(
    study: Study, given: Input, maps: dict[str, np.ndarray], slice_index: int | None = None
) -> View:
    assert given.jpeg is not None
    geometry = study.geometry
    return View(
        jpeg=given.jpeg,
        maps=maps,
        region=given.prepared.region,
        slice_index=slice_index,
        depth_mm=geometry.depths_mm[slice_index] if geometry and slice_index is not None else None,
        width_mm=given.shape[1] * geometry.column_spacing_mm if geometry else None,
        height_mm=given.shape[0] * geometry.row_spacing_mm if geometry else None,
    )
