import csv
import sys

import pytest

from lunglens.cli import main


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command line; return its exit status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lunglens", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def write_table():
    def write_table(path, header, rows):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header.split(","), *rows])
        return path

    return write_table
