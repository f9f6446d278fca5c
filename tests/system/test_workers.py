import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import psutil
import pytest

from lunglens.errors import DataError, ReadError
from lunglens.system.workers import Workers


@pytest.fixture(scope="module")
def workers():
    with Workers(2) as pool:
        yield pool


def test_a_crash_or_exception_costs_one_item(workers):
    def work(item):
        if item == "crash":
            os._exit(9)
        if item == "ours":
            raise DataError("as worded")
        return 1 / item

    values = [value for _, value in workers.map(work, [1, "crash", 2, 0, "ours", 4])]
    assert [values[index] for index in (0, 2, 5)] == [1, 0.5, 0.25]
    assert "crashed" in str(values[1])
    assert "ZeroDivisionError" in str(values[3])
    assert repr(values[4]) == repr(DataError("as worded"))


def test_a_hang_is_stopped_and_the_pool_goes_on():
    with Workers(1, timeout_s=0.2) as pool:
        ((_, hung),) = pool.map(time.sleep, [600])
        assert isinstance(hung, ReadError)
        assert "no answer" in str(hung)
        pool._timeout_s = 60
        assert list(pool.map(abs, [-1])) == [(-1, 1)]


def test_look_ahead_is_bounded(workers):
    source = count()
    assert [value for _, value in islice(workers.map(abs, source, ahead=4), 3)] == [0, 1, 2]
    assert next(source) == 7


def test_threads_share_the_pool(workers):
    def run(start):
        return [value for _, value in workers.map(str, range(start, start + 50))]

    with ThreadPoolExecutor(4) as threads:
        results = [value for part in threads.map(run, range(0, 200, 50)) for value in part]
    assert results == list(map(str, range(200)))


def test_closing_ends_the_processes_and_the_pool_can_be_used_again():
    pool = Workers(1).start()
    for _ in range(2):
        with pool:
            ((_, pid),) = pool.map(lambda _: os.getpid(), [None])
        assert not psutil.pid_exists(pid)


def test_a_script_needs_no_main_guard_and_its_output_stays_clean(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from lunglens.system.workers import Workers\n"
        "print([value for _, value in Workers(1).map(print, ['noise'])])\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[None]\n", "")
