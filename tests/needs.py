"""Outside parts that tests rely on: absent ones skip a test, except in CI, where they fail it."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    """Return the path of a system's program. pynetdicom has scripts with DCMTK's names."""
    folders = [each for each in os.get_exec_path() if each != sysconfig.get_path("scripts")]
    path = shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"]))
    need(path, f"the program {name}")
    return path
