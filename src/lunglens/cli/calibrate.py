"""`lunglens calibrate`"""

from pathlib import Path
from typing import Annotated

import typer


def calibrate(
    model: Annotated[str, typer.Argument(help="A starter's name or a model folder.")],
    data: Annotated[
        Path, typer.Argument(help="Labelled studies. Train and test splits are never used.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the calibrated copy.")],
    coverage: Annotated[
        float, typer.Option(help="How often each true label must stay among the possible ones.")
    ] = 0.95,
) -> None:
    """Refit a model's probabilities and abstention on your own labelled studies."""
    from lunglens.decide.statements import describe_calibration
    from lunglens.evaluation.calibration.refit import calibrate_copy
    from lunglens.reports.run.console import printable

    calibrated, notes = calibrate_copy(model, data, out, coverage=coverage)
    lines = [*notes, *describe_calibration(calibrated.spec.calibration), f"Model: {out}"]
    print(*map(printable, lines), sep="\n")
