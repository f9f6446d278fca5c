"""Calibrating a model folder on labelled studies that it did not learn from."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lunglens.datasets import Dataset, Example, load_dataset
from lunglens.datasets.fingerprint import hashing_once, seen_by, write_fingerprint
from lunglens.decide.calibration import DEFAULT_COVERAGE, Calibration
from lunglens.decide.fitting import fit_calibration
from lunglens.decide.statements import UNNAMED_SOURCE
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.calibration.threshold_transfer import ABOUT_TRANSFER
from lunglens.evaluation.predictions import Predictions, predict, without_other_findings
from lunglens.models.folder import ModelFolder, open_model, seal
from lunglens.models.members import copy_model
from lunglens.system.storage import staged_folder

FINGERPRINT_FOLDER = "calibration"  # lets evaluation tell when it meets the calibration data
BARRED_SPLITS = ("train", "test")
RECALIBRATED = (
    "This model was calibrated anew after training. Of its earlier results only the AUROCs are "
    "kept; evaluate it on studies that the calibration did not use."
)


class Recalibrated(NamedTuple):
    model: ModelFolder
    notes: list[str]  # what was left out, and why


def calibrate_in_place(
    model_dir: str | Path, examples: Sequence[Example], *, coverage: float = DEFAULT_COVERAGE
) -> ModelFolder:
    """Calibrate a newly trained model on examples that neither trained nor selected it."""
    if barred := {example.split for example in examples}.intersection(BARRED_SPLITS):
        raise DataError(f"a model is never calibrated on its {min(map(str, barred))} split.")
    model = open_model(model_dir)
    calibration, used, _ = _fit(model, examples, coverage)
    _record_data(model.path, used)
    return seal(model.path, model.spec.model_copy(update={"calibration": calibration}))


@hashing_once()
def calibrate_copy(
    model_name: str | Path, data: str | Path, out: Path, *, coverage: float = DEFAULT_COVERAGE
) -> Recalibrated:
    """Write to `out` a copy of a model that is calibrated on a site's own studies."""
    model = open_model(model_name)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} already exists. Give a new or empty folder with --out.")
    dataset = load_dataset(data, kind=model.spec.kind)
    examples, notes = _usable(model, dataset)
    calibration, used, unscored = _fit(model, examples, coverage)
    card = model.spec.card
    limits = [limit for limit in card.limits if not limit.startswith(ABOUT_TRANSFER)]
    card = card.model_copy(
        update={
            "results": [metric for metric in card.results if metric.name.startswith("AUROC")],
            "limits": list(dict.fromkeys([*limits, RECALIBRATED])),
        }
    )
    with staged_folder(out.resolve()) as draft:
        spec = copy_model(model, draft)
        _record_data(draft, used)
        seal(draft, spec.model_copy(update={"calibration": calibration, "card": card}))
    return Recalibrated(open_model(out.resolve()), [*dataset.notes, *notes, *unscored])


def _usable(model: ModelFolder, dataset: Dataset) -> tuple[list[Example], list[str]]:
    """Return the examples that calibration may use, and a note on each kind left out."""
    examples, notes = dataset.examples, []

    def leave_out(unfit: set[Path], why: str) -> None:
        nonlocal examples
        kept = [example for example in examples if example.path not in unfit]
        if len(kept) < len(examples):
            notes.append(f"Left out {len(examples) - len(kept):,} of the studies: {why}.")
        examples = kept

    def of_patients(known: Sequence[Example]) -> set[Path]:
        patients = {example.patient for example in known}
        return {example.path for example in examples if example.patient in patients}

    barred = [example for example in examples if example.split in BARRED_SPLITS]
    leave_out(of_patients(barred), "their patients are in the train or test split")
    if any(example.split == "calibration" for example in examples):
        others = {example.path for example in examples if example.split != "calibration"}
        leave_out(others, "they are not in the calibration split")
    seen = seen_by([model.path], dataset.examples)  # a patient's other images may be in any split
    leave_out({dataset.examples[index].path for index in seen}, "the model has seen their patients")
    examples_of_classes = without_other_findings(examples, model.spec.label_schema)
    leave_out(
        {example.path for example in examples} - {examples[i].path for i in examples_of_classes},
        "the model has no class for other findings",
    )
    if not examples:
        raise DataError(f"{dataset.path} has no study to calibrate on. {' '.join(notes)}")
    return examples, notes


def _fit(
    model: ModelFolder, examples: Sequence[Example], coverage: float
) -> tuple[Calibration, Sequence[Example], list[str]]:
    """Return the calibration, the examples that it used, and notes on those that it could not."""
    if not 0.5 <= coverage < 1:
        raise UsageError(f"the coverage must be from 0.5 to below 1, such as 0.95, not {coverage}.")
    fitting = [
        examples[index] for index in without_other_findings(examples, model.spec.label_schema)
    ]
    if not fitting:
        raise DataError("there is no study to calibrate on.")
    everything = predict(model, fitting)
    used = everything.with_logits()
    notes = _unscored_notes(everything)
    if not used.examples:
        raise DataError(f"{model.spec.name} gave no scores to calibrate. {' '.join(notes)}")
    learned = model.spec.training_data.sources if model.spec.training_data else []
    unseen = set(used.sources.tolist()) - {*learned, UNNAMED_SOURCE} if learned else set()
    calibration = fit_calibration(used.for_fitting(), coverage=coverage, unseen_sources=unseen)
    return calibration, used.examples, notes


def _unscored_notes(predictions: Predictions) -> list[str]:
    unscored = [answer for answer in predictions.answers if answer.logits is None]
    reasons = {answer.status: answer.reason for answer in reversed(unscored)}
    return [
        f"Left out {count:,} of the studies: no score ({status}). The first: {reasons[status]}"
        for status, count in Counter(answer.status for answer in unscored).items()
    ]


def _record_data(folder: Path, examples: Sequence[Example]) -> None:
    (folder / FINGERPRINT_FOLDER).mkdir(exist_ok=True)
    write_fingerprint(folder / FINGERPRINT_FOLDER, examples)
