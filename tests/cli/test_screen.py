import csv
import json
import subprocess
import sys
from pathlib import Path

import pydicom
import pytest
from PIL import Image

from lunglens.cli import main
from tests.reports.films import radiograph, write_films


@pytest.fixture
def screen(tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def screen(*arguments):
        command = ["lunglens", "screen", "--model", tiny_model, "--workers", 1, *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return screen


def sources_in(folder):
    with Path(folder, "results.csv").open(encoding="utf-8-sig") as file:
        return [row["source"] for row in csv.DictReader(file)]


def test_a_radiograph_gives_json_heatmaps_a_report_and_dicom(screen):
    status, out, err = screen(radiograph(), "--out", "out", "--json", "--all-classes", "--dicom")
    [result] = map(json.loads, out.splitlines())
    assert status == 0
    assert sum(result["probabilities"].values()) == pytest.approx(1)
    width, height = Image.open(result["heatmap"]).size
    assert width / height == pytest.approx(1841 / 1955, abs=0.01)
    assert len(list(Path("out/heatmaps").iterdir())) == 3
    written = [pydicom.dcmread(file) for file in Path("out/dicom-results").iterdir()]
    assert [dataset.StudyInstanceUID for dataset in written] == [result["study_uid"]] * 2
    assert str(Path("out/report.html")) in err


def test_the_table_names_bad_and_left_out_files_and_a_rerun_skips_its_own_output(screen, tmp_path):
    write_films(tmp_path, 2)
    Path("[bold]cut.png").write_bytes(Path("film-0.png").read_bytes()[:200])
    Path("notes.txt").write_text("hello")
    status, out, err = screen(".")
    assert status == 1
    for text in ("film-0.png", "[bold]cut.png", "Could not be read", "3 studies", "report.html"):
        assert text in out
    assert "notes.txt" in err
    _, _, err = screen(".", "--no-heatmap")
    assert "Moved the earlier results" in err
    assert "Left out as no study: 1\n" in err
    [earlier] = Path("lunglens-results/earlier").iterdir()
    assert sources_in("lunglens-results") == sources_in(earlier)
    assert not Path("lunglens-results/heatmaps").exists()


def test_every_path_gets_its_row_and_a_folder_called_earlier_is_read(screen, tmp_path):
    write_films(tmp_path / "earlier", 1)
    Path("empty").mkdir()
    paths = [str(Path("earlier/film-0.png")), "empty", str(Path("earlier/film-0.png"))]
    status, _, _ = screen(*paths, "--out", ".")
    assert (status, sources_in(".")) == (1, paths)
    screen(".", "--out", ".")
    assert sources_in(".") == paths[:1]


def test_many_studies_get_a_line_each(screen, tmp_path):
    _, out, _ = screen(write_films(tmp_path / "in", 60), "--no-heatmap")
    assert out.count("film-") == 50
    assert len(out.splitlines()) < 60
    assert "60 studies" in out


def test_json_alone_writes_no_file(screen, tmp_path):
    status, out, _ = screen(write_films(tmp_path / "in", 2), "--json")
    assert (status, [json.loads(line)["heatmap"] for line in out.splitlines()]) == (0, [None] * 2)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "no such file"),
        (["empty"], "found no X-ray or CT study"),
        (["in", "--no-heatmap", "--all-classes"], "cannot go with"),
        (["in", "--out", "in/film-0.png"], "film-0.png"),
        (["in", "--map-method", "gradcam"], "gradcam"),
    ],
)
def test_wrong_usage_is_status_2_and_leaves_nothing(screen, tmp_path, arguments, message):
    write_films(tmp_path / "in", 1)
    Path("empty").mkdir()
    status, out, err = screen(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert not Path("lunglens-results").exists()


def test_a_killed_run_resumes_with_no_row_lost_or_doubled(screen, tiny_model, tmp_path):
    count = 200  # more lines than a pipe holds, so the first run cannot end unread
    arguments = [write_films(tmp_path / "in", count), "--out", "out", "--json", "--no-heatmap"]
    command = [sys.executable, "-m", "lunglens", "screen", "--model", tiny_model, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as first:
        before = [json.loads(first.stdout.readline()) for _ in range(5)]
        first.kill()
    status, out, err = screen(*arguments)
    after = [json.loads(line) for line in out.splitlines()]
    assert (status, len(after)) == (0, count)
    assert "Resuming" in err
    assert all(result in after for result in before)
    assert sources_in("out") == [str(tmp_path / f"in/film-{n}.png") for n in range(count)]
