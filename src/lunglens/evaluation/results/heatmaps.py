"""Testing heatmaps: whether they show what the model used, and whether they find the lesion."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel
from safetensors.numpy import load_file, save_file

from lunglens import metrics
from lunglens.datasets import Example
from lunglens.datasets.lesions import lesion_mask
from lunglens.decide.calibration import softmax
from lunglens.errors import DataError, ReadError, UsageError
from lunglens.evaluation.predictions import opened
from lunglens.labels.spelling import allowed_classes
from lunglens.metrics import Estimate, Flags, Floats
from lunglens.models.folder import WEIGHTS_FILE, ModelFolder, open_model
from lunglens.models.map_method import MapMethod
from lunglens.preprocess import Grey
from lunglens.runtime.engine import Engine
from lunglens.screening.inputs import ImageJob, Input, run_job
from lunglens.study import Box, Study
from lunglens.system.lookahead import in_order
from lunglens.system.progress import with_progress
from lunglens.system.workers import Workers

Boxes: TypeAlias = Mapping[Path, Sequence[Box]]
Maps: TypeAlias = NDArray[np.float32]

BLANKED = np.linspace(0, 0.9, 10)
BLANKING_IMAGES = 16  # each costs 18 passes of the network for every method and baseline
POINTING_IMAGES = 300
FEWEST_TO_CHOOSE_BY_POINTING = 20
GAP_LIMITS = (-1, 1)  # between two areas under a probability; a random map's is near 0
RANDOM, CENTRE = "random", "centre"


class MapMetrics(BaseModel):
    """How one method or baseline did."""

    pointing: Estimate | None = None  # how often the peak lies in a lesion
    # The area under the label's probability while pixels are blanked, and their difference.
    most_relevant_first: float | None = None
    least_relevant_first: float | None = None
    faithfulness: Estimate | None = None
    faithfulness_over_random: Estimate | None = None
    likeness_with_shuffled_weights: float | None = None  # Pearson's r; near 1 fails the check


class _Case(NamedTuple):
    example: Example
    given: Input


def evaluate_heatmaps(
    model: ModelFolder,
    examples: Sequence[Example],
    boxes: Boxes | None = None,
    blanking_images: int = BLANKING_IMAGES,
) -> dict[str, MapMetrics]:
    """Return the metrics of each of the model's methods, then of the two baselines, if any."""
    engine = Engine(model)
    methods = [*model.spec.map_methods, RANDOM, CENTRE]
    pointing = _pointing(engine, methods, examples, boxes or {})
    blanking = _blanking(engine, methods, examples, blanking_images)
    return {
        method: blanking.get(method, MapMetrics()).model_copy(
            update={"pointing": pointing.get(method)}
        )
        for method in methods
        if pointing or blanking
    }


def best_map_method(
    model_dir: str | Path, examples: Sequence[Example], boxes: Boxes | None = None
) -> MapMethod:
    """Return the method that finds lesions most often or, failing that, the most faithful."""
    if any(example.split == "test" for example in examples):
        raise DataError("a heatmap method is never chosen on the test split.")
    engine = Engine(open_model(model_dir))
    methods = engine.folder.spec.map_methods
    if not methods:
        raise UsageError(f"the model {engine.folder.spec.name} has no heatmaps.")
    if len(methods) > 1:
        pointing = _pointing(engine, methods, examples, boxes or {})
        if any(each.count >= FEWEST_TO_CHOOSE_BY_POINTING for each in pointing.values()):
            best = max(each.value for each in pointing.values())
            methods = [method for method in methods if pointing[method].value == best]
    if len(methods) > 1 and (
        cases := _cases(engine, _ill_first(engine, examples)[:BLANKING_IMAGES])
    ):
        pixels, classes = _inputs(engine, cases)
        gaps = [
            np.diff(_areas(engine, pixels, classes, _maps(engine, method, pixels, classes))).mean()
            for method in methods
        ]
        return methods[int(np.argmax(gaps))]
    return methods[0]


def blanking_areas(probability: Callable[[Grey], Floats], pixels: Grey, relevance: Maps) -> Floats:
    """Return the mean probability as an image is blanked: most, then least relevant first."""
    enlarged = Image.fromarray(relevance).resize(pixels.shape[::-1], Image.Resampling.BILINEAR)
    # Ties fall at random; in their own order they would blank from the top of the image down.
    ties = np.random.default_rng(0).random(pixels.size)
    ranks = np.lexsort((ties, np.asarray(enlarged).ravel())).argsort().reshape(pixels.shape)
    counts = (BLANKED[1:] * pixels.size).round()[:, None, None]
    blanked = np.concatenate([ranks >= pixels.size - counts, ranks < counts])
    # The mean grey, since black is air and white is opacity: both would be findings.
    probabilities = probability(
        np.concatenate([pixels[None], np.where(blanked, np.uint8(pixels.mean()), pixels)])
    )
    curves = np.insert(probabilities[1:].reshape(2, -1), 0, probabilities[0], axis=1)
    return np.asarray(np.trapezoid(curves, BLANKED) / BLANKED[-1])


def peak(relevance: Maps, given: Input) -> tuple[int, int]:
    """Return the row and column of the original image under the middle of the map's top cell."""
    cell = np.add(np.unravel_index(relevance.argmax(), relevance.shape), 0.5) / relevance.shape
    place = given.prepared.placement.in_picture(cell[::-1])[::-1] * given.shape
    row, column = place.clip(0, np.subtract(given.shape, 1))
    return int(row), int(column)


def _pointing(
    engine: Engine, methods: Sequence[str], examples: Sequence[Example], boxes: Boxes
) -> dict[str, Estimate]:
    marked = [
        example
        for example in _ill_first(engine, examples)
        if boxes.get(example.path) or (example.mask and _may_be_ill(engine, example))
    ]
    cases = [
        case for case in _cases(engine, marked[:POINTING_IMAGES]) if _lesion(case, boxes).any()
    ]
    if not cases:
        return {}
    pixels, classes = _inputs(engine, cases)
    maps = [
        _maps(engine, m, pixels, classes) for m in with_progress(methods, "Pointing at lesions")
    ]
    hits = []
    for index, case in enumerate(cases):
        lesion = _lesion(case, boxes)
        hits.append([lesion[peak(each[index], case.given)] for each in maps])
    patients = [case.example.patient for case in cases]
    shares = (metrics.share(column, patients) for column in np.transpose(hits))
    return {method: share for method, share in zip(methods, shares, strict=True) if share}


def _lesion(case: _Case, boxes: Boxes) -> Flags:
    example = case.example
    try:
        return lesion_mask(example.mask, boxes.get(example.path, ()), case.given.shape)
    except ReadError as error:
        raise DataError(f"{example.path}: {error}") from error


def _blanking(
    engine: Engine, methods: Sequence[str], examples: Sequence[Example], count: int
) -> dict[str, MapMetrics]:
    if not (cases := _cases(engine, _ill_first(engine, examples)[:count])):
        return {}
    pixels, classes = _inputs(engine, cases)
    patients = [case.example.patient for case in cases]
    maps = {method: _maps(engine, method, pixels, classes) for method in methods}
    areas = {
        method: _areas(engine, pixels, classes, maps[method])
        for method in with_progress(methods, "Testing heatmaps")
    }
    gaps = {method: np.diff(areas[method])[:, 0] for method in methods}
    likeness = _likeness_with_shuffled_weights(engine.folder, pixels, classes, maps)
    return {
        method: MapMetrics(
            most_relevant_first=areas[method][:, 0].mean(),
            least_relevant_first=areas[method][:, 1].mean(),
            faithfulness=metrics.mean(gaps[method], patients, GAP_LIMITS),
            faithfulness_over_random=None
            if method == RANDOM
            else metrics.mean(gaps[method] - gaps[RANDOM], patients, GAP_LIMITS),
            likeness_with_shuffled_weights=likeness.get(method),
        )
        for method in methods
    }


def _areas(engine: Engine, pixels: Grey, classes: NDArray[np.intp], maps: Maps) -> Floats:
    def probability_of(column: int) -> Callable[[Grey], Floats]:
        return lambda images: softmax(engine.scores(images).logits)[:, column]

    cases = zip(pixels, classes.tolist(), maps, strict=True)
    return np.array(
        [blanking_areas(probability_of(column), image, grid) for image, column, grid in cases]
    )


def _likeness_with_shuffled_weights(
    model: ModelFolder, pixels: Grey, classes: NDArray[np.intp], maps: Mapping[str, Maps]
) -> dict[str, float]:
    """A map that stays the same when the weights are shuffled shows the image, not the model."""
    random = np.random.default_rng(0)
    shuffled = {
        name: random.permutation(weight.ravel()).reshape(weight.shape)
        if weight.ndim > 1
        else weight
        for name, weight in load_file(model.path / WEIGHTS_FILE).items()
    }
    likeness: dict[str, float] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # The same names and shapes give the same layout, which is what the graphs point into.
        save_file(shuffled, Path(folder) / WEIGHTS_FILE)
        engine = Engine(replace(model, path=Path(folder)))
        for graph in model.path.glob("*.onnx"):
            shutil.copyfile(graph, Path(folder) / graph.name)
        for method in model.spec.map_methods:
            own, other = (
                each - each.mean(axis=(1, 2), keepdims=True)
                for each in (maps[method], engine.relevance(pixels, classes, method))
            )
            sizes = np.linalg.norm(own, axis=(1, 2)) * np.linalg.norm(other, axis=(1, 2))
            alike = metrics.ratio((own * other).sum(axis=(1, 2)), sizes)
            likeness[method] = float(np.nan_to_num(alike).mean())  # a flat map is like no other
    return likeness


def _maps(engine: Engine, method: str, pixels: Grey, classes: NDArray[np.intp]) -> Maps:
    for known in engine.folder.spec.map_methods:
        if method == known:
            return engine.relevance(pixels, classes, known)
    # As coarse as a ViT's maps: blanking scattered pixels would test for noise, not for order.
    side = 14
    if method == RANDOM:
        return np.random.default_rng(0).random((len(pixels), side, side), dtype=np.float32)
    offsets = np.linspace(-1, 1, side + 1, dtype=np.float32)
    return np.repeat(-np.hypot(offsets[:, None], offsets)[None], len(pixels), axis=0)


def _may_be_ill(engine: Engine, example: Example) -> bool:
    schema = engine.folder.spec.label_schema
    allowed = allowed_classes(example.label or "", schema)
    return not allowed or schema.triage(allowed) != "clear"


def _ill_first(engine: Engine, examples: Sequence[Example]) -> list[Example]:
    """Shuffle, with the ill in front: a map of what makes an image normal points at nothing."""
    order = np.random.default_rng(0).permutation(len(examples))
    return sorted((examples[i] for i in order), key=lambda each: not _may_be_ill(engine, each))


def _cases(engine: Engine, examples: Sequence[Example]) -> list[_Case]:
    spec = engine.folder.spec
    with Workers() as workers:
        started = (
            (example, workers.submit(run_job, ImageJob(study, spec.preprocessing, picture=False)))
            for example, study in zip(examples, opened(examples, spec.kind), strict=True)
            if isinstance(study, Study) and study.kind == spec.kind
        )
        return [
            _Case(example, given)
            for example, given in in_order(started, workers.ahead)
            if isinstance(given, Input)
        ]


def _inputs(engine: Engine, cases: Sequence[_Case]) -> tuple[Grey, NDArray[np.intp]]:
    """Return the pixels and, for each, the likeliest disease: the map shown for an ill patient."""
    pixels = np.stack([case.given.prepared.pixels for case in cases])
    free = ~engine.folder.spec.label_schema.is_finding
    return pixels, np.where(free, -np.inf, engine.scores(pixels).logits).argmax(axis=1)
