import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
from distributed import Client

from lunglens.errors import UsageError
from lunglens.read import find_studies
from lunglens.screening import Screener, cluster
from tests.loopback_cluster import loopback_cluster
from tests.reports.films import write_films


@pytest.fixture(scope="module")
def address():
    with loopback_cluster(workers=2, threads_each=1) as local:
        yield local.scheduler_address


def test_the_command_gives_what_one_machine_gives(address, tiny_model, tmp_path):
    (write_films(tmp_path / "in", 20) / "empty.dcm").touch()

    def run(out, *options):
        command = [sys.executable, "-m", "lunglens", "screen", "in", "--model", tiny_model]
        done = subprocess.run([*command, "--out", out, *options], cwd=tmp_path, capture_output=True)
        assert done.returncode == 1, done.stderr
        pictures = {file.name: file.read_bytes() for file in (tmp_path / out).glob("heatmaps/*")}
        return json.loads((tmp_path / out / "results.json").read_bytes())["results"], pictures

    results, pictures = run("spread", "--scheduler", address)
    assert (len(results), len(pictures)) == (21, 20)
    assert (results, pictures) == run("alone")


def test_losing_a_worker_loses_no_result(address, tiny_model, tmp_path):
    studies = list(find_studies([write_films(tmp_path, 160)]))
    with Screener(tiny_model, heatmaps="none", workers=1) as alone:
        expected = [result.model_dump() for result in alone.screen(studies)]
    with (
        Client(address) as client,
        cluster.ClusterScreener(address, str(tiny_model), heatmaps="none", workers=1) as spread,
    ):
        stream = spread.screen(studies)
        results = [next(stream)]
        # One that holds work not yet handed over, done or not.
        held, running = client.has_what(), client.processing()
        victim = max(held, key=lambda worker: len(held[worker]) + len(running[worker]))
        assert held[victim] or running[victim]
        psutil.Process(client.run(os.getpid, workers=[victim])[victim]).kill()
        results += stream
    assert [result.model_dump() for result in results] == expected


def test_a_scheduler_that_does_not_answer_is_named(tiny_model, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="no Dask scheduler answers"):
            cluster.ClusterScreener(f"tcp://127.0.0.1:{unheard.getsockname()[1]}", str(tiny_model))
