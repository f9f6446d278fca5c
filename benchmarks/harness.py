"""What every benchmark shares: one row of the table, and timing a call or a whole process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

SHARED = Path(os.environ.get("LUNGLENS_DATA", Path(__file__).resolve().parents[2] / "shared/data"))
LUNGLENS = (sys.executable, "-m", "lunglens")
SAMPLE_EVERY_S = 0.02


class Cost(NamedTuple):
    seconds: float
    megabytes: float | None = None  # peak, over the process and its children
    output: Any = None  # what the call returned, or what the command printed


@dataclass(frozen=True, kw_only=True)
class Row:
    work: str
    ours: Cost
    peer: str = ""
    theirs: Cost | None = None
    goal: str = ""
    agreement: float | None = None  # share of decisions that equal the float32 ones
    note: str = ""


def measure(work: Callable[[], Any] | Sequence[str | Path], repeats: int = 1) -> Cost:
    """Return the median cost of a call in this process, or of a command from a cold start."""
    if callable(work):
        costs = [_call(work) for _ in range(repeats)]
    else:
        costs = [_command(work, watch=True)]
        if repeats > 1:  # watching memory takes CPU time from a brief command, so time it apart
            memory = costs[0].megabytes
            costs = [_command(work, watch=False)._replace(megabytes=memory) for _ in range(repeats)]
    middle = statistics.median_low(cost.seconds for cost in costs)
    return next(cost for cost in costs if cost.seconds == middle)


def _call(work: Callable[[], Any]) -> Cost:
    start = time.perf_counter()
    output = work()
    return Cost(time.perf_counter() - start, None, output)


def _command(command: Sequence[str | Path], *, watch: bool) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=errors)
        while watch and process.poll() is None:
            peak = max(peak, _resident(process.pid))
            time.sleep(SAMPLE_EVERY_S)
        process.wait()
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        printed, complaints = output.read(), errors.read()
        if process.returncode not in (0, 1) or "Traceback" in complaints:
            raise subprocess.SubprocessError(f"{command} failed:\n{complaints}")
        return Cost(seconds, peak / 1e6, printed)


def _resident(pid: int) -> int:
    try:
        process = psutil.Process(pid)
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    except psutil.Error:  # one of them has just ended
        return 0
