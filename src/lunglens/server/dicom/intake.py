"""Filing received DICOM objects into jobs. UIDs alone do not say whose an image is, so a job
holds one person, and nothing in it is replaced by other pixels."""

import shutil
import sqlite3
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Literal, TypeAlias

from lunglens.errors import LungLensError, ReadError
from lunglens.pacs.instances import Instance, content_of
from lunglens.read.dicom.identity import Person
from lunglens.read.files import ID_LENGTH
from lunglens.read.sources import header_of
from lunglens.server.dicom.transfers import Run, Transfer, Transfers
from lunglens.server.store.database import Database
from lunglens.server.store.images import Images, flush, safe_path
from lunglens.server.store.jobs import Queue
from lunglens.system.workers import Workers

# How a new object stands to a stored one with its UID: `mends` if only the stored one is damaged.
Likeness: TypeAlias = Literal["same", "mends", "other"]
JOBS_REMEMBERED = 256  # the others' headers are read again when more of them arrives

# The job's image that has this UID. Some anonymisers give one UID to every slice of a series.
NAMESAKE = """
SELECT name, sha256 FROM instances WHERE uid = :uid AND +job = :job AND (position IN (:position, '')
OR NOT :is_slice OR EXISTS (SELECT 1 FROM instances WHERE job = :job AND uid != :uid))
"""
# Others give each slice a series UID of its own.
OF_LONE_SLICES = """
SELECT id FROM jobs WHERE stack = ? AND folder IS NOT NULL AND
(SELECT count(DISTINCT series) = count(*) FROM instances WHERE job = jobs.id)
ORDER BY received_at DESC
"""


@dataclass
class Patient:
    """What the headers of a job's images say of whose they are."""

    persons: set[Person] = field(default_factory=set)
    frames_of_reference: Counter[str] = field(default_factory=Counter)

    def add(self, instance: Instance) -> None:
        self.persons.add(instance.person)
        self.frames_of_reference[instance.frame_of_reference] += 1

    def admits(self, instance: Instance) -> bool:
        """A frame of reference counts once slices share it; anonymisers may give each its own."""
        frames, own = self.frames_of_reference, instance.frame_of_reference
        is_settled = len(frames) == 1 and frames.total() > 1 and "" not in frames
        if is_settled and own and own not in frames:
            return False
        return all(map(instance.person.can_be, self.persons))


class Intake:
    def __init__(
        self,
        database: Database,
        images: Images,
        queue: Queue,
        transfers: Transfers,
        workers: Workers,
    ) -> None:
        self._database, self._root, self._queue = database, images.root, queue
        self._transfers, self._workers = transfers, workers
        self._patient = lru_cache(JOBS_REMEMBERED)(self._read_patient)

    def add(self, transfer: Transfer, instance: Instance, content: bytes) -> None:
        """Put an object safely on disk and in line. Raises a Refusal, or a ReadError for a damaged
        copy of a slice that is there."""
        with self._queue.draft(content) as (draft, sha256):
            likeness: dict[str, Likeness] = {sha256: "same"}
            while True:
                with self._database.transaction() as connection:
                    namesakes = self._namesakes(instance, transfer)
                    held = {job: row for job, row in namesakes.items() if row}
                    unknown = [job for job, row in held.items() if row["sha256"] not in likeness]
                    if not unknown:
                        likes = {job: likeness[row["sha256"]] for job, row in held.items()}
                        job = self._file(
                            transfer, instance, draft, sha256, namesakes, likes, connection
                        )
                        break
                for job in unknown:  # decoding takes too long to keep the database locked
                    stored = self._root / job / held[job]["name"]
                    likeness[held[job]["sha256"]] = self._compare(instance, draft, stored)
        transfer.last_uid = instance.uid
        self._transfers.go_on(transfer, job)

    def _namesakes(self, instance: Instance, transfer: Transfer) -> dict[str, sqlite3.Row | None]:
        """Return the jobs that it may be of, the likeliest first, with their image of its UID."""
        jobs = self._transfers.jobs_of(instance.series)
        jobs = [job for job in jobs if self._patient(job).admits(instance)]
        if instance.stack and not jobs:
            lone = self._database.rows(OF_LONE_SLICES, (instance.stack,))
            jobs = [job for (job,) in lone if self._patient(job).admits(instance)]
        frame = instance.frame_of_reference
        jobs = [job for job in jobs if frame in self._patient(job).frames_of_reference] or jobs
        wanted = {
            "uid": instance.uid,
            "position": instance.position,
            "is_slice": bool(instance.stack),
        }
        return {
            job: next(iter(self._database.rows(NAMESAKE, wanted | {"job": job})), None)
            for job in [job for job in reversed(transfer.runs) if job in jobs] + jobs
        }

    def _read_patient(self, job: str) -> Patient:
        patient = Patient()
        for (name,) in self._database.rows("SELECT name FROM instances WHERE job = ?", (job,)):
            with suppress(ReadError):
                patient.add(Instance.of(header_of(str(self._root / job / name))))
        return patient

    def _compare(self, instance: Instance, draft: Path, stored: Path) -> Likeness:
        (_, new), (_, old) = self._workers.map(content_of, (draft, stored))
        if isinstance(new, LungLensError) or isinstance(old, LungLensError):
            return "other"
        if instance.stack and new.header == old.header and new.damaged != old.damaged:
            if new.damaged:
                raise ReadError("Its pixel data is damaged.")
            return "mends"
        return "same" if new == old else "other"

    def _file(
        self,
        transfer: Transfer,
        instance: Instance,
        draft: Path,
        sha256: str,
        namesakes: dict[str, sqlite3.Row | None],
        likes: dict[str, Likeness],
        connection: sqlite3.Connection,
    ) -> str:
        """File an object, and return its job."""
        begun = [job for job in namesakes if job in transfer.runs]
        free = [job for job in begun or namesakes if job not in likes]
        # Where pixels alone tell two series apart, an association stays with the one it is at.
        going_on = [job for job in begun[:1] if job in free and transfer.runs[job].is_split_off]
        alike = [job for job, like in likes.items() if like != "other"]
        job = (going_on or alike or free or [uuid.uuid4().hex[:ID_LENGTH]])[0]
        namesake, patient = namesakes.get(job), self._patient(job)
        is_new = likes.get(job) != "same"
        self._queue.expect(connection, job, instance.stack, changed=is_new)
        name = namesake["name"] if namesake else self._new_name(job, instance, sha256)
        if instance.stack:
            run = self._transfers.note(transfer, job, instance.series, name, new=is_new)
            if job not in namesakes and likes:
                run.is_split_off = True
                if begun and (rival := namesakes[begun[0]]):
                    self._take_over(transfer, begun[0], job, rival["name"], connection)
            # An image that is merely sent a second time says nothing of the ones to follow.
            is_alone = run.is_split_off and len(run.files) == 1
            is_aside = is_alone or instance.uid == transfer.last_uid
            others = {other: each for other, each in transfer.runs.items() if other != job}
            transfer.runs = {job: run} | others if is_aside and others else others | {job: run}
        if is_new:
            self._place(draft, job, name)
            connection.execute(
                "INSERT OR REPLACE INTO instances VALUES (?, ?, ?, ?, ?, ?)",
                (job, name, sha256, instance.series, instance.uid, instance.position),
            )
            patient.add(instance)
        return job

    def _new_name(self, job: str, instance: Instance, sha256: str) -> str:
        sibling = self._database.value("SELECT name FROM instances WHERE job = ? LIMIT 1", (job,))
        name = PurePosixPath(sibling or safe_path(f"{instance.title}/x"))
        name = name.with_name(f"{instance.uid}.dcm")
        query = "SELECT 1 FROM instances WHERE job = ? AND name = ?"
        if self._database.value(query, (job, str(name))):
            name = name.with_stem(f"{instance.uid}-{sha256[:ID_LENGTH]}")
        return str(name)

    def _take_over(
        self, transfer: Transfer, old: str, new: str, rival: str, connection: sqlite3.Connection
    ) -> None:
        """Give a new job the slices that its association sent before it proved to be another."""
        was, run = transfer.runs[old], transfer.runs[new]
        if rival in was.files:  # the association sent the old series too
            return
        (own,) = run.files
        for name, was_new in was.files.items():
            target = str(PurePosixPath(own).with_name(PurePosixPath(name).name))
            copy = self._root / uuid.uuid4().hex
            shutil.copyfile(self._root / old / name, copy)
            flush(copy)
            self._place(copy, new, target)
            connection.execute(
                "INSERT INTO instances SELECT ?, ?, sha256, series, uid, position FROM instances "
                "WHERE job = ? AND name = ?",
                (new, target, old, name),
            )
            run.files[target] = was_new
        for name in filter(was.files.get, was.files):
            connection.execute("DELETE FROM instances WHERE job = ? AND name = ?", (old, name))
            (self._root / old / name).unlink()
        transfer.runs[old] = Run(set(), was.series)

    def _place(self, draft: Path, job: str, name: str) -> None:
        target = self._root / job / name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)
        for folder in (target.parent, self._root / job, self._root):
            flush(folder)
