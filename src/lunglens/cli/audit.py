"""lunglens audit"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lunglens.errors import UsageError
from lunglens.study import Kind

LEAKS = 1
SHOWN_NOTES = 10


def audit(
    data: Annotated[
        list[Path],
        Argument(metavar="DATA...", help="A manifest, class folders or a public data set."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where audit.json and audit.html go.")] = Path(
        "lunglens-audit"
    ),
    kind: Annotated[
        Kind | None, Option("--as", help="What the studies are, where their files do not say.")
    ] = None,
    seed: Annotated[
        int, Option(help="For the split that is made if yours leaks or is absent.")
    ] = 0,
    workers: Annotated[
        int | None, Option(min=1, help="Processes that decode.", show_default="one per core")
    ] = None,
) -> None:
    """Check labelled data for leaks, copies, conflicting labels and shortcuts.

    The exit status is 1 if a patient or an image is on two sides of a split, and 0 otherwise.
    """
    from lunglens.audit.run import PAGE, audit_dataset
    from lunglens.datasets import join_datasets, load_dataset
    from lunglens.reports.run.console import printable
    from lunglens.system.progress import say

    dataset = join_datasets([load_dataset(path, kind=kind) for path in data])
    for note in dataset.notes[:SHOWN_NOTES]:
        say(printable(note))
    try:
        found = audit_dataset(dataset, out, kind=kind, workers=workers, seed=seed)
    except OSError as error:
        raise UsageError(f"the audit cannot be written: {error}.") from error
    print(f"{printable(found.data)}: {found.studies:,} studies, {found.patients:,} known patients")
    for shortcut in found.shortcuts:
        best = f"{shortcut.best.value:.2f} for {printable(shortcut.best_class)}"
        print(f"  {shortcut.cue:<12} AUROC {best:<24} {shortcut.strength}")
    print(f"Report: {out / PAGE}\n\nAdvice")
    for advice in found.advice:
        print(f"- {printable(advice.text)}")
    raise typer.Exit(LEAKS if found.leaks else 0)
