"""Evaluating a model, or a table of predictions, on labelled data. Nothing here is tuned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lunglens.datasets import Example, load_boxes, load_dataset
from lunglens.datasets.fingerprint import hashing_once
from lunglens.datasets.splits import SPELLINGS
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.overlap import Overlap, find_overlap
from lunglens.evaluation.predictions import Predictions, in_scope, predict
from lunglens.evaluation.results import summary
from lunglens.evaluation.results.heatmaps import BLANKING_IMAGES, MapMetrics, evaluate_heatmaps
from lunglens.evaluation.results.key_metrics import key_metrics, triage_metrics
from lunglens.evaluation.results.subgroups import subgroup_columns, subgroups
from lunglens.evaluation.tables import read_predictions
from lunglens.labels import LabelSchema
from lunglens.metrics import FEW_PATIENTS, Flags
from lunglens.models.folder import ModelFolder, open_model, starter_names

EVERYTHING = "all"
SEEN_SPLITS = ("train", "calibration")  # whoever asks for these wants what the model has seen


class Evaluated(NamedTuple):
    metrics: summary.Evaluation
    predictions: Predictions


@hashing_once()
def evaluate(
    model: str | Path,
    data: str | Path | None = None,
    *,
    split: str | None = None,
    by: Sequence[str] = (),
    prevalence: float = 0.05,
    against: str | Path | None = None,
    boxes: Path | None = None,
    heatmap_images: int = BLANKING_IMAGES,
) -> Evaluated:
    """Measure a model or a table of predictions. A table with its own labels needs no data."""
    if not 0 < prevalence < 1:
        raise UsageError(f"a prevalence lies between 0 and 1, such as 0.05, not {prevalence}.")
    folders = {name: open_model(name) for name in (model, against) if name and not _is_table(name)}
    kind = next((folder.spec.kind for folder in folders.values()), None)
    dataset = load_dataset(data, kind=kind) if data else None
    own = folders.get(model) or read_predictions(Path(model), dataset.examples if dataset else None)
    if dataset:
        everyone: Sequence[Example] = dataset.examples
    elif isinstance(own, Predictions):
        everyone = own.examples
    else:
        raise UsageError(f"name the labelled data to evaluate {model} on.")
    rival = folders.get(against) or read_predictions(Path(against), everyone) if against else None
    schema = _schema(own)
    if rival and _schema(rival).names != schema.names:
        raise UsageError(
            f"{model} has the labels {', '.join(schema.names)}, and {against} has "
            f"{', '.join(_schema(rival).names)}. A comparison needs the same."
        )
    split, chosen = _choose(everyone, split)
    columns = subgroup_columns([everyone[position] for position in chosen], by)
    lesion_boxes = load_boxes(boxes) if boxes else None

    def answers(of: ModelFolder | Predictions, positions: list[int]) -> Predictions:
        if isinstance(of, Predictions):
            return of.where(positions)
        return predict(of, [everyone[position] for position in positions])

    answered = answers(own, chosen)
    scoped = np.array([in_scope(example, schema) for example in answered.examples])
    if not scoped.any():
        raise DataError(f"no study has one of the labels {', '.join(schema.names)}.")
    overlaps = {name: find_overlap(folder, answered, everyone) for name, folder in folders.items()}
    seen = np.any([np.zeros_like(scoped), *(each for _, each in overlaps.values())], axis=0)
    leaves_out = split not in SEEN_SPLITS and (scoped & answered.answered & ~seen).any()
    kept = ~(seen & leaves_out)
    predictions = answered.only(kept & scoped)
    comparison = None
    if rival:
        theirs = answers(rival, np.compress(kept & scoped, chosen).tolist())
        # Both must answer one question, whatever each takes for a finding.
        comparison = summary.compare(predictions, replace(theirs, schema=schema))

    warnings = list(dataset.notes) if dataset else []
    for name, (_, its_own) in overlaps.items():
        warnings += _overlap_warnings(folders[name].spec.name, answered, its_own, bool(leaves_out))
    overlap = overlaps[model][0] if model in overlaps else Overlap()
    warnings += _warnings(predictions, overlap, split)
    heatmaps: dict[str, MapMetrics] = {}
    folder = predictions.model
    if folder and folder.spec.map_methods and folder.spec.kind != "ct-scan":
        screened = predictions.only(predictions.answered).examples
        heatmaps = evaluate_heatmaps(folder, screened, lesion_boxes, heatmap_images)
    if boxes and not any(each.pointing for each in heatmaps.values()):
        warnings.append("The boxes were not used: no study that has a heatmap has a box.")

    unscreened = predictions.only(~predictions.answered)
    evaluation = summary.Evaluation(
        model=predictions.name,
        model_sha256=folder.sha256 if folder else None,
        data=dataset.name if dataset else predictions.name,
        split=split,
        labels=schema.names,
        studies=len(predictions.examples),
        patients=predictions.patient_count,
        statuses=summary.count_statuses(predictions),
        warnings=warnings,
        overlap=overlap,
        left_out=int((~kept).sum()),
        key_figures=key_metrics(predictions),
        triage=triage_metrics(predictions),
        by_image=summary.forced_choice(predictions),
        by_patient=summary.forced_choice(predictions.by_patient()),
        with_abstention=summary.abstention(predictions),
        within_sources=summary.within_sources(predictions),
        calibration=summary.reliability(predictions),
        prevalence=prevalence,
        predictive_values=summary.predictive_values(predictions, prevalence),
        subgroups={column: subgroups(predictions, column) for column in columns},
        other_findings=summary.count_answers(answered.only(kept & ~scoped)),
        not_screened={str(example.path): answer.reason for example, answer in unscreened.rows},
        worst_mistakes=summary.describe_mistakes(summary.worst_mistakes(predictions)),
        heatmaps=heatmaps,
        comparison=comparison,
    )
    return Evaluated(evaluation, predictions)


def _is_table(model: str | Path) -> bool:
    return model not in starter_names() and Path(model).is_file()


def _schema(model: ModelFolder | Predictions) -> LabelSchema:
    return model.schema if isinstance(model, Predictions) else model.spec.label_schema


def _choose(examples: Sequence[Example], asked: str | None) -> tuple[str, list[int]]:
    """Return the split's name and the positions of its examples; by default test, or else all."""
    names = {example.split for example in examples if example.split}
    folds = {f"fold-{example.fold}" for example in examples if example.fold is not None}
    asked = asked.lower() if asked else "test" if "test" in names else EVERYTHING
    split = SPELLINGS.get(asked, asked)
    chosen = [
        position
        for position, example in enumerate(examples)
        if split in (EVERYTHING, example.split, f"fold-{example.fold}")
    ]
    if not chosen:
        choices = ", ".join([*sorted(names), *sorted(folds), EVERYTHING])
        raise UsageError(f"the data has no split named {asked}. It has: {choices}.")
    return split, chosen


def _overlap_warnings(name: str, every: Predictions, seen: Flags, left_out: bool) -> Iterator[str]:
    if seen.any():
        what = f"{seen.sum():,} of the {len(seen):,} studies"
        whose = f"patients ({every.only(seen).patient_count:,}) that trained or calibrated {name}"
        if left_out:
            yield f"Left out {what}: they are of {whose}."
        else:
            yield f"Overlap: {what} are of {whose}, so the metrics are too good. Test on others."


def _warnings(predictions: Predictions, overlap: Overlap, split: str) -> Iterator[str]:
    examples = predictions.examples
    if overlap.training is None:
        yield f"{predictions.name} has no record of its training data, so overlap was not checked."
    if split == EVERYTHING and any(example.split == "train" for example in examples):
        yield "These studies include the data set's train split."
    if unscreened := int((~predictions.answered).sum()):
        yield (
            f"{unscreened:,} of the studies got no answer. Each counts as a miss in the forced "
            "choice, and is left out only where a score is needed, as for AUROC."
        )
    if unknown := sum(not example.patient_known for example in examples):
        yield (
            f"{unknown:,} of the studies name no patient and count as one patient each; if some "
            "share one, the intervals are too narrow."
        )
    if (patients := predictions.patient_count) < FEW_PATIENTS:
        yield f"There are few patients ({patients}): read the intervals, not the values."
