"""The arguments that name files to read, which `screen` and `inspect` share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lunglens.errors import UsageError
from lunglens.study import Kind

Paths = Annotated[
    list[Path],
    Argument(
        metavar="PATH", help="DICOM, NIfTI or picture files, folders or zips.", readable=False
    ),
]
AsKind = Annotated[
    Kind | None,
    Option("--as", metavar="KIND", help="xray, ct-slice or ct-scan, where the files do not say."),
]


def require_any(paths: list[Path]) -> None:
    """One missing path among others is an error row; all of them missing is wrong usage."""
    if not any(map(os.path.lexists, paths)):
        raise UsageError(f"{paths[0]}: no such file or folder.")
