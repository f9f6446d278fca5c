"""A grid: one recipe run under several settings, compared in one table with intervals."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import Field

from lunglens.datasets.fingerprint import digest, hashing_once
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.calibration.cross_validation import cross_validate
from lunglens.evaluation.predictions import Predictions
from lunglens.evaluation.results.key_metrics import against_rest, key_metrics
from lunglens.metrics import Estimate, share
from lunglens.models.spec import Strict
from lunglens.system.progress import say
from lunglens.system.spreadsheet import spreadsheet_text
from lunglens.training.recipes.loading import load_recipe, read_toml, validated
from lunglens.training.recipes.schema import Recipe
from lunglens.training.recipes.shipped import GRIDS, locate
from lunglens.training.run import Scores, fit
from lunglens.training.runs import run_folder

SHOWN = ("Accuracy", "Macro F1", "AUROC")  # the forced choice; a grid's models are not calibrated


class Row(Strict):
    name: str
    recipe: str | None = None  # in place of the grid's
    set: dict[str, Any] = {}
    published: float | None = None


class Grid(Strict):
    description: str = ""
    recipe: str
    set: dict[str, Any] = {}
    # Choose settings on `val`. With `folds`, each fold is scored by the model that held it out.
    split: Literal["val", "test"] = "val"
    published: str = "published"  # the heading of the rows' published metrics
    roc_of: str | None = None  # a label: adds the rates of an ROC curve whose points are the rows
    rows: list[Row] = Field(min_length=1)


@hashing_once()
def run_grid(
    name: str | Path, data: Path, out: Path, settings: Mapping[str, Any], base: str | None = None
) -> pd.DataFrame | None:
    """Train every row, or resume, and write `out`/table.csv. Only the first process returns it."""
    path = locate(name, GRIDS)
    grid = validated(Grid, read_toml(path), path)
    recipes = []
    for row in grid.rows:  # every row is checked before any is trained
        named = row.recipe or base or grid.recipe
        beside = path.parent / named
        recipes.append(
            load_recipe(beside if beside.is_file() else named, grid.set, settings, row.set)
        )

    lines, is_first = [], True
    predictions: Predictions | None
    scores: dict[Path, Scores | None] = {}

    def folder(recipe: Recipe) -> Path:
        return out / "runs" / digest(recipe.learning_settings(list(recipe.stages)[-1]))

    def held_out(recipe: Recipe, fold: int | str | None) -> Predictions | None:
        nonlocal is_first
        own, first = (recipe.model_copy(update={"fold": each}) for each in (fold, 0))
        if (run := folder(own)) not in scores:
            trained = fit(own, data, run, out, folder(first) if fold != recipe.fold else None)
            scores[run] = trained.scores("test" if own.folds else grid.split)
            is_first = trained.fabric.is_global_zero
        return scored.answers(own) if (scored := scores[run]) else None

    for number, (row, recipe) in enumerate(zip(grid.rows, recipes, strict=True), 1):
        say(f"Row {number} of {len(recipes)}: {row.name}")
        if recipe.folds and recipe.fold is None:
            predictions = cross_validate(partial(held_out, recipe), recipe.folds).out_of_fold
        elif not (predictions := held_out(recipe, recipe.fold)):
            raise DataError(f"{row.name}: no {grid.split} study is new to the model's lineage.")
        lines.append(_line(row, grid, predictions))
    if not is_first:
        return None
    table = pd.DataFrame(lines).dropna(axis="columns", how="all")
    table.map(spreadsheet_text, na_action="ignore").to_csv(out / "table.csv", index=False)
    run_folder.clear_cache(out)
    return table


def _line(row: Row, grid: Grid, predictions: Predictions) -> dict[str, object]:
    metrics = key_metrics(predictions)
    return {
        "setting": row.name,
        "studies": len(predictions.examples),
        **{name: _with_interval(each) for name, each in metrics.items() if name.startswith(SHOWN)},
        **(_rates(predictions, grid.roc_of) if grid.roc_of else {}),
        grid.published: row.published,
    }


def _rates(predictions: Predictions, label: str) -> dict[str, str]:
    """An undecided study counts as not flagged."""
    if label not in predictions.labels:
        raise UsageError(f"roc_of: the model has no label {label}.")
    decided = predictions.status == "decided"
    flagged = decided & (predictions.forced == predictions.labels.index(label))
    has, lacks = against_rest(predictions, label)[1:3]
    rates = {
        "Sensitivity": share(flagged[has], predictions.patients[has]),
        "False-positive rate": share(flagged[lacks], predictions.patients[lacks]),
        "Uncertain": share(~decided, predictions.patients),
    }
    return {name: _with_interval(rate) for name, rate in rates.items() if rate}


def _with_interval(metric: Estimate) -> str:
    return f"{metric.value:.3f} ({metric.low:.3f} to {metric.high:.3f})"
