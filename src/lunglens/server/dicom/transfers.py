"""Which CT series are still arriving, and which are known to lack images.

What must outlast a kill is kept as the names of empty files, since a disk that is too full for
the database still takes those:

    open.JOB.ASSOCIATION   an association has added to the job, and was not released
    refused.SERIES.UID     this image of the series was not stored
    unread.SERIES.UID      nor was this one, whose own series could not be read
"""

import json
import sqlite3
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lunglens.server.settings import SECONDS_A_DAY, Settings
from lunglens.server.store.database import Database
from lunglens.server.store.images import flush

BROKEN_OFF = "The transfer of this series was broken off, so images may be missing."
NOT_STORED = "{} of this series' images could not be received, and must be sent again."


class MarkerFiles:
    """Sets of names by kind and owner, which are mirrored on disk as soon as it allows."""

    def __init__(self, folder: Path, oldest: float) -> None:
        self._folder = folder
        self._names: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._unsaved: dict[str, bool] = {}  # whether each file should exist
        folder.mkdir(exist_ok=True)
        for path in folder.glob("?*.?*.?*"):
            kind, owner, name = path.name.split(".", 2)
            if path.stat().st_mtime < oldest:
                path.unlink()
            else:
                self._names[kind, owner].add(name)

    def names(self, kind: str, owner: str) -> set[str]:
        return set(self._names.get((kind, owner), ()))

    def owners(self, kind: str) -> list[str]:
        return [owner for each, owner in self._names if each == kind]

    def add(self, kind: str, owner: str, name: str) -> None:
        if name not in self._names[kind, owner]:
            self._names[kind, owner].add(name)
            self._unsaved[f"{kind}.{owner}.{name}"] = True

    def remove(self, kind: str, owner: str, names: set[str]) -> None:
        held = self._names.pop((kind, owner), set())
        self._unsaved |= {f"{kind}.{owner}.{name}": False for name in held & names}
        if held - names:
            self._names[kind, owner] = held - names

    def save(self) -> None:
        """Raise an OSError if the disk refuses. None goes until every new one is there."""
        if new := [name for name, exists in self._unsaved.items() if exists]:
            for name in new:
                (self._folder / name).touch()
            flush(self._folder)
        for name in self._unsaved.keys() - new:
            (self._folder / name).unlink(missing_ok=True)
        self._unsaved.clear()


@dataclass
class Run:
    """What one association has sent of one job."""

    earlier_breaks: set[str]
    series: str
    # Its files since one last came twice, and whether each was new to the job.
    files: dict[str, bool] = field(default_factory=dict)
    all_files: set[str] = field(default_factory=set)
    has_added: bool = False
    is_split_off: bool = False  # from a job that holds other images under the same UIDs
    left_at: float | None = None  # when the association went on to another series


@dataclass(eq=False)
class Transfer:
    """One association."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    runs: dict[str, Run] = field(default_factory=dict)  # by job, the likeliest to go on last
    unread: set[str] = field(default_factory=set)  # UIDs of CT images of no known series
    last_uid: str | None = None
    caller: str = ""
    series_before: set[str] = field(default_factory=set)  # what its caller had just been sending

    def nearest_series(self) -> set[str]:
        return {run.series for run in self.runs.values()} or self.series_before


class Transfers:
    """Keeps each job's `missing` true. The database's lock protects this too."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._quiet_s = database, settings.quiet_s
        oldest = time.time() - settings.keep_days * SECONDS_A_DAY
        self._markers = MarkerFiles(settings.store / "transfers", oldest)
        self._live: set[Transfer] = set()
        self._latest: dict[str, tuple[float, Transfer]] = {}  # by caller, with its end
        self._resent: dict[str, set[str]] = defaultdict(set)  # by job, since its last break
        self._stale = set(self._markers.owners("open"))  # jobs whose `missing` may be out of date
        for series in self._markers.owners("refused") + self._markers.owners("unread"):
            self._stale.update(self.jobs_of(series))

    def jobs_of(self, series: str) -> list[str]:
        """Return the jobs that hold images of a series, the latest first."""
        query = "SELECT id FROM jobs WHERE id IN (SELECT job FROM instances WHERE series = ?)"
        return self._database.column(f"{query} ORDER BY received_at DESC", (series,))

    def held(self) -> set[str]:
        """Return the jobs that must not be answered yet, however long they have been quiet."""
        with self._database.lock:
            self._catch_up()
            return self._stale.union(*(transfer.runs for transfer in self._live))

    def begin(self, transfer: Transfer, caller: str) -> None:
        """Let an association follow on from its caller's last; some use one for each image."""
        with self._database.lock:
            since = time.monotonic() - self._quiet_s
            self._latest = {who: last for who, last in self._latest.items() if last[0] > since}
            transfer.caller = caller
            if caller in self._latest:
                _, last = self._latest[caller]
                transfer.series_before, transfer.unread = last.series_before, set(last.unread)

    def note(self, transfer: Transfer, job: str, series: str, file: str, *, new: bool) -> Run:
        """Record a slice, before it is acknowledged. Raises OSError."""
        self._live.add(transfer)
        run = transfer.runs.get(job) or transfer.runs.setdefault(
            job, Run(self._breaks(job), series)
        )
        if file in run.files:
            run.files.clear()
        run.files[file] = new
        run.all_files.add(file)
        if new:
            run.has_added = True
            self._markers.add("open", job, transfer.id)
        for uid in transfer.unread:
            self._markers.add("unread", run.series, uid)
        self._markers.save()
        return run

    def go_on(self, transfer: Transfer, job: str) -> None:
        """End the series that an association has left for others. A router may never release."""
        with self._database.lock:
            now = time.monotonic()
            for other, run in [*transfer.runs.items()]:
                if other == job:
                    run.left_at = None
                elif run.left_at is None:
                    run.left_at = now
                elif now - run.left_at > self._quiet_s:
                    self._end_run(transfer, other, whole=True)
            self._catch_up()

    def refuse(self, transfer: Transfer, series: str | None, uid: str) -> None:
        """Record a CT image that was not stored. One of no known series may be of any beside it."""
        with self._database.lock:
            if not series:
                transfer.unread.add(uid)
            for each in [series] if series else transfer.nearest_series():
                self._markers.add("refused" if series else "unread", each, uid)
                self._stale.update(self.jobs_of(each))
            self._catch_up()

    def end(self, transfer: Transfer, *, released: bool) -> None:
        with self._database.lock:
            self._live.discard(transfer)
            if transfer.runs:
                transfer.series_before, transfer.unread = transfer.nearest_series(), set()
            if transfer.series_before or transfer.unread:
                self._latest[transfer.caller] = (time.monotonic(), transfer)
            for job in [*transfer.runs]:
                self._end_run(transfer, job, whole=released)
            self._catch_up()

    def forget(self, job: str) -> None:
        """Drop the markers of a job whose images are about to go."""
        self._resent.pop(job, None)
        self._markers.remove("open", job, self._markers.names("open", job))
        for series in self._series_of(job):
            for kind in ("refused", "unread"):
                if (names := self._markers.names(kind, series)) and self.jobs_of(series) == [job]:
                    self._markers.remove(kind, series, names)

    def _end_run(self, transfer: Transfer, job: str, *, whole: bool) -> None:
        """A break is made good by a later transfer that goes on from it, or that repeats all."""
        run = transfer.runs.pop(job)
        self._stale.add(job)
        for series in self._markers.owners("unread"):  # their images may have been among these
            self._stale.update(self.jobs_of(series))
        if not whole:
            self._resent.pop(job, None)
            return
        ended = {transfer.id}
        if run.earlier_breaks:
            self._resent[job] |= run.all_files
            count = self._database.value("SELECT count(*) FROM instances WHERE job = ?", (job,))
            if run.has_added or len(self._resent[job]) >= count:
                ended |= run.earlier_breaks
                del self._resent[job]
        self._markers.remove("open", job, ended)

    def _breaks(self, job: str) -> set[str]:
        live = {transfer.id for transfer in self._live if job in transfer.runs}
        return self._markers.names("open", job) - live

    def _series_of(self, job: str) -> list[str]:
        return self._database.column("SELECT DISTINCT series FROM instances WHERE job = ?", (job,))

    def _missing(self, job: str) -> list[str]:
        anywhere, owed = "SELECT 1 FROM instances WHERE uid = ?", set[str]()
        for series in self._series_of(job):
            for uid in self._markers.names("refused", series):
                if not self._database.value(f"{anywhere} AND +job = ?", (uid, job)):
                    owed.add(uid)
            for uid in self._markers.names("unread", series):
                if not self._database.value(anywhere, (uid,)):
                    owed.add(uid)
        if owed:
            return [NOT_STORED.format(len(owed))]
        return [BROKEN_OFF] if self._breaks(job) else []

    def _catch_up(self) -> None:
        """Write what has changed. If the disk is too full, the jobs are held until it is not."""
        with suppress(OSError):
            self._markers.save()
        with suppress(sqlite3.Error):
            for job in [*self._stale]:
                self._database.write(
                    "UPDATE jobs SET missing = ?1, state = 'waiting', revision = revision + 1, "
                    "due_at = ?2 WHERE id = ?3 AND missing != ?1 AND folder IS NOT NULL",
                    (json.dumps(self._missing(job)), time.time() + self._quiet_s, job),
                )
                self._stale.remove(job)
