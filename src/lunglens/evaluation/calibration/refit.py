"""Calibrating a model folder on labelled studies that it did not learn from."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lunglens.datasets import Dataset, Example, load_dataset
from lunglens.datasets.fingerprint import hashing_once, seen_by, write_fingerprint
from lunglens.decide.calibration import DEFAULT_COVERAGE, Calibration
from lunglens.decide.fitting import fit_calibration
from lunglens.decide.statements import UNNAMED_SOURCE
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.calibration.threshold_transfer import ABOUT_TRANSFER
from lunglens.evaluation.predictions import in_scope, predict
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
    files = {each.path for each in examples if each.split in BARRED_SPLITS}
    barred = {each.patient for each in examples if each.path in files}
    has_split = any(each.split == "calibration" and each.patient not in barred for each in examples)
    seen = {examples[index].patient for index in seen_by([model.path], examples)}
    schema = model.spec.label_schema
    rules: dict[str, Callable[[Example], bool]] = {
        "their patients are in the train or test split": lambda e: e.patient in barred,
        "they are not in the calibration split": lambda e: has_split and e.split != "calibration",
        "the model has seen their patients": lambda e: e.patient in seen,
        "the model has no class for other findings": lambda e: not in_scope(e, schema),
    }
    for why, is_unfit in rules.items():
        if count := sum(map(is_unfit, examples)):
            notes.append(f"Left out {count:,} of the studies: {why}.")
            examples = [example for example in examples if not is_unfit(example)]
    if not examples:
        raise DataError(f"{dataset.path} has no study to calibrate on. {' '.join(notes)}")
    return examples, notes


def _fit(
    model: ModelFolder, examples: Sequence[Example], coverage: float
) -> tuple[Calibration, Sequence[Example], list[str]]:
    """Return the calibration, the examples that it used, and notes on those that it could not."""
    if not 0.5 <= coverage < 1:
        raise UsageError(f"the coverage must be from 0.5 to below 1, such as 0.95, not {coverage}.")
    scoped = [example for example in examples if in_scope(example, model.spec.label_schema)]
    if not scoped:
        raise DataError("there is no study to calibrate on.")
    everything = predict(model, scoped)
    used = everything.with_logits()
    unscored = [answer for answer in everything.answers if answer.logits is None]
    reasons = {answer.status: answer.reason for answer in reversed(unscored)}
    notes = [
        f"Left out {count:,} of the studies: no score ({status}). The first: {reasons[status]}"
        for status, count in Counter(answer.status for answer in unscored).items()
    ]
    if not used.examples:
        raise DataError(f"{model.spec.name} gave no scores to calibrate. {' '.join(notes)}")
    learned = model.spec.training_data.sources if model.spec.training_data else []
    unseen = set(used.sources.tolist()) - {*learned, UNNAMED_SOURCE} if learned else set()
    calibration = fit_calibration(used.for_fitting(), coverage=coverage, unseen_sources=unseen)
    return calibration, used.examples, notes


def _record_data(folder: Path, examples: Sequence[Example]) -> None:
    (folder / FINGERPRINT_FOLDER).mkdir(exist_ok=True)
    write_fingerprint(folder / FINGERPRINT_FOLDER, examples)
