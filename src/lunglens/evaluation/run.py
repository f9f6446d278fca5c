"""Evaluating a model, or a table of predictions, on labelled data. Nothing here is tuned."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lunglens.datasets import Example, load_boxes, load_dataset
from lunglens.datasets.fingerprint import hashing_once, overlap
from lunglens.datasets.splits import SPELLINGS
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.calibration.refit import FINGERPRINT_FOLDER
from lunglens.evaluation.predictions import Predictions, predict, without_other_findings
from lunglens.evaluation.results import summary
from lunglens.evaluation.results.heatmaps import BLANKING_IMAGES, MapMetrics, evaluate_heatmaps
from lunglens.evaluation.results.key_metrics import key_metrics
from lunglens.evaluation.results.subgroups import subgroup_columns, subgroups
from lunglens.evaluation.results.summary import Evaluation, Overlap
from lunglens.evaluation.results.triage import triage
from lunglens.evaluation.tables import read_predictions
from lunglens.metrics import FEW_PATIENTS
from lunglens.models.folder import ModelFolder, open_model, starter_names

EVERYTHING = "all"
DEFAULT_PREVALENCE = 0.05


@dataclass(frozen=True, kw_only=True)
class Options:
    split: str | None = None  # by default the test split, or everything if there is none
    by: Sequence[str] = ()
    prevalence: float = DEFAULT_PREVALENCE
    against: str | Path | None = None
    boxes: Path | None = None
    heatmap_images: int = BLANKING_IMAGES


@dataclass(frozen=True)
class Evaluated:
    metrics: Evaluation
    predictions: Predictions


@hashing_once()
def evaluate(
    model: str | Path, data: str | Path | None = None, options: Options | None = None
) -> Evaluated:
    """Measure a model or a table of predictions. A table with its own labels needs no data."""
    options = options or Options()
    if not 0 < options.prevalence < 1:
        raise UsageError(
            f"a prevalence lies between 0 and 1, such as 0.05, not {options.prevalence}."
        )
    named = [name for name in (model, options.against) if name]
    folders = {name: open_model(name) for name in named if not _is_table(name)}
    kind = next((folder.spec.kind for folder in folders.values()), None)
    dataset = load_dataset(data, kind=kind) if data else None
    own = folders.get(model) or read_predictions(Path(model), dataset.examples if dataset else None)
    if dataset:
        everyone: Sequence[Example] = dataset.examples
    elif isinstance(own, Predictions):
        everyone = own.examples
    else:
        raise UsageError(f"name the labelled data to evaluate {model} on.")
    rival = None
    if options.against:
        rival = folders.get(options.against) or read_predictions(Path(options.against), everyone)
    if rival and _labels(rival) != _labels(own):
        raise UsageError(
            f"{model} has the labels {', '.join(_labels(own))}, and {options.against} has "
            f"{', '.join(_labels(rival))}. A comparison needs the same."
        )
    split, chosen = _choose(everyone, options.split)
    columns = subgroup_columns([everyone[position] for position in chosen], options.by)
    boxes = load_boxes(options.boxes) if options.boxes else None

    answered = _answers(own, everyone, chosen)
    fitting = without_other_findings(answered.examples, answered.schema)
    if not fitting:
        raise DataError(f"no study has one of the labels {', '.join(answered.labels)}.")
    predictions = answered.where(fitting)
    other_findings = answered.where(np.setdiff1d(np.arange(len(chosen)), fitting))
    comparison = None
    if rival:
        theirs = _answers(rival, everyone, [chosen[position] for position in fitting])
        comparison = summary.compare(predictions, theirs)

    met = _overlap(predictions, everyone)
    warnings = [*(dataset.notes if dataset else ()), *_warnings(predictions, met, split, everyone)]
    if rival:
        warnings += _overlap_warnings(theirs.name, _overlap(theirs, everyone))
    heatmaps: dict[str, MapMetrics] = {}
    folder = predictions.model
    if folder and folder.spec.map_methods and folder.spec.kind != "ct-scan":
        screened = predictions.where(np.flatnonzero(predictions.answered)).examples
        heatmaps = evaluate_heatmaps(folder, screened, boxes, options.heatmap_images)
    if boxes is not None and not any(each.pointing for each in heatmaps.values()):
        warnings.append("The boxes were not used: no study that has a heatmap has a box.")

    evaluation = Evaluation(
        model=predictions.name,
        model_sha256=folder.sha256 if folder else None,
        data=dataset.name if dataset else predictions.name,
        split=split,
        labels=predictions.labels,
        studies=len(predictions.examples),
        patients=np.unique(predictions.patients).size,
        statuses=summary.count_statuses(predictions),
        warnings=warnings,
        overlap=met,
        key_figures=key_metrics(predictions),
        triage=triage(predictions),
        by_image=summary.forced_choice(predictions),
        by_patient=summary.forced_choice(predictions.by_patient()),
        with_abstention=summary.abstention(predictions),
        within_sources=summary.within_sources(predictions),
        calibration=summary.reliability(predictions),
        prevalence=options.prevalence,
        predictive_values=summary.predictive_values(predictions, options.prevalence),
        subgroups={column: subgroups(predictions, column) for column in columns},
        other_findings=summary.count_answers(other_findings.answers),
        not_screened={
            str(predictions.examples[position].path): predictions.answers[position].reason
            for position in np.flatnonzero(~predictions.answered).tolist()
        },
        worst_mistakes=[
            summary.mistake(predictions, i) for i in summary.worst_mistakes(predictions)
        ],
        heatmaps=heatmaps,
        comparison=comparison,
    )
    return Evaluated(evaluation, predictions)


def _is_table(model: str | Path) -> bool:
    return model not in starter_names() and Path(model).is_file()


def _labels(model: ModelFolder | Predictions) -> list[str]:
    return model.labels if isinstance(model, Predictions) else model.spec.labels


def _answers(
    model: ModelFolder | Predictions, everyone: Sequence[Example], chosen: Sequence[int]
) -> Predictions:
    if isinstance(model, Predictions):
        return model.where(chosen)
    return predict(model, [everyone[position] for position in chosen])


def _choose(examples: Sequence[Example], asked: str | None) -> tuple[str, list[int]]:
    """Return the split's name and the positions of its examples."""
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


def _overlap(predictions: Predictions, everyone: Sequence[Example]) -> Overlap:
    """Look through the whole data set, since a patient's other images may be in another split."""
    if not predictions.model:
        return Overlap()
    folder, examples = predictions.model.path, predictions.examples
    patients = {example.patient for example in examples}
    readable = {
        examples[position].path
        for position in np.flatnonzero(predictions.status != "error").tolist()
    }
    paths = {example.path for example in examples}
    related = [
        example
        for example in everyone
        if example.path in readable or (example.patient in patients and example.path not in paths)
    ]
    met = Overlap()
    if (trained := overlap(folder, related)) is not None:
        seen, seen_patients = {each.path for each in trained}, {each.patient for each in trained}
        met.training = sum(example.path in seen for example in examples)
        met.same_patient_as_training = sum(
            example.patient in seen_patients and example.path not in seen for example in examples
        )
    fitted = overlap(folder / FINGERPRINT_FOLDER, [each for each in related if each.path in paths])
    met.calibration = None if fitted is None else len(fitted)
    return met


def _overlap_warnings(name: str, met: Overlap) -> list[str]:
    counts = {
        f"are in the training data of {name}": met.training,
        f"are of patients that {name} was trained on": met.same_patient_as_training,
        f"were used to calibrate {name}": met.calibration,
    }
    return [
        f"Overlap: {count:,} of these studies {how}, so the metrics are too good."
        for how, count in counts.items()
        if count
    ]


def _warnings(
    predictions: Predictions, met: Overlap, split: str, everyone: Sequence[Example]
) -> list[str]:
    examples = predictions.examples
    warnings = _overlap_warnings(predictions.name, met)
    if met.training is None:
        warnings.append(
            f"{predictions.name} has no record of its training data, so overlap was not checked."
        )
    if split == EVERYTHING and any(example.split == "train" for example in everyone):
        warnings.append("These studies include the data set's train split.")
    if unscreened := int((~predictions.answered).sum()):
        warnings.append(
            f"{unscreened:,} of the studies got no answer. Each counts as a miss in the forced "
            "choice, and is left out only where a score is needed, as for AUROC."
        )
    if unknown := sum(not example.patient_known for example in examples):
        warnings.append(
            f"{unknown:,} of the studies name no patient and count as one patient each; if some "
            "share one, the intervals are too narrow."
        )
    if (patients := np.unique(predictions.patients).size) < FEW_PATIENTS:
        warnings.append(
            f"There are few patients ({patients}): read the intervals, not the metrics."
        )
    return warnings
