import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from lunglens.cli import app
from lunglens.models.folder import open_model
from lunglens.preprocess import prepare, to_grey
from lunglens.read import open_study
from tests import phantoms


@pytest.fixture
def export(tmp_path):
    phantoms.write_series(tmp_path / "in/ct", phantoms.ct_datasets())
    phantoms.write_dicom(tmp_path / "in/[bold]chest", phantoms.xray_dataset())
    (tmp_path / "in/notes.txt").write_text("text")
    return tmp_path / "in"


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)


def test_the_table_accounts_for_every_file(export):
    assert inspect(export).exit_code == 0
    (export / "empty.dcm").touch()
    done = inspect(export)
    assert done.exit_code == 1
    for part in ("20 slices, 190 mm long", "[bold]chest", "The file is empty.", "Not an image."):
        assert part in done.stdout
    assert "Studies: 2. Refused: 0. Errors: 1. Left out: 1." in done.stdout


def test_json_has_one_line_each_and_no_patient(export):
    output = inspect(export, "--json", "--as", "ct-slice").stdout
    statuses = [json.loads(line)["status"] for line in output.splitlines()]
    assert sorted(statuses) == ["left-out", "refused"] + ["study"] * 20
    assert phantoms.PATIENT_ID not in output


def test_pictures_are_what_the_model_gets(export, tmp_path, tiny_model):
    done = inspect(export, "--json", "--pictures", tmp_path / "seen", "--model", tiny_model)
    rows = {row.get("kind"): row for row in map(json.loads, done.stdout.splitlines())}
    settings = open_model(tiny_model).spec.preprocessing
    grey = to_grey(open_study(rows["xray"]["source"]).image(), "display", settings)
    np.testing.assert_array_equal(
        Image.open(rows["xray"]["picture"]), prepare(grey, settings).pixels
    )
    assert Image.open(rows["ct-scan"]["picture"]).size == (4 * settings.size,) * 2
