"""The recipes and grids that come with the package. `--help` lists them, so nothing heavy here."""

import tomllib
from pathlib import Path

from lunglens.errors import UsageError

RECIPES = Path(__file__).parent
GRIDS = RECIPES.parent / "grids"


def descriptions(folder: Path) -> dict[str, str]:
    """Return each shipped file's name and its one-line description."""
    files = sorted(folder.glob("*.toml"))
    return {file.stem: tomllib.loads(file.read_text("utf-8"))["description"] for file in files}


def locate(name: str | Path, folder: Path) -> Path:
    """Return the user's file of that name, or else the shipped one."""
    for path in (Path(name), folder / f"{name}.toml"):
        if path.is_file():
            return path
    raise UsageError(f"{name}: no such file, nor one of: {', '.join(descriptions(folder))}.")
