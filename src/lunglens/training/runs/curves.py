"""Learning curves, as a table and as a picture."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from lunglens.training.runs.checkpoints import Validation
from lunglens.training.runs.run_folder import CURVES, HISTORY


def write_curves(history: Mapping[str, list[Validation]], out: Path) -> None:
    """Write history.csv and curves.png, with one row of plots for each stage."""
    table = pd.DataFrame(
        {"stage": stage, **done.model_dump(exclude={"metrics"})}
        | {f"val_{name}": value for name, value in done.metrics.items()}
        for stage, validations in history.items()
        for done in validations
    )
    table.to_csv(out / HISTORY, index=False)
    figure = Figure(figsize=(10, 3.4 * len(history)), layout="constrained")
    rows = figure.subplots(len(history), 2, squeeze=False)
    for stage, (left, right) in zip(history, rows, strict=True):
        own = table[table.stage == stage].dropna(axis="columns", how="all")
        for column in own.filter(regex="^(train|val)_"):
            axes = left if column.endswith("loss") else right
            axes.plot(own.epoch, own[column], ".-", label=column.replace("_", " "))
        for axes in (left, right):
            axes.set(title=stage, xlabel="epoch", visible=bool(axes.lines))
            axes.grid(alpha=0.3)
            if axes.lines:
                axes.legend()
    figure.savefig(out / CURVES, dpi=100)
