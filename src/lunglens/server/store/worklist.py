"""Stored studies: their results, what people made of them, and their removal."""

import json
import sqlite3
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from lunglens.labels import Triage
from lunglens.read.files import short_id
from lunglens.read.sources import files_behind
from lunglens.reports.triage import TRIAGE_WORDS
from lunglens.reports.viewer import telling_view
from lunglens.result import Evidence, Result
from lunglens.server.refusals import Refusal
from lunglens.server.store import evidence
from lunglens.server.store.database import Database
from lunglens.server.store.entries import Entry, Page, result_columns
from lunglens.server.store.images import Images, as_sent
from lunglens.server.store.jobs import Job, Queue, drop_replaced, share_images
from lunglens.study import Kind, LeftOut

IMAGES_GONE = "This study's images were removed at the end of their retention time (--keep-days)."

SCREENED_AGAIN = "The study was screened again meanwhile. Read it again."
NO_SUCH_STUDY = "There is no such study. It was deleted, or replaced as more of its images arrived."

# The row of these very images: from the job's earlier revision, or received before and expired.
SAME_IMAGES = """
SELECT id, job, result, screened_at FROM studies WHERE job = :job AND key = :key AND files = :files
UNION ALL SELECT studies.id, job, result, screened_at FROM studies JOIN jobs ON job = jobs.id
WHERE studies.id = :id AND files = :files AND channel = 'dicom' AND :channel = 'dicom'
AND (job = :job OR folder IS NULL)
"""
ENTRIES = """
SELECT entry, job, screened_at, reading, part_reading, deliveries.state AS delivery, problem
FROM studies LEFT JOIN deliveries ON study = id
"""
MATCHING = """
WHERE instr(words, :search) AND (:kind IS NULL OR kind = :kind)
AND (:read IS NULL OR (reading IS NOT NULL) = :read)
"""


class JobProgress(BaseModel):
    id: str
    state: Literal["waiting", "running", "done"]
    total: int | None = Field(description="Studies in the job; null until they are counted.")
    screened: int
    left_out: list[LeftOut]


class Kept(NamedTuple):
    """A study whose images are still in the store."""

    result: Result
    folder: Path
    sources: list[str]  # as in Study.files
    screened_at: float
    replaces: list[tuple[str, str, str]]  # see Worklist.replaced_reports

    def files(self) -> list[Path]:
        """Return each of its files once, as a path within the folder."""
        files = files_behind(self.sources, self.result.series_uid, self.result.id)
        return [Path(file).relative_to(self.folder) for file in files]


class Worklist:
    def __init__(self, database: Database, images: Images, queue: Queue) -> None:
        self._database, self._images, self._queue = database, images, queue

    def recorded_keys(self, job: Job) -> set[str]:
        """Return the keys of the studies that an interrupted run of this job has finished."""
        query = "SELECT key FROM studies WHERE job = ? AND revision = ?"
        return {row["key"] for row in self._database.rows(query, (job.id, job.revision))}

    def record(
        self,
        job: Job,
        key: str,
        position: int,
        files: Sequence[str],
        result: Result,
        *,
        deliver: bool,
        last: bool,
    ) -> bool:
        """Store a result with its order to send, unless its job is no longer current."""
        result = _without_store_paths(result, job.folder)
        names = json.dumps([str(Path(file).relative_to(job.folder)) for file in files])
        packed, now = evidence.pack(result.evidence), time.time()
        with self._database.transaction(durable=False) as connection:
            if not job.is_current(connection):
                return False
            place = {"job": job.id, "key": key, "revision": job.revision, "position": position}
            same = {**place, "id": result.id, "files": names, "channel": job.channel}
            earlier = connection.execute(SAME_IMAGES, same).fetchone()
            if earlier:
                result.id = earlier["id"]
            elif self._database.value("SELECT 1 FROM studies WHERE id = ?", (result.id,)):
                result.id = short_id(job.id, key, result.id)  # another job has these images too
            if telling_view(result):
                result.heatmap = f"/api/results/{result.id}/heatmap.png"
            row = place | result_columns(result) | {"files": names}
            is_news = not (
                earlier and (earlier["job"], earlier["result"]) == (job.id, row["result"])
            )
            row["screened_at"] = now if is_news else earlier["screened_at"]
            connection.execute(  # other images under this key are dropped with their revision
                "UPDATE studies SET key = id || revision WHERE job = :job AND key = :key", place
            )
            connection.execute(
                f"INSERT INTO studies (cancellable, {', '.join(row)}) "
                f"VALUES (?{', ?' * len(row)}) ON CONFLICT (id) DO UPDATE SET "
                + ", ".join(f"{column} = excluded.{column}" for column in row),
                (job.channel == "http", *row.values()),
            )
            connection.execute("REPLACE INTO evidence VALUES (?, ?)", (result.id, packed))
            if is_news:
                connection.execute("DELETE FROM deliveries WHERE study = ?", (result.id,))
            if is_news and deliver:
                connection.execute(
                    "INSERT INTO deliveries (study, state, due_at) VALUES (?, 'waiting', ?)",
                    (result.id, now),
                )
            if earlier and earlier["job"] != job.id:
                connection.execute(
                    "DELETE FROM jobs WHERE id = ?1 "
                    "AND NOT EXISTS (SELECT 1 FROM studies WHERE job = ?1)",
                    (earlier["job"],),
                )
            if last:
                drop_replaced(connection, job)
        return True

    def page(
        self,
        *,
        search: str,
        triage: Triage | None,
        kind: Kind | None,
        read: bool | None,
        limit: int,
        offset: int,
    ) -> Page:
        """Return the matching studies, by priority."""
        wanted = {"search": search.strip().casefold(), "kind": kind, "read": read}
        counts = self._database.rows(
            f"SELECT triage, count(*) FROM studies {MATCHING} GROUP BY triage", wanted
        )
        rows = self._database.rows(
            f"{ENTRIES} {MATCHING} AND (:triage IS NULL OR triage = :triage) "
            "ORDER BY priority DESC, screened_at DESC LIMIT :limit OFFSET :offset",
            wanted | {"triage": triage, "limit": limit, "offset": offset},
        )
        return Page(
            triage_counts=dict.fromkeys(TRIAGE_WORDS, 0) | {row[0]: row[1] for row in counts},
            entries=[_entry(row) for row in rows],
        )

    def entry(self, study: str) -> Entry:
        return _entry(self._one(f"{ENTRIES} WHERE id = ?", study))

    def result(self, study: str) -> Result:
        """Return a result, with its images and maps while they are kept."""
        row = self._one(
            "SELECT result, content FROM studies LEFT JOIN evidence ON study = id WHERE id = ?",
            study,
        )
        result = Result.model_validate_json(row["result"])
        if row["content"]:
            result.evidence = evidence.unpack(row["content"])
        return result

    def kept(self, study: str) -> Kept:
        with self._database.lock:
            row = self._location(study)
            if not row["folder"]:
                raise Refusal(HTTPStatus.GONE, IMAGES_GONE)
            folder = self._images.root / row["folder"]
            sources = [str(folder / file) for file in json.loads(row["files"])]
            return Kept(
                self.result(study),
                folder,
                sources,
                row["screened_at"],
                self.replaced_reports(study),
            )

    def replaced_reports(self, study: str) -> list[tuple[str, str, str]]:
        """Return the UIDs of the reports in the PACS that this study's takes the place of."""
        rows = self._database.rows(
            "SELECT uids, confirmed, reports.files, studies.files FROM reports JOIN studies "
            "USING (job) WHERE id = ? AND reports.screened_at < studies.screened_at "
            "ORDER BY reports.screened_at DESC",
            (study,),
        )
        replaced, outdated = [], list[str]()
        for uids, confirmed, files, own in rows:
            files = json.loads(files)
            if share_images(files, json.loads(own)) and not share_images(files, outdated):
                replaced.append(tuple(json.loads(uids)))
                outdated += files * confirmed
        return replaced

    def keep_evidence(self, study: str, fuller: Evidence) -> None:
        packed = evidence.pack(fuller)
        with self._database.transaction(durable=False) as connection:
            connection.execute("UPDATE evidence SET content = ? WHERE study = ?", (packed, study))

    def results_of(self, job: str) -> list[Result]:
        self.progress(job)
        query = "SELECT result FROM studies WHERE job = ? ORDER BY position"
        return [Result.model_validate_json(row[0]) for row in self._database.rows(query, (job,))]

    def progress(self, job: str) -> JobProgress:
        row = self._one(
            "SELECT id, state, total, left_out, (SELECT count(*) FROM studies WHERE job = jobs.id "
            "AND revision = jobs.revision) AS screened FROM jobs WHERE id = ?",
            job,
            "There is no such job.",
        )
        return JobProgress(**dict(row) | {"left_out": json.loads(row["left_out"])})

    def set_reading(self, study: str, label: str | None, screened_at: float | None = None) -> Entry:
        """Record a reading, unless it was made on a result that has since been replaced."""
        with self._database.transaction() as connection:
            if screened_at not in (None, self.entry(study).screened_at):
                raise Refusal(HTTPStatus.CONFLICT, SCREENED_AGAIN)
            connection.execute(
                "UPDATE studies SET reading = ?, read_at = ? WHERE id = ?",
                (label, time.time(), study),
            )
            return self.entry(study)

    def readings(self) -> list[sqlite3.Row]:
        return self._database.rows(
            "SELECT id, reading, read_at, part_reading FROM studies WHERE part_reading IS NOT NULL "
            "OR (reading IS NOT NULL AND kind IS NOT NULL) ORDER BY rowid"
        )

    def delete(self, study: str) -> None:
        """Remove a study's images, result and reading; with a job's last study goes the job."""
        with self._database.lock:
            row = self._location(study)
            if row["state"] != "done":
                raise Refusal(
                    HTTPStatus.CONFLICT,
                    "This study's job is still being screened. Wait, or delete the whole job.",
                )
            query = "SELECT files FROM studies WHERE job = ? AND id != ?"
            others = self._database.rows(query, (row["job"], study))
            if not others:
                self._queue.delete(row["job"])
                return
        shared = {Path(file) for other in others for file in json.loads(other["files"])}
        shared |= {holder for file in shared for holder in file.parents}
        own = []
        if row["folder"]:
            own = [file for file in self.kept(study).files() if file not in shared]
            self._images.remove_files(row["folder"], own)
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM studies WHERE id = ?", (study,))
            connection.executemany(
                "DELETE FROM instances WHERE job = ? AND name = ?",
                [(row["job"], file.as_posix()) for file in own],
            )
        self._database.forget_deleted()

    def _location(self, study: str) -> sqlite3.Row:
        return self._one(
            "SELECT job, state, folder, files, screened_at FROM studies JOIN jobs ON job = jobs.id "
            "WHERE studies.id = ?",
            study,
        )

    def _one(self, query: str, key: str, absent: str = NO_SUCH_STUDY) -> sqlite3.Row:
        rows = self._database.rows(query, (key,))
        if not rows:
            raise Refusal(HTTPStatus.NOT_FOUND, absent)
        return rows[0]


def _entry(row: sqlite3.Row) -> Entry:
    return Entry(**json.loads(row["entry"]), **row)


def _without_store_paths(result: Result, folder: Path) -> Result:
    slices = result.slices and [
        piece.model_copy(update={"file": as_sent(piece.file, folder)}) for piece in result.slices
    ]
    return result.model_copy(
        update={
            "source": as_sent(result.source, folder),
            "reason": as_sent(result.reason, folder),
            "notes": [as_sent(note, folder) for note in result.notes],
            "slices": slices,
        }
    )
