"""Writing the results of 500 and 5,000 X-rays, and opening their report in Chromium."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from benchmarks.harness import Cost, Row, apart, measure, watching
from benchmarks.xray_files import radiograph
from lunglens.read import open_study
from lunglens.reports.run.folder import REPORT, ResultsFolder
from lunglens.result import Result
from lunglens.screening import Screener
from lunglens.study import Rejected, Study


def run(quick: bool) -> Iterable[Row]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for count in (10, 100) if quick else (500, 5000):
            with tempfile.TemporaryDirectory() as scratch:
                for name in ("without", "with"):
                    out = Path(scratch, name)
                    cost = apart(_copies, out, count, name == "with")
                    yield Row(
                        work=f"Writing the results of {count:,} X-rays, {name} heatmaps",
                        ours=cost,
                        note=f"{1000 * cost.seconds / count:.1f} ms a study",
                    )
                with watching(os.getpid()) as megabytes:
                    cost = measure(partial(_open, browser, out / REPORT), repeats=3)
                yield Row(
                    work=f"Opening the report of {count:,} X-rays, to its first image",
                    ours=cost._replace(megabytes=max(megabytes) - megabytes[0]),
                    note=f"{(out / REPORT).stat().st_size / 1e6:.0f} MB page; memory is a tab's",
                )


def _copies(out: Path, count: int, heatmaps: bool) -> Cost:
    """Screen one real radiograph, then time the output alone on copies of its result."""
    with Screener(heatmaps="likely" if heatmaps else "none") as screener:
        [result] = screener.screen([open_study(radiograph())])
        return measure(partial(_write, out, result, count, screener))


def _write(out: Path, template: Result, count: int, screener: Screener) -> None:
    def copies(studies: Iterable[Study | Rejected]) -> Iterator[Result]:
        for study in studies:
            yield template.model_copy(update={"id": study.id, "source": study.source})

    found = (
        Rejected(id=f"{n:012}", source=f"exports/{n}.dcm", status="error", reason="")
        for n in range(count)
    )
    with closing(ResultsFolder(out, "", screener.folder_for)) as folder:
        for _ in folder.record(found, copies):
            pass
        folder.finish()


def _open(browser: Browser, report: Path) -> None:
    with browser.new_page() as page:
        page.goto(report.as_uri())
        page.wait_for_selector(".panes:visible")
