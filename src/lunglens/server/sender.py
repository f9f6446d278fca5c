"""Sending results back to the PACS, until it has taken them."""

import sqlite3
import threading
import time

from pydantic import BaseModel, Field
from pydicom import Dataset
from pydicom.uid import ComprehensiveSRStorage, SecondaryCaptureImageStorage
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from lunglens.errors import LungLensError
from lunglens.server.database import Database
from lunglens.server.exports import result_objects
from lunglens.server.log import log, log_failure
from lunglens.server.node import send_at_once
from lunglens.server.settings import Pacs, Settings
from lunglens.server.tls import calling_context
from lunglens.server.worklist import Worklist

FIRST_WAIT_S, LONGEST_WAIT_S = 1, 300
LOOK_EVERY_S = 0.25
CONNECT_TIMEOUT_S = 10
STUDIES_AN_ASSOCIATION = 50
MOST_REFUSALS = 12  # of one study by a PACS that is up: about 25 minutes of trying
OUT_OF_RESOURCES = range(0xA700, 0xA800)


class PacsStatus(BaseModel):
    address: str
    waiting: int
    failed: int
    sent: int
    problem: str | None = Field(description="Why the PACS cannot be sent to at present.")
    next_try_s: float | None


class PacsDown(LungLensError):
    """The PACS takes nothing at present, whatever the study."""


def backoff_s(failures: int) -> float:
    return min(FIRST_WAIT_S * 2 ** min(failures - 1, 16), LONGEST_WAIT_S)


class Sender:
    """A study's objects always have the same UIDs, so a PACS keeps one copy if it gets two."""

    def __init__(
        self,
        pacs: Pacs,
        settings: Settings,
        database: Database,
        worklist: Worklist,
        stopping: threading.Event,
    ) -> None:
        self._pacs, self._database, self._worklist = pacs, database, worklist
        self._stopping, self._tls = stopping, calling_context(settings)
        self._entity = AE(settings.ae_title)
        self._entity.connection_timeout = CONNECT_TIMEOUT_S
        for sop_class in (SecondaryCaptureImageStorage, ComprehensiveSRStorage):
            self._entity.add_requested_context(sop_class)
        self._failures, self._next_try = 0, 0.0
        self._problem: str | None = None

    def count(self, state: str) -> int:
        return self._database.value("SELECT count(*) FROM deliveries WHERE state = ?", (state,))

    def status(self) -> PacsStatus:
        waiting = self.count("waiting")
        problem = self._problem if waiting else None
        return PacsStatus(
            address="{}@{}:{}".format(*self._pacs),
            waiting=waiting,
            failed=self.count("failed"),
            sent=self.count("sent"),
            problem=problem,
            next_try_s=max(0, self._next_try - time.monotonic()) if problem else None,
        )

    def retry_now(self) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                "UPDATE deliveries SET state = 'waiting', attempts = 0, due_at = 0 "
                "WHERE state != 'sent'"
            )
        self._next_try = 0

    def run(self) -> None:
        while not self._stopping.wait(LOOK_EVERY_S):
            if time.monotonic() < self._next_try:
                continue
            try:
                while not self._stopping.is_set() and (due := self._due()):
                    self._send_all(due)
            except Exception as error:
                if not isinstance(error, PacsDown):
                    log_failure("Sending", error)
                self._failures += 1
                wait_s = backoff_s(self._failures)
                self._next_try = time.monotonic() + wait_s
                self._problem = str(error) if isinstance(error, PacsDown) else "Sending failed."
                log.warning("%s Trying again in %g s.", self._problem, wait_s)

    def stop(self) -> None:
        self._entity.shutdown()

    def _due(self) -> list[sqlite3.Row]:
        return self._database.rows(
            "SELECT study, attempts, screened_at FROM deliveries JOIN studies ON study = id "
            "WHERE state = 'waiting' AND due_at <= ? ORDER BY due_at LIMIT ?",
            (time.time(), STUDIES_AN_ASSOCIATION),
        )

    def _send_all(self, due: list[sqlite3.Row]) -> None:
        association = self._associate()
        self._problem = None
        try:
            for delivery in due:
                if not self._stopping.is_set() and association.is_established:
                    self._send(association, delivery)
        finally:
            association.release()

    def _associate(self) -> Association:
        title, host, port = self._pacs
        try:
            association = self._entity.associate(
                host,
                port,
                ae_title=title,
                tls_args=(self._tls, host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, send_at_once)],
            )
        except OSError as error:
            raise PacsDown(f"The PACS cannot be reached: {error.strerror}.") from error
        if association.is_rejected:
            raise PacsDown("The PACS turned this node away; check both AE titles.")
        if association.rejected_contexts and not association.accepted_contexts:
            raise PacsDown("The PACS takes neither Secondary Captures nor structured reports.")
        if not association.is_established:
            also = ", or its certificate is not trusted" if self._tls else ""
            raise PacsDown(f"The PACS does not answer{also}.")
        return association

    def _send(self, association: Association, delivery: sqlite3.Row) -> None:
        attempts = delivery["attempts"] + 1
        try:
            kept = self._worklist.kept(delivery["study"])
            objects = result_objects(kept, delivery["screened_at"])
        except Exception as error:
            log_failure("Making DICOM objects", error)
            self._note(delivery, "failed", attempts, "Its DICOM objects could not be made.")
            return
        problems = [problem for each in objects if (problem := _store(association, each))]
        if not problems:
            self._failures = 0
            self._note(delivery, "sent", attempts, None)
            return
        log.warning("Study %s: %s", delivery["study"], problems[0])
        # A PACS that breaks off may be restarting, so only a clear refusal can be final.
        final = attempts >= MOST_REFUSALS and association.is_established
        self._note(delivery, "failed" if final else "waiting", attempts, problems[0])

    def _note(self, delivery: sqlite3.Row, state: str, attempts: int, problem: str | None) -> None:
        """Record an attempt, unless the study has been screened again meanwhile."""
        with self._database.transaction(durable=False) as connection:
            connection.execute(
                "UPDATE deliveries SET state = ?, attempts = ?, due_at = ?, problem = ? "
                "WHERE study = (SELECT id FROM studies WHERE id = ? AND screened_at = ?)",
                (
                    *(state, attempts, time.time() + backoff_s(attempts), problem),
                    *(delivery["study"], delivery["screened_at"]),
                ),
            )


def _store(association: Association, dataset: Dataset) -> str | None:
    """Send one object, and return what went wrong with it, if anything."""
    if all(each.abstract_syntax != dataset.SOPClassUID for each in association.accepted_contexts):
        return f"The PACS does not take {dataset.SOPClassUID.name}."
    code = association.send_c_store(dataset).get("Status") if association.is_established else None
    if code is None:
        return "The PACS broke off."
    if code in OUT_OF_RESOURCES:
        raise PacsDown(f"The PACS is out of resources (status {code:04X}).")
    if code_to_category(code) not in (STATUS_SUCCESS, STATUS_WARNING):
        return f"The PACS refused the result (status {code:04X})."
    return None
