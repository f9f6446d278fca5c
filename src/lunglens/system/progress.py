"""Progress bars, on standard error and only where it is a terminal."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], task: str, total: int | None = None) -> Iterator[Item]:
    """Pass the items through, showing how many are done and the time left."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,  # results go there
        disable=not console.is_terminal,
    ) as progress:
        yield from progress.track(items, total, description=task)


def say(text: str) -> None:
    """Print a line about the work's progress, above any bar."""
    print(text, file=sys.stderr, flush=True)
