"""The DICOM listener: C-ECHO and C-STORE into the queue."""

import re
import socket
from collections import Counter
from functools import partial
from io import BytesIO
from pathlib import PurePosixPath

from pydicom import Dataset
from pynetdicom import AE, AllStoragePresentationContexts, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from lunglens.errors import UsageError
from lunglens.read.dicom_file import parse
from lunglens.read.dicom_stored import TRANSFER_SYNTAXES
from lunglens.read.files import short_id
from lunglens.server.images import safe_path
from lunglens.server.jobs import Queue
from lunglens.server.log import log, log_failure
from lunglens.server.metrics import Metrics
from lunglens.server.refusals import Refusal, refusing_when_disk_fills
from lunglens.server.settings import MEGABYTE, Settings
from lunglens.server.tls import listening_context

STORED, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000  # PS3.4, table B.2-1
CALLER_NOT_RECOGNISED = (1, 1, 3)  # for good, by the service user (PS3.8, table 9-21)
MOST_ASSOCIATIONS = 32
LARGEST_PDU_BYTES = 1 << 20  # the default of 16 KB spends its time in pynetdicom's polling
LONGEST_COMMENT = 64
STORAGE_CLASSES = {context.abstract_syntax for context in AllStoragePresentationContexts}

_config.LOG_HANDLER_LEVEL = "none"  # its handlers spend time on messages that hold identifiers


def send_at_once(event: Event) -> None:
    """Turn Nagle's algorithm off; with it, each small DIMSE message waits 40 ms."""
    connection = event.assoc.dul.socket and event.assoc.dul.socket.socket
    if connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Node:
    def __init__(self, settings: Settings, queue: Queue, metrics: Metrics) -> None:
        self._settings, self._queue, self._metrics = settings, queue, metrics
        self._received_bytes: Counter[Association] = Counter()
        self._entity = AE(settings.ae_title)
        self._entity.require_called_aet = True
        self._entity.maximum_associations = MOST_ASSOCIATIONS
        self._entity.maximum_pdu_size = LARGEST_PDU_BYTES
        self._entity.add_supported_context(Verification)

    def start(self) -> int:
        """Listen in the background, and return the port."""
        address = (self._settings.host, self._settings.dicom_port or 0)
        try:
            listener = self._entity.start_server(
                address,
                block=False,
                ssl_context=listening_context(self._settings),
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, self._take_over_reading),
                    (evt.EVT_CONN_OPEN, send_at_once),
                    (evt.EVT_REQUESTED, self._check_caller),
                    (evt.EVT_REQUESTED, _offer_storage),
                    (evt.EVT_C_STORE, self._store),
                    (evt.EVT_CONN_CLOSE, self._forget_size),
                ],
            )
        except OSError as error:
            raise UsageError(f"cannot listen on --dicom-port {address[1]}: {error}") from error
        assert listener
        return listener.server_address[1]

    def stop(self) -> None:
        self._entity.shutdown()

    def _check_caller(self, event: Event) -> None:
        requestor, callers = event.assoc.requestor, self._settings.callers
        title = requestor.primitive.calling_ae_title.strip()  # type: ignore[union-attr]
        if callers and not any(caller.admits(title, requestor.address) for caller in callers):
            log.warning("DICOM caller %a at %s is not in --allow-caller", title, requestor.address)
            self._metrics.refused("dicom", "forbidden")
            event.assoc.acse.send_reject(*CALLER_NOT_RECOGNISED)
            event.assoc.kill()

    def _take_over_reading(self, event: Event) -> None:
        """pynetdicom reads 4 KB at a time, and as much as a sender announces."""
        transport = event.assoc.dul.socket
        assert transport and transport.socket
        transport.recv = partial(self._receive, event.assoc, transport.socket)  # type: ignore[method-assign, assignment]

    def _receive(self, association: Association, connection: socket.socket, size: int) -> bytes:
        """Cut off an object that is past the limit, as it is gathered in memory."""
        self._received_bytes[association] += size
        if self._received_bytes[association] > self._settings.max_upload_mb * MEGABYTE:
            log.warning("A DICOM object is past --max-upload-mb")
            self._metrics.refused("dicom", "request_entity_too_large")
            return b""  # as if the sender had hung up
        pieces = []
        while size and (piece := connection.recv(min(size, LARGEST_PDU_BYTES))):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def _forget_size(self, event: Event) -> None:
        self._received_bytes.pop(event.assoc, None)

    def _store(self, event: Event) -> Dataset:
        self._forget_size(event)
        content = event.encoded_dataset()
        try:
            header = parse(BytesIO(content))
            job, name, is_series = _place(header)
        except Exception:
            self._metrics.refused("dicom", "bad_request")
            return _status(CANNOT_UNDERSTAND, "The data set cannot be read")
        try:
            with refusing_when_disk_fills():
                self._queue.add_instance(job, name, content, series=is_series)
        except Refusal as refusal:
            log.warning("A DICOM object was refused: %s", refusal)
            self._metrics.refused("dicom", refusal.status.name)
            return _status(OUT_OF_RESOURCES, str(refusal).partition(".")[0])
        except Exception as error:
            log_failure("Storing a DICOM object", error)
            return _status(OUT_OF_RESOURCES, "The object could not be stored")
        return _status(STORED)


def _offer_storage(event: Event) -> None:
    """Support just the classes asked for: a list of all is slow to copy for each association."""
    asked = {each.abstract_syntax for each in event.assoc.requestor.requested_contexts}
    syntaxes = list(map(str, TRANSFER_SYNTAXES))  # by preference, so lossy ones last
    event.assoc.acceptor.supported_contexts += [
        build_context(str(storage_class), syntaxes) for storage_class in asked & STORAGE_CLASSES
    ]


def _place(header: Dataset) -> tuple[str, PurePosixPath, bool]:
    """Return an object's job, its name there, and whether more of that job may follow."""
    instance, series = str(header.SOPInstanceUID), str(header.get("SeriesInstanceUID") or "")
    is_series = header.get("Modality") == "CT" and bool(series)
    job = short_id(header.get("StudyInstanceUID"), series, None if is_series else instance)
    # What a reader needs to find the study in the PACS, without the patient's name or id.
    words = (header.get(name) for name in ("Modality", "StudyDate", "AccessionNumber"))
    folder = re.sub(r"[/\\]", "-", " ".join(str(word) for word in words if word)).strip(". ")
    file = instance if re.fullmatch(r"\d[\d.]{0,63}", instance) else short_id(instance)
    return job, safe_path(f"{folder or 'DICOM'}/{file}.dcm"), is_series


def _status(code: int, comment: str = "") -> Dataset:
    status = Dataset()
    status.Status = code
    if comment:
        status.ErrorComment = comment[:LONGEST_COMMENT]
    return status
