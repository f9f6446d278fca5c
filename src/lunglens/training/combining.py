"""Models made of trained ones: an ensemble, or a slice model under a rule for scans."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lunglens.datasets import Example, Split, with_folds, with_splits
from lunglens.datasets.fingerprint import overlap, write_fingerprint
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.card import card_figures, figures_of, left_out_title
from lunglens.evaluation.cross_fitting import joined
from lunglens.evaluation.key_figures import ACCURACY, MACRO_F1
from lunglens.evaluation.predictions import predict
from lunglens.models.folder import SPEC_FILE, ModelFolder, open_model, read_spec, seal
from lunglens.models.members import copied_in, shared
from lunglens.models.spec import Card, Figure, ModelSpec, TrainingData
from lunglens.progress import say, with_progress
from lunglens.runtime.engine import Engine
from lunglens.storage import staged_folder
from lunglens.training import run_folder
from lunglens.training.data import gather, of_source, without_test_split
from lunglens.training.pooling_choice import Pooling, ScoredScan, cross_validation_figures
from lunglens.training.recipe import Recipe
from lunglens.training.scan_cache import prepared_scans, save_array

METHODS = ("pooled", "ensemble")
SLICE_SCORES = "slice-scores"


def combine(recipe: Recipe, data: Path, out: Path) -> ModelFolder:
    """Write `out`/model. With `folds`, the members' siblings answer for the folds they held out."""
    members = _checked_members(recipe)
    target = out / run_folder.MODEL
    if (target / SPEC_FILE).exists() and read_spec(target).method not in METHODS:
        raise UsageError(f"{out} already holds a trained model. Give another --out.")
    gathered = gather(recipe, data)
    if recipe.folds:
        examples = with_folds(without_test_split(gathered).examples, recipe.folds, seed=recipe.seed)
    else:
        examples = with_splits(gathered.examples, seed=recipe.seed)

    with staged_folder(target) as folder:
        model = _assembled(recipe, members, folder)
        figures: list[Figure] = []
        fields: dict[str, Any] = {}
        fitted_on: list[Example] = []
        if recipe.method == "pooled":
            pooling = Pooling(model.spec.labels, recipe.scan, recipe.scan_training)
            scans = _held_out_scans(recipe, members[0], examples, out)
            fields["scan"], fields["calibration"] = pooling.fit(scans)
            fitted_on = [scan.example for scan in scans]
            figures = cross_validation_figures(pooling, scans) if recipe.folds else []
            for source in recipe.leave_out:
                figures += _left_out_figures(pooling, members[0], source, scans, out)
        elif recipe.folds:
            figures = _ensemble_by_fold(recipe, members, examples, out)
        fields["training_data"] = _training_data(folder, members, fitted_on)
        model = seal(folder, model.spec.model_copy(update=fields))
        if recipe.export.test_on_card and (test := _unseen(members, examples, "test")):
            figures += card_figures(folder, test, "test split")
        seal(folder, model.spec.model_copy(update={"card": _card(recipe, members, figures)}))
    return open_model(target)


def _checked_members(recipe: Recipe) -> list[ModelFolder]:
    members = [open_model(name) for name in recipe.members]
    specs = [member.spec for member in members]
    if recipe.method == "pooled" and [spec.kind for spec in specs] != ["ct-slice"]:
        raise UsageError("""name one model of CT slices: --set 'members=["RUN"]'.""")
    if recipe.method == "ensemble" and (len(specs) < 2 or any(s.kind == "xray" for s in specs)):
        raise UsageError("""name the CT models that vote: --set 'members=["A", "B", "C"]'.""")
    if any(spec.labels != specs[0].labels for spec in specs):
        listed = "; ".join(f"{spec.name} has {', '.join(spec.labels)}" for spec in specs)
        raise UsageError(f"the members must have the same labels, in the same order: {listed}.")
    if recipe.method == "ensemble" and recipe.leave_out:
        raise UsageError("an ensemble takes no `leave_out`; see its members' cards.")
    if recipe.scan.pooling == "wilcoxon":
        raise UsageError("the signed-rank test is for ADLeaST's scores; pool by top or mean.")
    return members


def _assembled(recipe: Recipe, members: list[ModelFolder], folder: Path) -> ModelFolder:
    first = members[0].spec
    entries = (
        list(map(shared, members)) if recipe.export.share_starter else copied_in(folder, members)
    )
    spec = ModelSpec(
        name=recipe.name,
        method=recipe.method,
        kind="ct-scan",
        labels=first.labels,
        preprocessing=first.preprocessing,
        scan=recipe.scan,
        members=entries,
        map_methods=first.map_methods,
    )
    return seal(folder, spec)


def _seen_patients(members: Sequence[ModelFolder], examples: Sequence[Example]) -> set[str]:
    return {each.patient for member in members for each in overlap(member.path, examples) or []}


def _unseen(members: list[ModelFolder], examples: list[Example], *splits: Split) -> list[Example]:
    """Return the examples in these splits, without the patients that a member learned from."""
    wanted = [example for example in examples if example.split in splits]
    seen = _seen_patients(members, examples) if wanted else set()
    unseen = [example for example in wanted if example.patient not in seen]
    if count := len(wanted) - len(unseen):
        say(f"Left out {count:,} {splits[0]} scans, as a member learned from their patients.")
    return unseen


def _siblings(
    members: list[ModelFolder], held_out: int | str, own: list[Example]
) -> list[ModelFolder]:
    """Return the models beside the members that held out this fold or source."""
    paths = [run_folder.sibling_folder(member.path.parent, held_out) for member in members]
    if missing := [path for path in paths if not path.is_dir()]:
        raise UsageError(
            f"{missing[0]} is missing. Train each member with the same `folds` and `leave_out`."
        )
    siblings = [open_model(path) for path in paths]
    if _seen_patients(siblings, own):
        raise DataError(
            f"{paths[0].name}: a member's sibling learned from the scans that it should hold out."
        )
    return siblings


def _folds(recipe: Recipe, examples: list[Example]) -> list[tuple[int, list[Example]]]:
    numbers = range(recipe.folds or 0)
    return [(fold, [each for each in examples if each.fold == fold]) for fold in numbers]


def _held_out_scans(
    recipe: Recipe, member: ModelFolder, examples: list[Example], out: Path
) -> list[ScoredScan]:
    parts = [(_siblings([member], fold, own)[0], own) for fold, own in _folds(recipe, examples)]
    parts = parts or [(member, _unseen([member], examples, "val", "calibration"))]
    scans = [scan for model, own in parts for scan in _scored(model, own, out)]
    if not scans:
        raise DataError("no val or calibration scan is left that the slice model has not seen.")
    return scans


def _left_out_figures(
    pooling: Pooling, member: ModelFolder, source: str, scans: list[ScoredScan], out: Path
) -> list[Figure]:
    """Neither the weights, nor the rule, nor the thresholds have seen the source."""
    own = of_source([scan.example for scan in scans], source)
    patients = {example.patient for example in own}
    fitted = pooling.fit([scan for scan in scans if scan.example.patient not in patients])
    scored = _scored(_siblings([member], source, own)[0], own, out)
    return figures_of(pooling.answers(scored, *fitted), left_out_title(source))


def _scored(model: ModelFolder, examples: list[Example], out: Path) -> list[ScoredScan]:
    """Score every slice once; a later run with the same model reads the scores from `out`."""
    engine, store = Engine(model), out / SLICE_SCORES / model.sha256[:16]
    store.mkdir(parents=True, exist_ok=True)
    stacks = prepared_scans(out / run_folder.CACHE, examples, model.spec.preprocessing)
    scans = []
    for example, stack in zip(examples, with_progress(stacks, "Scoring", len(stacks)), strict=True):
        file = store / stack.file.name
        if not file.exists():
            save_array(file, engine.scores(stack.pixels(np.arange(len(stack.depths))))[0])
        scans.append(ScoredScan(example, stack, np.load(file)))
    return scans


def _ensemble_by_fold(
    recipe: Recipe, members: list[ModelFolder], examples: list[Example], out: Path
) -> list[Figure]:
    parts = []
    for fold, own in _folds(recipe, examples):
        with tempfile.TemporaryDirectory(dir=out) as folder:
            ensemble = _assembled(recipe, _siblings(members, fold, own), Path(folder))
            parts.append(predict(ensemble, own, guard=False))
    figures = figures_of(joined(parts), "cross-validation")
    if recipe.scan.vote == "forced":
        return figures
    # Siblings are not calibrated, so only their forced choice stands for the members'.
    return [each for each in figures if each.name.startswith(("AUROC", ACCURACY, MACRO_F1))]


def _training_data(folder: Path, members: list[ModelFolder], own: list[Example]) -> TrainingData:
    records = [member.spec.training_data for member in members if member.spec.training_data]
    return TrainingData(
        sha256=write_fingerprint(folder, own, inherited=[member.path for member in members]),
        studies=max([len(own), *(record.studies for record in records)]),
        sources=sorted({source for record in records for source in record.sources}),
    )


def _card(recipe: Recipe, members: list[ModelFolder], figures: list[Figure]) -> Card:
    """The terms of the members' data, and their limits, pass to what is made of them."""
    card, cards = recipe.card, [member.spec.card for member in members]
    licences = [card] if "licence" in card.model_fields_set else cards
    ages = [each.youngest_age_years for each in (card, *cards) if each.youngest_age_years]
    return card.model_copy(
        update={
            "credits": list(dict.fromkeys(line for c in (card, *cards) for line in c.credits)),
            "limits": card.limits or list(dict.fromkeys(line for c in cards for line in c.limits)),
            "licence": "; ".join(dict.fromkeys(each.licence for each in licences)),
            "youngest_age_years": max(ages, default=None),
            "results": [*figures, *card.results],
        }
    )
