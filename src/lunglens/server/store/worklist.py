"""Stored studies: the list of them, their results and people's readings."""

import json
import sqlite3
import time
from http import HTTPStatus
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from lunglens.labels import Triage
from lunglens.read.sources import files_behind
from lunglens.reports.triage import TRIAGE_WORDS
from lunglens.result import Evidence, Result
from lunglens.server.refusals import Refusal
from lunglens.server.store import evidence
from lunglens.server.store.database import Database
from lunglens.server.store.entries import Entry, Page
from lunglens.server.store.images import Images
from lunglens.server.store.jobs import NO_SUCH_JOB
from lunglens.server.store.results import share_images
from lunglens.study import Kind, LeftOut

IMAGES_GONE = "This study's images were removed at the end of their retention time (--keep-days)."
SCREENED_AGAIN = "The study was screened again meanwhile. Read it again."
NO_SUCH_STUDY = "There is no such study. It was deleted, or replaced as more of its images arrived."

ENTRIES = """
SELECT entry, job, screened_at, reading, part_reading, deliveries.state AS delivery, problem
FROM studies LEFT JOIN deliveries ON study = id
"""
LOCATION = """
SELECT job, state, folder, files, screened_at FROM studies JOIN jobs ON job = jobs.id
WHERE studies.id = ?
"""
PROGRESS = """
SELECT id, state, total, left_out, (SELECT count(*) FROM studies WHERE job = jobs.id
AND revision = jobs.revision) AS screened FROM jobs WHERE id = ?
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
    replaces: list[tuple[str, str, str]]  # the UIDs of earlier reports in the PACS

    def files(self) -> list[Path]:
        """Return each of its files once, as a path within the folder."""
        files = files_behind(self.sources, self.result.series_uid, self.result.id)
        return [Path(file).relative_to(self.folder) for file in files]


class Worklist:
    def __init__(self, database: Database, images: Images) -> None:
        self._database, self._images = database, images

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
        return _entry(self._database.existing(f"{ENTRIES} WHERE id = ?", study, NO_SUCH_STUDY))

    def result(self, study: str) -> Result:
        """Return a result, with its images and maps while they are kept."""
        query = "SELECT result, content FROM studies LEFT JOIN evidence ON study = id WHERE id = ?"
        row = self._database.existing(query, study, NO_SUCH_STUDY)
        result = Result.model_validate_json(row["result"])
        if row["content"]:
            result.evidence = evidence.unpack(row["content"])
        return result

    def location(self, study: str) -> sqlite3.Row:
        return self._database.existing(LOCATION, study, NO_SUCH_STUDY)

    def kept(self, study: str) -> Kept:
        with self._database.lock:
            row = self.location(study)
            if not row["folder"]:
                raise Refusal(HTTPStatus.GONE, IMAGES_GONE)
            folder, replaced = self._images.root / row["folder"], self._replaced_reports(study)
            sources = [str(folder / file) for file in json.loads(row["files"])]
            return Kept(self.result(study), folder, sources, row["screened_at"], replaced)

    def _replaced_reports(self, study: str) -> list[tuple[str, str, str]]:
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
        statement = "UPDATE evidence SET content = ? WHERE study = ?"
        self._database.write(statement, (evidence.pack(fuller), study))

    def results_of(self, job: str) -> list[Result]:
        self.progress(job)
        query = "SELECT result FROM studies WHERE job = ? ORDER BY position"
        return [*map(Result.model_validate_json, self._database.column(query, (job,)))]

    def progress(self, job: str) -> JobProgress:
        row = self._database.existing(PROGRESS, job, NO_SUCH_JOB)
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


def _entry(row: sqlite3.Row) -> Entry:
    return Entry(**json.loads(row["entry"]), **row)
