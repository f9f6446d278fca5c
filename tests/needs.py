"""Outside parts that tests rely on: absent ones skip a test, except in CI, where they fail it."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    """Return the path of an installed program."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    need(path, f"the program {name}")
    return path
