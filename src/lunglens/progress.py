"""Progress bars, on standard error and only where it is a terminal."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], task: str, total: int | None = None) -> Iterable[Item]:
    """Pass the items through, showing how many are done and the time left."""
    console = Console(stderr=True)
    return track(
        items, task, total, console=console, transient=True, disable=not console.is_terminal
    )
