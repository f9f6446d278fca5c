"""Make docs/report.png: a real report on images that pydicom-data ships.

Any arguments go to `lunglens screen`.
"""

import shutil
import subprocess
import sys
import tempfile
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright
from pydicom.data import get_testdata_file

PICTURE = Path(__file__).resolve().parents[1] / "docs/report.png"
FILES = {"chest.dcm": "RG1_UNCR.dcm", "leg.dcm": "RG3_UNCR.dcm", "mri.dcm": "MR2_UNCR.dcm"}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        exports = Path(scratch, "exports")
        exports.mkdir()
        for name, shipped in FILES.items():
            shutil.copy(get_testdata_file(shipped, download=False), exports / name)
        command = [sys.executable, "-m", "lunglens", "screen", "exports", "--out", "out"]
        subprocess.run([*command, *sys.argv[1:]], cwd=scratch, check=False)  # some are refused
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(Path(scratch, "out/report.html").as_uri())
        page.get_by_role("button", name="chest.dcm").click()
        page.wait_for_selector(".panes:visible")
        picture = Image.open(BytesIO(page.screenshot())).convert("RGB")
    palette = picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2)
    picture.quantize(palette=palette).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
