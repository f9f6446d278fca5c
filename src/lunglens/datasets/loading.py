"""From whatever the user names as DATA to a data set."""

from pathlib import Path

from lunglens.datasets.example import Dataset
from lunglens.datasets.manifest import ALIASES, examples_of
from lunglens.datasets.tables import read_table


def load_dataset(path: str | Path) -> Dataset:
    """Read a manifest. Raises one DataError that lists every missing file and bad row."""
    path = Path(path)
    examples = examples_of(read_table(path, ["path"], ALIASES), path.parent.resolve())
    return Dataset(name=path.stem, path=path, examples=examples)
