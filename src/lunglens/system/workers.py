"""Worker processes, so that a decoder that crashes or hangs costs one item and nothing else."""

import gc
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self, TypeVar

import loky
from loky.backend.process import LokyProcess
from loky.backend.reduction import dumps

from lunglens.errors import LungLensError, ReadError
from lunglens.system.lookahead import in_order

Item = TypeVar("Item")
Value = TypeVar("Value")

TIMEOUT_S = 300.0  # for one item; a whole compressed scan on a busy machine takes far less
MOST_WORKERS = 8  # by default; each costs memory, and the disk is the limit by then
AHEAD_PER_WORKER = 16  # enough to have the next batch ready while the consumer scores one
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# Otherwise glibc hands back each image's arrays, and has to fault them in again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(96 << 20)}


def _serve(connection: Connection, preload: Sequence[str]) -> None:
    """Answer requests until the other end goes away."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    warnings.simplefilter("ignore")
    # Codecs print from C, which would break JSON output and could put header values in a log.
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    gc.disable()  # imports make many objects and no garbage
    for module in preload:
        with suppress(Exception):  # the first item that needs it will report why
            import_module(module)
    gc.freeze()
    gc.enable()
    with suppress(EOFError, OSError):
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))


def _answer(request: bytes) -> bytes:
    try:
        function, item = pickle.loads(request)
        return dumps(function(item))
    except LungLensError as error:
        return dumps(error)
    except Exception as error:
        return dumps(ReadError(f"reading failed ({type(error).__name__}: {error})."))


class _Worker:
    """One process. Unlike the standard library's, loky's does not run the user's script again."""

    def __init__(self, preload: Sequence[str]) -> None:
        self.connection, theirs = Pipe()
        self.process = LokyProcess(
            target=_serve, args=(theirs, preload), daemon=True, env=ONE_THREAD | KEEP_MEMORY
        )
        self.process.start()
        theirs.close()

    def call(self, request: bytes, timeout_s: float) -> bytes:
        try:
            self.connection.send_bytes(request)
            if self.connection.poll(timeout_s):
                return self.connection.recv_bytes()
        except (EOFError, OSError):
            raise ReadError("the decoder crashed; the file is probably damaged.") from None
        raise ReadError(f"the decoder gave no answer in {timeout_s:g} s and was stopped.")

    def kill(self) -> None:
        if self.process.exitcode is None:
            with suppress(OSError):
                os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


class Workers:
    """A pool of processes that several threads may share. Each starts when first needed."""

    def __init__(
        self,
        count: int | None = None,
        timeout_s: float = TIMEOUT_S,
        *,
        preload: Sequence[str] = (),
    ) -> None:
        """`preload` names modules that each process imports while it waits for its first item."""
        self.count = count or min(loky.cpu_count(), MOST_WORKERS)
        self.ahead = AHEAD_PER_WORKER * self.count
        self._timeout_s = timeout_s
        self._preload = tuple(preload)
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._threads: ThreadPoolExecutor | None = None  # each waits on one busy worker

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, count: int | None = None) -> Self:
        """Launch the processes, or just `count` of them, without waiting until they are ready."""
        with self._lock:
            while len(self._idle) + len(self._busy) < min(count or self.count, self.count):
                self._idle.insert(0, _Worker(self._preload))
        return self

    def map(
        self, function: Callable[[Item], Value], items: Iterable[Item], *, ahead: int | None = None
    ) -> Iterator[tuple[Item, Value | LungLensError]]:
        """Yield each item with its value or its error, in order, working `ahead` items ahead."""
        started = ((item, self.submit(function, item)) for item in items)
        return in_order(started, ahead or self.ahead)

    def submit(
        self, function: Callable[[Item], Value], item: Item
    ) -> Future[Value | LungLensError]:
        request = dumps((function, item))
        with self._lock:
            self._threads = self._threads or ThreadPoolExecutor(self.count, "lunglens-worker")
            return self._threads.submit(self._run, request)

    def close(self) -> None:
        """Stop every process now. Later work starts new ones."""
        with self._lock:
            threads, self._threads = self._threads, None
            idle, self._idle = self._idle, []
            if threads:
                threads.shutdown(wait=False, cancel_futures=True)
            for worker in (*idle, *self._busy):
                worker.kill()
        if threads:
            threads.shutdown()
        with self._lock:
            idle, self._idle = idle + self._idle, []
        for worker in idle:
            self._retire(worker)

    def _run(self, request: bytes) -> Any:
        with self._lock:
            self._idle = [worker for worker in self._idle if worker.process.exitcode is None]
            worker = self._idle.pop() if self._idle else _Worker(self._preload)
            self._busy.add(worker)
        try:
            answer = worker.call(request, self._timeout_s)
        except ReadError as error:
            self._retire(worker)
            return error
        with self._lock:
            self._busy.remove(worker)
            self._idle.append(worker)
        return pickle.loads(answer)

    def _retire(self, worker: _Worker) -> None:
        with self._lock:
            self._busy.discard(worker)
            worker.kill()
            worker.process.join()
        worker.connection.close()
