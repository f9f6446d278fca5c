"""Cancel, at every moment of an upload, undoes that upload and nothing else."""

# ruff: noqa: F811 (the fixtures are imported)
from threading import Event

import pytest
from playwright.sync_api import expect

from tests.browser import browser, page  # noqa: F401
from tests.server.rig import PATIENCE_S, png
from tests.server.web.app import Held, app  # noqa: F401

FILES = {f"{seed}.png": png(seed) for seed in range(2)}


def add(app, files):
    chosen = [{"name": name, "mimeType": "image/png", "buffer": files[name]} for name in files]
    app.set_input_files("#files", chosen)


def cancel(app):
    app.get_by_role("button", name="Cancel").click()


def cancelled(app):
    expect(app.locator("#uploads p")).to_have_text(["The upload was cancelled."])


def limit_upload(app, bytes_a_second):
    devtools = app.context.new_cdp_session(app)
    usual = {"offline": False, "latency": 0, "downloadThroughput": -1}
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", usual | {"uploadThroughput": bytes_a_second})


@pytest.mark.parametrize("sent_before", [False, True])
def test_cancel_during_screening_removes_only_what_is_new(app, server, sent_before):
    first, _ = server.screen(FILES if sent_before else {"a.png": png(5), "b.png": png(6)})
    server.put(f"/api/results/{first['id']}/reading", json={"label": "covid"})
    before = {entry["id"]: entry["reading"] for entry in server.entries()}
    polls = Held(app, "**/api/jobs/*")
    add(app, FILES)
    poll = polls.take()
    cancel(app)
    poll.continue_()
    cancelled(app)
    assert {entry["id"]: entry["reading"] for entry in server.settled()} == before


def test_cancel_breaks_off_a_transfer(app, server):
    limit_upload(app, 10_000)
    add(app, {"big.png": png() + bytes(5_000_000)})
    cancel(app)
    cancelled(app)
    assert not server.settled()


def test_cancel_after_the_last_byte_and_before_the_reply_still_undoes_the_upload(
    app, server, monkeypatch
):
    queue, jobs, clicked = server.service.queue, [], Event()
    add_upload = queue.add_upload

    def add_slowly(*arguments, **options):
        jobs.append(add_upload(*arguments, **options))
        clicked.wait(PATIENCE_S)
        return jobs[0]

    monkeypatch.setattr(queue, "add_upload", add_slowly)
    add(app, FILES)
    expect(app.locator(".study")).to_have_count(2)
    cancel(app)
    app.wait_for_timeout(1200)  # past the time after which a stalled transfer is broken off
    clicked.set()
    cancelled(app)
    assert not server.settled()


def test_a_cancel_that_fails_says_so(app, server):
    app.route("**/cancel", lambda route: route.abort())
    polls = Held(app, "**/api/jobs/*")
    add(app, FILES)
    poll = polls.take()
    cancel(app)
    poll.fulfill(status=502, body="Bad gateway")
    expect(app.get_by_role("alert")).to_contain_text("The upload was not cancelled")
    expect(app.locator("#uploads")).to_contain_text("2 studies added")
