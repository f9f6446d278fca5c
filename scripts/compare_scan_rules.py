"""The starter ct-scan's rule beside simpler ones, by cross-validation: the table in docs/scans.md.

    python scripts/compare_scan_rules.py runs/ct-slice ct/scans.csv runs/ct-scan soares

Where one class has the longer scans, a rule that sees more slices could gain from that alone.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit

from lunglens import metrics
from lunglens.decide.scan_rules import ScanRule
from lunglens.evaluation.calibration.cross_validation import cross_validate
from lunglens.evaluation.predictions import Predictions
from lunglens.measure.slices import spread
from lunglens.training.data.examples import gather
from lunglens.training.export.ensemble import fold_models, held_out_folds, slice_logits
from lunglens.training.export.pooling import fit_pooling
from lunglens.training.recipes.loading import load_recipe
from lunglens.training.recipes.schema import Recipe
from lunglens.training.runs import run_folder

EQUAL_COUNT = 8


def by_length(lengths: np.ndarray, has: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the choices of the best limit on the number of slices, set on the other folds."""
    limits = np.unique(lengths)[:, None]
    rules, choices = np.concatenate([lengths >= limits, lengths < limits]), np.zeros_like(has)
    for rest, own in PredefinedSplit(folds).split():
        best = max(rules, key=lambda rule: f1_score(has[rest], rule[rest], average="macro"))
        choices[own] = best[own]
    return choices


def thinned(scans: Predictions) -> Predictions:
    def thin(logits: np.ndarray) -> np.ndarray:
        return logits[np.unique(spread(np.arange(len(logits)), EQUAL_COUNT))]

    return replace(
        scans, answers=[each._replace(logits=thin(each.logits)) for each in scans.answers]
    )


def compare(recipe: Recipe, scans: Path, out: Path, source: str) -> dict[str, tuple]:
    """Return each rule's macro F1 for COVID-19 against the rest, and the share left uncertain."""
    data = gather(recipe, scans)
    examples = held_out_folds(recipe, data)

    def cross_validated(rule: ScanRule, change: Callable = lambda scans: scans) -> Predictions:
        def held_out(fold: int) -> Predictions:
            own = [example for example in examples if example.fold == fold]
            return change(slice_logits(fold_models(data.parents, fold)[0], own, rule, out))

        fit = partial(fit_pooling, rule=rule, settings=recipe.scan_training)
        everyone = cross_validate(held_out, recipe.folds, fit=fit).out_of_fold
        return everyone.where(np.flatnonzero(everyone.sources == source))

    default = cross_validated(recipe.scan)
    rivals = {
        "default": default,
        f"{EQUAL_COUNT} slices of each scan": cross_validated(recipe.scan, thinned),
        "central 40%": cross_validated(ScanRule(slices="central")),
    }
    covid, patients = default.labels.index("covid"), default.patients
    has = default.truth[:, covid] & (default.truth.sum(axis=1) == 1)

    def f1(choices: np.ndarray) -> metrics.Estimate | None:
        return metrics.macro_f1(np.stack([~has, has], axis=1), choices.astype(int), patients)

    lengths = np.array([each.open("ct-scan").slice_count for each in default.examples])
    folds = np.array([each.fold for each in default.examples])
    run_folder.clear_cache(out)
    return {
        name: (f1(each.forced == covid), metrics.share(each.status != "decided", patients))
        for name, each in rivals.items()
    } | {"scan length alone": (f1(by_length(lengths, has, folds)), None)}


if __name__ == "__main__":
    member, table, run, source = sys.argv[1:]
    starter = load_recipe("starter-ct-scan", {"members": [member]})
    for rule, estimates in compare(starter, Path(table), Path(run), source).items():
        cells = (f"{e.value:.3f} ({e.low:.2f} to {e.high:.2f})" if e else "" for e in estimates)
        print("", rule, *cells, "", sep=" | ")
