"""Pushing studies through a server that is killed again and again."""

import random
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

import httpx
from pynetdicom import AE, AllStoragePresentationContexts, evt

from tests.server.rig import (
    LOOPBACK,
    ServerProcess,
    associate,
    dicom_bytes,
    form,
    send_at_once,
    until,
)

LONGEST_LIFE_S = 0.5  # after its share of the studies has been acknowledged


class Outcome(NamedTuple):
    lost: int  # acknowledged, but without an answer in the worklist or its report in the PACS
    doubled: int  # with two rows, or with two different reports in the PACS
    unfinished_at_kills: int
    megabytes: list[float]  # at the end of each life


def push_through_kills(folder, datasets, kills, *options):
    """Send half over HTTP and half over DICOM. What was acknowledged is never sent again."""
    reports, rng, unfinished, memory = {}, random.Random(1), 0, []
    over_http, over_dicom = deque(datasets[::2]), deque(datasets[1::2])

    def keep(event):
        if event.dataset.Modality == "SR":
            reports[event.dataset.SOPInstanceUID] = event.dataset.StudyInstanceUID
        return 0

    pacs = AE("PACS")
    pacs.supported_contexts = AllStoragePresentationContexts
    handlers = [(evt.EVT_C_STORE, keep), (evt.EVT_CONN_OPEN, send_at_once)]
    port = pacs.start_server((LOOPBACK, 0), block=False, evt_handlers=handlers).server_address[1]
    try:
        for life in range(kills + 1):
            with ServerProcess(folder, "--pacs", f"PACS@{LOOPBACK}:{port}", *options) as server:
                client, leave = server.client, len(datasets) // 2 * (kills - life) // (kills + 1)
                # The kill comes while the senders are still at work on the next share.
                spare = leave * (kills - life - 1) // max(1, kills - life)
                senders = [
                    threading.Thread(target=_post, args=(client, over_http, spare)),
                    threading.Thread(target=_store, args=(client, over_dicom, spare)),
                ]
                for sender in senders:
                    sender.start()
                until(lambda leave=leave: len(over_http) + len(over_dicom) <= 2 * leave)
                if life % 2:  # every other kill comes late, when results are being stored and sent
                    until(lambda client=client: _backlog(client) <= len(datasets) / (kills + 1))
                memory.append(server.megabytes())
                if life < kills:
                    time.sleep(rng.uniform(0, LONGEST_LIFE_S))
                    unfinished += _backlog(client)
                    server.process.kill()
                else:
                    entries = client.settled()
                    until(lambda client=client: not _backlog(client))
                for sender in senders:
                    sender.join()
    finally:
        pacs.shutdown()

    rows, sent_back = defaultdict(list), Counter(reports.values())
    for entry in entries:
        rows[entry["source"].split("/")[-1]].append(entry["headline"])
    lost = doubled = 0
    for number, dataset in enumerate(datasets):
        answers, copies = rows[f"{dataset.SOPInstanceUID}.dcm"], sent_back[dataset.StudyInstanceUID]
        has_report = copies or number % 2 == 0 or answers == ["Refused"]
        lost += not answers or "Could not be read" in answers or not has_report
        doubled += len(answers) > 1 or copies > 1
    return Outcome(lost, doubled, unfinished, memory)


def _backlog(client):
    health = client.json("/api/health")
    return health["queued_jobs"] + health["pacs"]["waiting"]


def _post(client, waiting, spare):
    with suppress(httpx.TransportError):
        while len(waiting) > spare:
            files = form({f"{waiting[0].SOPInstanceUID}.dcm": dicom_bytes(waiting[0])})
            client.post("/api/jobs", files=files).raise_for_status()
            waiting.popleft()


def _store(client, waiting, spare):
    if waiting:
        association = associate(client.dicom_port, waiting)
        with suppress(RuntimeError):  # the association is gone
            while len(waiting) > spare and association.send_c_store(waiting[0]).get("Status") == 0:
                waiting.popleft()
            association.release()
