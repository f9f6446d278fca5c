"""The threads that take jobs from the queue and screen them."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lunglens.errors import LungLensError
from lunglens.read import find_studies
from lunglens.read.files import failed, short_id
from lunglens.result import Result
from lunglens.screening import Screener
from lunglens.screening.answers import unscored
from lunglens.server.log import log, log_failure
from lunglens.server.metrics import Metrics
from lunglens.server.store.images import as_sent
from lunglens.server.store.jobs import MOST_QUICK_FILES, Job, Lane, Queue
from lunglens.server.store.worklist import Worklist
from lunglens.study import LeftOut, Rejected, Study
from lunglens.system.workers import Workers

JOBS_AT_ONCE: dict[Lane, int] = {"quick": 8, "long": 1}
LOOK_EVERY_S = 0.25  # for a series that has gone quiet
PAUSE_AFTER_FAILURE_S = 2
MOST_ATTEMPTS = 5  # other restarts seldom fall in the short reading of its headers this often
GAVE_UP = (
    f"The server stopped {MOST_ATTEMPTS} times while reading this, so it was set aside. "
    "Send it again to try once more."
)
LONE_SLICE = "Only this slice of its CT series has arrived."


class Task(NamedTuple):
    job: Job
    key: str
    position: int
    study: Study | Rejected


class Runner:
    """Works through one lane. Several may share a lane and its screener."""

    def __init__(
        self,
        lane: Lane,
        screener: Screener,
        queue: Queue,
        worklist: Worklist,
        metrics: Metrics,
        stopping: threading.Event,
        *,
        deliver: bool,
    ) -> None:
        self._lane: Lane = lane
        self._screener, self._queue, self._worklist = screener, queue, worklist
        self._metrics, self._stopping, self._deliver = metrics, stopping, deliver

    def run(self) -> None:
        arrival = self._queue.arrivals[self._lane]
        unfinished: list[Job] = []
        blamed = False
        while not self._stopping.is_set():
            arrival.clear()
            try:
                if unfinished:
                    self._queue.put_back(unfinished, self._lane, blamed=blamed)
                    unfinished = []
                unfinished = self._queue.take(self._lane, JOBS_AT_ONCE[self._lane])
                if unfinished:
                    self._work_on(unfinished)
                    unfinished = []
                else:
                    arrival.wait(LOOK_EVERY_S)
            except Exception as error:
                log_failure("Storing results", error)
                blamed = not isinstance(error, sqlite3.Error)  # a full disk is not the job's fault
                self._stopping.wait(PAUSE_AFTER_FAILURE_S)

    def _work_on(self, jobs: Sequence[Job]) -> None:
        tasks = [task for job in jobs for task in self._tasks(job)]
        left = Counter(task.job.id for task in tasks)
        for task, result in zip(tasks, self._results([task.study for task in tasks]), strict=True):
            if self._stopping.is_set():  # stopping the decoders makes errors of good files
                return
            left[task.job.id] -= 1
            if not self._record(task, result, last=not left[task.job.id]) and len(jobs) == 1:
                return
            if not left[task.job.id]:
                self._queue.finish(task.job)

    def _tasks(self, job: Job) -> list[Task]:
        """Return the job's studies that have no result yet, if it belongs in this lane."""
        found = _contents(job, self._screener.workers)
        studies = [item for item in found if not isinstance(item, LeftOut)]
        has_scan = any(isinstance(item, Study) and item.kind == "ct-scan" for item in studies)
        if self._lane == "quick" and (has_scan or len(studies) > MOST_QUICK_FILES):
            self._queue.put_back([job], "long")
            return []
        left_out = [
            LeftOut(
                source=as_sent(item.source, job.folder), reason=as_sent(item.reason, job.folder)
            )
            for item in found
            if isinstance(item, LeftOut)
        ]
        self._queue.note_contents(job, len(studies), left_out)
        recorded, seen, tasks = self._worklist.recorded_keys(job), Counter[str](), []
        for position, study in enumerate(studies):
            place = short_id(
                as_sent(study.source, job.folder), study.origin and study.origin.series_uid
            )
            seen[place] += 1
            # An upload never changes, but a series grows: then its id does too.
            key = study.id if job.channel == "dicom" else f"{place}-{seen[place]}"
            if key not in recorded:
                tasks.append(Task(job, key, position, _as_received(study, job)))
        if not tasks:
            self._queue.finish(job)
        return tasks

    def _results(self, studies: Sequence[Study | Rejected]) -> Iterator[Result]:
        """Yield a result for each study, whatever the screener raises."""
        done = 0
        try:
            for result in self._screener.screen(studies):
                # A decoder may have been killed from outside, so an error gets a second try.
                yield self._alone(studies[done]) if result.status == "error" else result
                done += 1
        except Exception:
            yield from map(self._alone, studies[done:])

    def _alone(self, study: Study | Rejected) -> Result:
        if self._stopping.is_set():
            return unscored(study, "error", "The server is stopping.")
        try:
            (result,) = self._screener.screen([study])
        except LungLensError as error:
            return unscored(study, "error", str(error))
        except Exception as error:
            log_failure("Screening", error)
            return unscored(study, "error", f"Screening failed ({type(error).__name__}).")
        return result

    def _record(self, task: Task, result: Result, *, last: bool) -> bool:
        job = task.job
        answered = result.status in ("decided", "uncertain")
        deliver = self._deliver and job.channel == "dicom" and answered
        files = task.study.files if isinstance(task.study, Study) else (task.study.source,)
        if not self._worklist.record(
            job, task.key, task.position, files, result, deliver=deliver, last=last
        ):
            return False
        self._metrics.screened(result, time.time() - job.received_at)
        log.info("Job %s: %s %s", job.id, result.kind or "file", result.status)
        return True


def _as_received(study: Study | Rejected, job: Job) -> Study | Rejected:
    """Tell a study of a CT series what only the node knows to be missing."""
    if not job.is_series or isinstance(study, Rejected) or study.kind == "xray":
        return study
    lone = (LONE_SLICE,) if study.kind == "ct-slice" else ()
    return replace(study, missing=(*study.missing, *job.missing, *lone))


def _contents(job: Job, workers: Workers) -> list[Study | Rejected | LeftOut]:
    """Read a job as the command line would read the files and folders that were sent."""
    if job.attempts >= MOST_ATTEMPTS:
        return [failed(str(job.folder), GAVE_UP)]
    try:
        paths = [job.folder / name for name in job.names]
        found = find_studies(paths, kind=job.kind, workers=workers)
        # The reader goes format by format; a client expects the order in which it sent them.
        places = {path: place for place, path in enumerate(paths)}
        return sorted(found, key=lambda item: _place_of(Path(item.source), places))
    except Exception as error:
        log_failure("Reading", error)
        return [failed(str(job.folder), f"Reading failed ({type(error).__name__}).")]


def _place_of(source: Path, places: dict[Path, int]) -> int:
    return next((places[path] for path in (source, *source.parents) if path in places), 0)
