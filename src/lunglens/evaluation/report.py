"""Writing an evaluation's folder: metrics.json, predictions.csv and report.html."""

from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import get_args

from lunglens.decide.statements import describe_calibration
from lunglens.errors import UsageError
from lunglens.evaluation import plots
from lunglens.evaluation.predictions import Predictions, opened
from lunglens.evaluation.results.summary import worst_mistakes
from lunglens.evaluation.run import Evaluated
from lunglens.evaluation.tables import predictions_csv
from lunglens.labels import Triage
from lunglens.reports.overlay import overlay
from lunglens.reports.pages import render
from lunglens.reports.viewer import key_view
from lunglens.screening import Screener
from lunglens.system.storage import new_folder, write_atomically

METRICS, PREDICTIONS, REPORT = "metrics.json", "predictions.csv", "report.html"
OUTPUTS = (METRICS, PREDICTIONS, REPORT)
EARLIER = "earlier"


def check_folder(out: Path) -> None:
    """Raise a UsageError if the folder cannot be used, or holds another program's files."""
    present = [name for name in OUTPUTS if (out / name).exists()]
    if present and len(present) < len(OUTPUTS):
        raise UsageError(
            f"{out} already holds {', '.join(present)}, which this run would overwrite. "
            "Give another folder with --out."
        )
    if not next(path for path in (out, *out.absolute().parents) if path.exists()).is_dir():
        raise UsageError(f"{out} is not a folder. Give another with --out.")


def write_evaluation(evaluated: Evaluated, out: Path) -> Path | None:
    """Write the three files. Return where an earlier evaluation was moved, if there was one."""
    check_folder(out)
    evaluation, predictions = evaluated
    model = predictions.model
    page = render(
        "evaluation/templates/evaluation.html",
        evaluation=evaluation,
        schema=predictions.schema,
        groups=predictions.groups,
        triage_counts={name: (predictions.triage == name).sum() for name in get_args(Triage)},
        rule=describe_calibration(model.spec.calibration) if model else [],
        curves=list(plots.curves(predictions)),
        feature_maps=list(plots.feature_maps(predictions)),
        pictures=_pictures(worst_mistakes(predictions)),
    )
    contents = (evaluation.model_dump_json(indent=1) + "\n", predictions_csv(predictions), page)
    out.mkdir(parents=True, exist_ok=True)
    earlier = _set_aside(out) if (out / METRICS).exists() else None
    for name, content in zip(OUTPUTS, contents, strict=True):
        write_atomically(out / name, content)
    return earlier


def _set_aside(out: Path) -> Path:
    written = datetime.fromtimestamp((out / METRICS).stat().st_mtime, UTC)
    earlier = new_folder(out / EARLIER / f"{written:%Y-%m-%dT%H%M%S}")
    for name in OUTPUTS:
        (out / name).rename(earlier / name)
    return earlier


def _pictures(mistakes: Predictions) -> list[bytes | None]:
    """Return each study under the map of its wrong label, as a JPEG."""
    pictures: list[bytes | None] = [None] * len(mistakes.examples)
    if mistakes.model and pictures:
        with Screener(mistakes.model.path) as screener:
            results = screener.screen(opened(mistakes.examples, mistakes.model.spec.kind))
            for position, result in enumerate(results):
                if view := key_view(result):
                    overlay(result, view).save(file := BytesIO(), "JPEG", quality=85)
                    pictures[position] = file.getvalue()
                elif result.evidence.views:
                    pictures[position] = result.evidence.views[0].jpeg
    return pictures
