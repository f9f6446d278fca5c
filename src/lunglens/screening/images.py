"""Answers and maps for X-rays and single CT slices."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from lunglens.decide.verdict import verdict
from lunglens.models.map_method import MapMethod
from lunglens.result import Evidence, ModelRef, Result, View
from lunglens.runtime.engine import Engine
from lunglens.screening.answers import result_for, unscored
from lunglens.screening.inputs import Input
from lunglens.screening.refusal import Admission, admit
from lunglens.study import Study

Heatmaps: TypeAlias = Literal["likely", "all", "none"]

NOT_A_NUMBER = "The model gave a score that is not a number."


def labels_to_map(most_likely: str, labels: Sequence[str], heatmaps: Heatmaps) -> list[str]:
    """Return the labels that get a map, the one to show first."""
    if heatmaps == "none":
        return []
    others = [label for label in labels if label != most_likely]
    return [most_likely, *others] if heatmaps == "all" else [most_likely]


def answer_images(
    engine: Engine,
    batch: Sequence[tuple[Study, Input]],
    heatmaps: Heatmaps,
    map_method: MapMethod | None,
    *,
    guard: bool,
) -> list[Result]:
    """Refuse what the model is not for; score the rest of a batch, and explain each answer."""
    folder = engine.folder
    judged = [
        (study, given, admit(folder, given.prepared.pixels) if guard else Admission())
        for study, given in batch
    ]
    admitted = [(study, given, each) for study, given, each in judged if not each.refusal]
    scored = iter(_scored(engine, admitted, heatmaps, map_method) if admitted else [])
    return [
        _refused(study, given, each.refusal, folder.ref) if each.refusal else next(scored)
        for study, given, each in judged
    ]


def _refused(study: Study, given: Input, reason: str, model: ModelRef) -> Result:
    """The picture stays, so that a person can see what was refused."""
    evidence = Evidence(views=(view_of(study, given, {}),) if given.jpeg else ())
    return result_for(study, status="refused", reason=reason, model=model, evidence=evidence)


def _scored(
    engine: Engine,
    batch: Sequence[tuple[Study, Input, Admission]],
    heatmaps: Heatmaps,
    map_method: MapMethod | None,
) -> list[Result]:
    spec = engine.folder.spec
    method = map_method or next(iter(spec.map_methods), None)
    pixels = np.stack([each.pose.applied(given.prepared.pixels) for _, given, each in batch])
    logits, features = engine.scores(pixels)
    verdicts = {
        index: verdict(row, spec.labels, spec.calibration)
        for index, row in enumerate(logits)
        if np.isfinite(row).all()
    }

    maps: list[dict[str, np.ndarray]] = [{} for _ in batch]
    wanted = [
        (index, label)
        for index, answer in verdicts.items()
        for label in labels_to_map(answer.most_likely, spec.labels, heatmaps)
    ]
    if wanted and method:
        classes = np.array([spec.labels.index(label) for _, label in wanted])
        grids = engine.relevance(pixels[[index for index, _ in wanted]], classes, method)
        for (index, label), grid in zip(wanted, grids, strict=True):
            # Back onto the picture, which stays as the file has it.
            maps[index][label] = np.rot90(grid, -batch[index][2].pose.quarter_turns).copy()

    return [
        result_for(
            study,
            **verdicts[index]._asdict(),
            notes=[*study.notes, *admission.notes],
            model=engine.folder.ref,
            evidence=Evidence(
                logits=logits[index],
                features=features[index],
                views=(view_of(study, given, maps[index]),) if given.jpeg else (),
                map_method=method if maps[index] else None,
            ),
        )
        if index in verdicts
        else unscored(study, "error", NOT_A_NUMBER, engine.folder.ref)
        for index, (study, given, admission) in enumerate(batch)
    ]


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
