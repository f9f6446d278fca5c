"""Studies in, results out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lunglens.screening.screener import Screener

__all__ = ["Screener"]


def __getattr__(name: str) -> Any:
    """Import the screener on first use, so that worker processes never load the runtime."""
    if name != "Screener":
        raise AttributeError(name)
    from lunglens.screening.screener import Screener

    return Screener
