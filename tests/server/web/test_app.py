# ruff: noqa: F811 (the fixtures are imported)
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from zipfile import ZipFile

from playwright.sync_api import expect

from lunglens.server.settings import Pacs
from tests import phantoms
from tests.browser import browser, page  # noqa: F401 (fixtures)
from tests.server.rig import LOOPBACK, free_port, png, running
from tests.server.web.app import app, drop  # noqa: F401


def test_dropped_files_folders_and_zips_reach_the_worklist_in_order(app, server, tmp_path):
    for seed, name in enumerate(["a.png", "ward/b.png", "ward/bed/c.png", "packed/d.png"]):
        phantoms.write_picture(tmp_path / name, phantoms.xray(seed=seed))
    (tmp_path / "ward/notes.txt").write_text("no image")
    expect(app.locator("#viewer")).to_contain_text("Drop chest X-rays")
    archive = phantoms.write_zip(tmp_path / "packed", tmp_path / "packed")
    drop(app, tmp_path / "a.png", tmp_path / "ward", archive)

    expect(app.locator("#uploads")).to_contain_text("4 studies added")
    expect(app.locator("#uploads")).to_contain_text("1 file left out")
    sources = [entry["source"] for entry in server.entries()]
    assert sorted(sources) == ["a.png", "packed.zip/d.png", "ward/b.png", "ward/bed/c.png"]
    expect(app.locator(".study b")).to_have_text([source[-5:] for source in sources])

    app.keyboard.press("/")
    app.keyboard.type("WARD")
    expect(app.locator(".study")).to_have_count(2)
    app.click("[data-triage=not-screened]")
    expect(app.locator("#viewer")).to_contain_text("No study matches")


def test_a_reader_works_by_keyboard_then_exports_downloads_and_deletes(app, server):
    server.screen({f"{n}.png": png(n) for n in range(3)})
    first, second, third = (entry["source"] for entry in server.entries())
    for source, key in ((first, "3"), (second, "1")):
        expect(app.locator(".side")).to_contain_text(source)
        app.keyboard.press(key)
        expect(app.locator("#labels [aria-pressed=true]")).to_have_count(1)
        app.keyboard.press("j")
    assert [entry["reading"] for entry in server.entries()] == ["covid", "normal", None]
    expect(app.locator(".side")).to_contain_text(third)

    with app.expect_download() as export:
        app.click("text=Export readings")
    assert ZipFile(export.value.path()).read("xray.csv").count(b"images/") == 2
    with app.expect_download() as download:
        app.click("#download")
    assert f"images/{third}" in ZipFile(download.value.path()).namelist()

    app.once("dialog", lambda dialog: dialog.accept())
    app.click("#delete")
    expect(app.locator(".study b")).to_have_text([first, second])
    expect(app.locator(".side")).to_contain_text(second)


def test_the_models_are_asked_for_once(app, server):
    asked = []
    app.on("request", lambda request: request.url.endswith("/models") and asked.append(request))
    server.screen({f"{n}.png": png(n) for n in range(2)})
    for entry in server.entries():
        app.locator(".study", has_text=entry["source"]).click()
        expect(app.locator(".answer .name")).to_contain_text(entry["source"])
    assert len(asked) == 1


def test_a_name_is_shown_as_text_and_fits_a_phone(app):
    name = '<img src=x onerror="alert(1)">' + "long" * 30 + ".png"
    app.set_viewport_size({"width": 390, "height": 800})
    app.set_input_files("#files", {"name": name, "mimeType": "image/png", "buffer": png()})
    expect(app.locator(".study b")).to_have_text(name)
    expect(app.locator("#actions")).to_be_visible()
    assert app.locator("img[src=x]").count() == 0
    assert app.evaluate("document.documentElement.scrollWidth") == 390


def test_the_app_works_behind_a_token_and_shows_refusals_and_a_silent_pacs(browser, settings):
    token = "a-token-for-these-tests"
    options = settings(
        token=token, max_files=1, dicom_port=0, pacs=Pacs("P", LOOPBACK, free_port())
    )
    login = {"username": "anyone", "password": token}
    with running(options) as server, browser.new_context(http_credentials=login) as context:
        app = context.new_page()
        app.goto(str(server.base_url))
        files = [{"name": name, "mimeType": "image/png", "buffer": b"x"} for name in "ab"]
        app.set_input_files("#files", files)
        expect(app.locator("#uploads")).to_contain_text("past the limit of 1 files")
        server.store(phantoms.xray_dataset())
        expect(app.locator("#problems")).to_contain_text("The PACS does not answer. Next try in")
        expect(app.locator(".study")).to_contain_text("Waits for the PACS")


def test_another_site_in_the_browser_can_neither_post_nor_see_an_image(page, server, tmp_path):
    (result,) = server.screen({"a.png": png()})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer((LOOPBACK, 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://{LOOPBACK}:{site.server_port}")
        site.shutdown()
    outcome = page.evaluate(
        """async ([server, heatmap]) => {
            const body = new FormData();
            body.append("files", new Blob(["x"]), "planted.png");
            const post = { method: "POST", mode: "no-cors", body };
            await fetch(`${server}/api/screen`, post).catch(() => {});
            const image = Object.assign(new Image(), { src: server + heatmap });
            const tries = [image.decode(), fetch(`${server}/api/results`)];
            return (await Promise.allSettled(tries)).map((each) => each.status);
        }""",
        [str(server.base_url), result["heatmap"]],
    )
    assert outcome == ["rejected", "rejected"]
    assert len(server.settled()) == 1
    assert 'cause="forbidden",channel="http"} 3.0' in server.get("/metrics").text
