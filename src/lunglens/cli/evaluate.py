"""`lunglens evaluate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def evaluate(
    model: Annotated[
        str, Argument(help="A starter's name, a model folder, or any tool's table of predictions.")
    ],
    data: Annotated[
        Path | None,
        Argument(help="Labelled studies. A table with a column of true labels needs none."),
    ] = None,
    split: Annotated[
        str | None,
        Option(
            help="train, val, test, calibration, fold-N or all.",
            show_default="test, or all if there is none",
        ),
    ] = None,
    out: Annotated[
        Path, Option(help="The folder for metrics.json, predictions.csv and report.html.")
    ] = Path("lunglens-evaluation"),
    by: Annotated[
        list[str] | None,
        Option(help="A column to give subgroups by, besides source, view, sex and age."),
    ] = None,
    prevalence: Annotated[
        float, Option(help="The prevalence at which predictive values are stated.")
    ] = 0.05,
    against: Annotated[
        str | None, Option(help="A second model or table, for a paired comparison.")
    ] = None,
    boxes: Annotated[
        Path | None, Option(help="A table of lesion boxes, to test where heatmaps point.")
    ] = None,
    heatmap_images: Annotated[
        int, Option(min=0, help="How many images test the heatmaps' faithfulness.")
    ] = 16,
) -> None:
    """Measure a model on labelled studies, with intervals, subgroups and an offline report."""
    from lunglens.evaluation import report, run
    from lunglens.reports.run.console import printable

    report.check_folder(out)
    evaluated = run.evaluate(
        model,
        data,
        split=split,
        by=by or (),
        prevalence=prevalence,
        against=against,
        boxes=boxes,
        heatmap_images=heatmap_images,
    )
    earlier = report.write_evaluation(evaluated, out)

    found = evaluated.metrics
    shown = {
        f"{name.upper() if name.endswith('pv') else name.title()}, {at.replace('_', ' ')}": each
        for at, rates in found.triage or ()
        for name, each in rates
        if each
    } | found.key_figures
    width = max(map(len, shown))
    lines = [
        f"{found.model} on {found.data} ({found.split}): "
        f"{found.studies:,} studies of {found.patients:,} patients, with 95% intervals",
        *(
            f"  {name:{width}}  {each.value:.3f}  ({each.low:.3f} to {each.high:.3f})"
            for name, each in shown.items()
        ),
        *found.warnings,
    ]
    if found.comparison and (gain := found.comparison.differences.get("Accuracy")):
        lines.append(
            f"Accuracy minus that of {found.comparison.other}: "
            f"{gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"
        )
    if earlier:
        lines.append(f"The earlier evaluation is now in {earlier}")
    print(*map(printable, [*lines, f"Report: {out / report.REPORT}"]), sep="\n")
