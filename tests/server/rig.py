"""Servers that a test starts on loopback: LungLens in this process or its own, and Orthanc."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import httpx
import psutil
from PIL import Image
from pynetdicom import AE, evt

from lunglens.server.launch import http_server, listen
from lunglens.server.service import Service
from lunglens.server.settings import Settings
from tests import phantoms

LOOPBACK = "127.0.0.1"
PATIENCE_S = 120  # only a failure waits this long


def until(condition):
    """Wait for a condition to hold, and return its value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return value


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def png(seed=0):
    file = BytesIO()
    Image.fromarray(phantoms.xray(seed=seed)).save(file, "PNG")
    return file.getvalue()


def dicom_bytes(dataset):
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def form(files):
    return [("files", pair) for pair in (files.items() if isinstance(files, dict) else files)]


def send_at_once(event):
    """Without this, each small DIMSE message waits 40 ms."""
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def associate(port, datasets, caller="SCANNER", called="LUNGLENS", **options):
    entity = AE(caller)
    for context in {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets}:
        entity.add_requested_context(*context)
    handlers = [(evt.EVT_CONN_OPEN, send_at_once)]
    return entity.associate(LOOPBACK, port, ae_title=called, evt_handlers=handlers, **options)


class Client(httpx.Client):
    dicom_port = None

    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=PATIENCE_S, trust_env=False, **options)

    def json(self, path, **params):
        return self.get(path, params=params).raise_for_status().json()

    def screen(self, files, **params):
        return self.post("/api/screen", files=form(files), params=params).raise_for_status().json()

    def store(self, *datasets, **options):
        """Send over one DICOM association, and return each status."""
        association = associate(self.dicom_port, datasets, **options)
        assert association.is_established
        statuses = [association.send_c_store(each).get("Status") for each in datasets]
        association.release()
        return statuses

    def entries(self, **params):
        return self.json("/api/results", **{"limit": 10_000, **params})["entries"]

    def settled(self):
        """Wait until the queue is empty, and return the worklist."""
        until(lambda: not self.json("/api/health")["queued_jobs"])
        return self.entries()


@contextmanager
def running(settings: Settings, **client_options):
    """Run a server in this process, and yield a client of it."""
    with listen(settings) as listener, Service(settings) as service:
        server = http_server(service)
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"{'https' if settings.tls_cert else 'http'}://{LOOPBACK}:{listener.getsockname()[1]}"
        thread.start()
        try:
            with Client(url, **client_options) as client:
                client.service, client.dicom_port = service, service.dicom_port
                yield client
        finally:
            server.should_exit = True
            thread.join()


class ServerProcess:
    """`lunglens serve` as users run it. It can be killed and started again."""

    def __init__(self, folder, *options):
        self.store, self.log = Path(folder, "store"), Path(folder, "server.log")
        self._options = ["--store", self.store, "--port", 0, "--dicom-port", 0, *options]

    def __enter__(self):
        self.log.touch()
        start = self.log.stat().st_size
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "lunglens", "serve", *map(str, self._options)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

        def announcement():
            text = self.log.read_bytes()[start:].decode()
            assert self.process.poll() is None, text
            return re.search(r"DICOM node: \S+:(\d+)\n.*API: (\S+)\n", text)

        try:
            port, url = until(announcement).groups()
        except BaseException:
            self.process.kill()
            raise
        self.client = Client(url)
        self.client.dicom_port = int(port)
        return self

    def megabytes(self):
        """The memory of the server itself, without its decoders."""
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(PATIENCE_S)
        self.client.close()


@contextmanager
def orthanc(program, folder, dicom_port, modalities=None, **configuration):
    """Run Orthanc, and yield a client of its REST API."""
    http_port = free_port()
    configuration |= {
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "DicomAet": "ORTHANC",
        "DicomPort": dicom_port,
        "HttpPort": http_port,
        "RemoteAccessAllowed": False,
        "DicomAlwaysAllowStore": False,
        "DicomAlwaysAllowEcho": False,
        "DicomCheckModalityHost": True,
        "DicomModalities": modalities or {},
    }
    folder.mkdir(exist_ok=True)
    (folder / "orthanc.json").write_text(json.dumps(configuration))
    with (folder / "orthanc.log").open("ab") as log:
        process = subprocess.Popen([program, folder / "orthanc.json"], stdout=log, stderr=log)
    try:
        with Client(f"http://{LOOPBACK}:{http_port}") as client:
            until(lambda: process.poll() is not None or _answers(client))
            assert process.poll() is None, (folder / "orthanc.log").read_text()
            yield client
    finally:
        process.kill()
        process.wait()


def _answers(client):
    try:
        return client.get("/system").is_success
    except httpx.TransportError:
        return False
