"""The durable queue. A job is in it before its sender hears that it has arrived."""

import hashlib
import json
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from lunglens.read.files import short_id
from lunglens.server.dicom.transfers import Transfers
from lunglens.server.http.uploads import Upload
from lunglens.server.refusals import Refusal
from lunglens.server.settings import MEGABYTE, SECONDS_A_DAY, Settings
from lunglens.server.store.database import Database
from lunglens.server.store.images import Images, flush, uncache
from lunglens.study import Kind, LeftOut

# A few images go in the quick lane, so that they never wait for a scan or a large batch.
Lane: TypeAlias = Literal["quick", "long"]
MOST_QUICK_FILES = 32
MOST_QUICK_BYTES = 256 * MEGABYTE
HEAD_START_S = 60  # for a client that holds its connection open; bounded, so that none starves

ENQUEUE = """
INSERT INTO jobs (id, channel, folder, kind, names, lane, state, received_at, due_at, stack)
VALUES (?, ?, ?, ?, ?, ?, 'waiting', ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET
    folder = excluded.folder, names = excluded.names, lane = excluded.lane, state = 'waiting',
    revision = revision + 1, attempts = 0, total = NULL, uploads = 0,
    received_at = excluded.received_at, due_at = excluded.due_at
"""
CURRENT = "id = ? AND revision = ? AND received_at = ? AND lane = ? AND state = 'running'"
STAYING = "job = ?1 AND (NOT cancellable OR reading IS NOT NULL)"  # when an upload is cancelled


@dataclass(frozen=True)
class Job:
    """A job that a lane has taken. If more of it arrives meanwhile, it is no longer current."""

    id: str
    channel: Literal["http", "dicom"]
    folder: Path
    names: list[str]
    kind: Kind | None
    lane: Lane
    revision: int
    attempts: int  # earlier starts that it may have cut short itself
    received_at: float
    is_series: bool  # of CT, received image by image
    missing: tuple[str, ...]  # as in Study

    @property
    def stamp(self) -> tuple[object, ...]:
        """The values for CURRENT. The time tells it from a job deleted and sent again."""
        return self.id, self.revision, self.received_at, self.lane

    def is_current(self, connection: sqlite3.Connection) -> bool:
        return bool(
            connection.execute(f"SELECT 1 FROM jobs WHERE {CURRENT}", self.stamp).fetchone()
        )


def share_images(first: Iterable[str], second: Iterable[str]) -> bool:
    """Say whether two studies' files overlap. A resliced or rejected scan names only a folder."""
    ours, theirs = {*map(Path, first)}, {*map(Path, second)}
    return any(
        path in others or path.parent in others
        for paths, others in ((ours, theirs), (theirs, ours))
        for path in paths
    )


def drop_replaced(connection: sqlite3.Connection, job: Job) -> None:
    """Drop the studies of a job's earlier revisions. Their readings were made on other images, so
    the studies that replace them only get to mention them."""
    earlier, revision = "FROM studies WHERE job = ? AND revision < ?", (job.id, job.revision)
    for files, label in connection.execute(
        f"SELECT files, coalesce(reading, part_reading) AS label {earlier} AND label IS NOT NULL",
        revision,
    ).fetchall():
        later = connection.execute(
            "SELECT id, files FROM studies WHERE job = ? AND revision = ?", revision
        ).fetchall()
        heirs = [row for row in later if share_images(json.loads(row["files"]), json.loads(files))]
        connection.executemany(
            "UPDATE studies SET part_reading = ? WHERE id = ?",
            [(label, row["id"]) for row in heirs or later],
        )
    connection.execute(f"DELETE {earlier}", revision)


class Queue:
    def __init__(
        self, database: Database, images: Images, transfers: Transfers, settings: Settings
    ) -> None:
        self._transfers = transfers
        self._database, self._images, self._settings = database, images, settings
        self._waiters: dict[str, list[Future[None]]] = defaultdict(list)
        self.arrivals = {lane: threading.Event() for lane in get_args(Lane)}
        with database.transaction() as connection:
            connection.execute("UPDATE jobs SET state = 'waiting' WHERE state = 'running'")
            connection.execute(  # a sender that found the server down gets its time to go on
                "UPDATE jobs SET due_at = ? WHERE state = 'waiting' AND stack IS NOT NULL",
                (time.time() + settings.quiet_s,),
            )
        images.keep_only({row["folder"] for row in database.rows("SELECT folder FROM jobs")})

    def length(self) -> int:
        return self._database.value(
            "SELECT count(*) FROM jobs WHERE state IN ('waiting', 'running')"
        )

    def require_place(self) -> None:
        if self.length() >= self._settings.max_queue:
            raise Refusal(
                HTTPStatus.SERVICE_UNAVAILABLE, "The queue is full (--max-queue). Try again later."
            )

    def add_upload(self, upload: Upload, kind: Kind | None, *, urgent: bool) -> str:
        """Put an upload safely on disk and in line, and return its job's id."""
        job, now = short_id(upload.digest, kind), time.time()
        small = upload.count <= MOST_QUICK_FILES and upload.size <= MOST_QUICK_BYTES
        lane: Lane = "quick" if small else "long"
        for path in (*upload.folder.rglob("*"), upload.folder, self._images.root):
            flush(path)
        with self._database.transaction() as connection:
            earlier = self._row(job)
            if earlier and earlier["state"] != "done":
                spare = upload.folder.name
            else:
                self.require_place()
                due_at, names = now - urgent * HEAD_START_S, json.dumps([*upload.names])
                connection.execute(
                    ENQUEUE, (job, "http", upload.folder.name, kind, names, lane, now, due_at, None)
                )
                spare = earlier["folder"] if earlier else ""
            connection.execute("UPDATE jobs SET uploads = uploads + 1 WHERE id = ?", (job,))
            connection.execute("UPDATE studies SET cancellable = 0 WHERE job = ?", (job,))
        self.arrivals[lane].set()
        if spare:
            with suppress(OSError):  # the job is in; the next start clears this away
                self._images.remove(spare)
        return job

    @contextmanager
    def draft(self, content: bytes) -> Iterator[tuple[Path, str]]:
        """Put a DICOM object safely on disk, and yield its path and SHA-256 for filing."""
        self._images.require_room(len(content))
        draft = self._images.new_path()
        try:
            with ThreadPoolExecutor(1) as beside:  # the sender is waiting for both
                hashing = beside.submit(hashlib.sha256, content)
                draft.write_bytes(content)
                flush(draft)
            yield draft, hashing.result().hexdigest()
        finally:
            draft.unlink(missing_ok=True)

    def expect(
        self, connection: sqlite3.Connection, job: str, stack: str | None, *, changed: bool
    ) -> None:
        """Put a DICOM job in line if an object changes it. A CT series waits until it is quiet."""
        lane: Lane = "long" if stack else "quick"
        earlier, now = self._row(job), time.time()
        due_at = now + bool(stack) * self._settings.quiet_s
        if changed:
            if not earlier or earlier["state"] == "done":
                self.require_place()
            connection.execute(ENQUEUE, (job, "dicom", job, None, "[]", lane, now, due_at, stack))
            self.arrivals[lane].set()
        elif stack:
            connection.execute(
                "UPDATE jobs SET due_at = ? WHERE id = ? AND state = 'waiting'", (due_at, job)
            )

    def take(self, lane: Lane, most: int) -> list[Job]:
        """Take the next jobs that are due. One that may have killed the server runs alone."""
        with self._database.lock:
            held = json.dumps([*self._transfers.held()])
            rows = self._database.rows(
                "SELECT * FROM jobs WHERE state = 'waiting' AND lane = ? AND due_at <= ? "
                "AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY due_at LIMIT ?",
                (lane, time.time(), held, most),
            )
            rows = [row for row in rows if row["attempts"]][:1] or rows
            with self._database.transaction(durable=False) as connection:
                connection.executemany(
                    "UPDATE jobs SET state = 'running', attempts = attempts + 1 WHERE id = ?",
                    [(row["id"],) for row in rows],
                )
        return [
            Job(
                id=row["id"],
                channel=row["channel"],
                folder=self._images.root / row["folder"],
                names=json.loads(row["names"]) or self._received_folder(row["id"]),
                kind=row["kind"],
                lane=lane,
                revision=row["revision"],
                attempts=row["attempts"],
                received_at=row["received_at"],
                is_series=bool(row["stack"]),
                missing=tuple(json.loads(row["missing"])),
            )
            for row in rows
        ]

    def put_back(self, jobs: Sequence[Job], lane: Lane, *, blamed: bool = False) -> None:
        """Return unfinished jobs to a line. The attempt counts only if they are blamed."""
        with self._database.transaction(durable=False) as connection:
            connection.executemany(
                f"UPDATE jobs SET state = 'waiting', lane = ?, attempts = ? WHERE {CURRENT}",
                [(lane, job.attempts + blamed, *job.stamp) for job in jobs],
            )
        self.arrivals[lane].set()

    def put_all_back(self) -> None:
        """Clear running jobs of blame when the server stops on purpose."""
        with self._database.transaction() as connection:
            connection.execute(
                "UPDATE jobs SET state = 'waiting', attempts = 0 WHERE state = 'running'"
            )

    def note_contents(self, job: Job, total: int, left_out: Sequence[LeftOut]) -> None:
        """Record what a job holds. From here on only decoder processes touch its files, so if
        the server dies, the job is not to blame."""
        with self._database.transaction(durable=False) as connection:
            connection.execute(
                f"UPDATE jobs SET attempts = 0, total = ?, left_out = ? WHERE {CURRENT}",
                (total, json.dumps([asdict(entry) for entry in left_out]), *job.stamp),
            )

    def finish(self, job: Job) -> None:
        """Close a job whose studies all have results."""
        with self._database.transaction(durable=False) as connection:
            if not job.is_current(connection):
                return
            drop_replaced(connection, job)
            # The names are cleared, so that a deleted study leaves none behind.
            connection.execute(
                "UPDATE jobs SET state = 'done', names = '[]' WHERE id = ?", (job.id,)
            )
        self._wake(job.id)
        uncache(job.folder)

    def when_done(self, job: str) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()  # so that a client that hangs up cannot cancel it
        with self._database.lock:
            row = self._row(job)
            if row and row["state"] != "done":
                self._waiters[job].append(done)
            else:
                done.set_result(None)
        return done

    def cancel(self, job: str) -> None:
        """Undo an upload. Studies that were there before it, or that have a reading, stay, and
        the job goes on while an identical upload still waits for it."""
        with self._database.lock:
            row = self._existing(job)
            staying = self._database.rows(f"SELECT files FROM studies WHERE {STAYING}", (job,))
            if row["uploads"] == 1 and not staying:
                self.delete(job)
                return
            with self._database.transaction() as connection:
                connection.execute(
                    "UPDATE jobs SET uploads = max(uploads - 1, 0) WHERE id=?", (job,)
                )
                if row["uploads"] != 1:
                    return
                connection.execute(
                    f"DELETE FROM studies WHERE job = ?1 AND NOT ({STAYING})", (job,)
                )
                connection.execute(
                    "UPDATE studies SET revision = ? WHERE job = ?", (row["revision"], job)
                )
                connection.execute(
                    "UPDATE jobs SET state = 'done', names = '[]', left_out = '[]', total = ? "
                    "WHERE id = ?",
                    (len(staying), job),
                )
            self._database.forget_deleted()
        self._wake(job)
        if row["folder"]:
            needed = {Path(file) for (files,) in staying for file in json.loads(files)}
            with suppress(OSError):  # what cannot go now goes with the job
                self._images.keep_files(row["folder"], needed)

    def delete(self, job: str) -> None:
        """Remove a job, finished or not, with its images and results."""
        with self._database.lock:
            row = self._existing(job)
            self._transfers.forget(job)
            if row["folder"]:
                self._images.remove(row["folder"])  # first, to make room on a full disk
            with self._database.transaction() as connection:
                connection.execute("DELETE FROM jobs WHERE id = ?", (job,))
            self._database.forget_deleted()
        self._wake(job)

    def expire_one(self) -> bool:
        """Remove the images of one job that is past its time, and say whether there was one.
        They stay while a result has yet to reach the PACS, as its objects are made from them."""
        with self._database.lock:
            rows = self._database.rows(
                "SELECT id, folder FROM jobs WHERE folder IS NOT NULL AND received_at < ? "
                "AND +state = 'done' AND NOT EXISTS (SELECT 1 FROM studies JOIN deliveries "
                "ON study = studies.id WHERE job = jobs.id AND deliveries.state = 'waiting' AND ?) "
                "LIMIT 1",
                (time.time() - self._settings.keep_days * SECONDS_A_DAY, bool(self._settings.pacs)),
            )
            for job, folder in rows:
                self._transfers.forget(job)
                self._images.remove(folder)
                with self._database.transaction(durable=False) as connection:
                    for statement in (
                        "DELETE FROM evidence WHERE study IN (SELECT id FROM studies WHERE job=?)",
                        "DELETE FROM instances WHERE job = ?",
                        "DELETE FROM reports WHERE job = ?",
                        "UPDATE jobs SET folder = NULL WHERE id = ?",
                        "DELETE FROM jobs WHERE id = ? AND total = 0",
                    ):
                        connection.execute(statement, (job,))
        return bool(rows)

    def _row(self, job: str) -> sqlite3.Row | None:
        return next(iter(self._database.rows("SELECT * FROM jobs WHERE id = ?", (job,))), None)

    def _received_folder(self, job: str) -> list[str]:
        names = self._database.rows("SELECT name FROM instances WHERE job = ? LIMIT 1", (job,))
        return [Path(name).parts[0] for (name,) in names]

    def _existing(self, job: str) -> sqlite3.Row:
        if row := self._row(job):
            return row
        raise Refusal(HTTPStatus.NOT_FOUND, "There is no such job.")

    def _wake(self, job: str) -> None:
        with self._database.lock:
            waiters = self._waiters.pop(job, [])
        for waiter in waiters:
            waiter.set_result(None)
