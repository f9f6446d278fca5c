"""Full-size DICOM X-rays, from files to answers: one from a cold start, then many."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom.data import get_testdata_file
from pydicom.uid import generate_uid

from benchmarks.harness import LUNGLENS, Row, measure

PEER = (sys.executable, Path(__file__).with_name("xray_peer.py"))
SCRIPT = "import lunglens, sys; print(len(lunglens.screen(sys.argv[1], heatmaps='none')))"


def radiograph(name: str = "RG1_UNCR.dcm") -> str:
    return str(get_testdata_file(name, download=False))


def write_xrays(folder: Path, count: int) -> Path:
    """Write copies of a 1,841 x 1,955 radiograph, each shifted and with UIDs of its own."""
    folder.mkdir()
    dataset = pydicom.dcmread(radiograph())
    pixels = dataset.pixel_array
    for number in range(count):
        dataset.PixelData = np.roll(pixels, divmod(number, 32), axis=(0, 1)).tobytes()
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
            setattr(dataset, keyword, generate_uid())
        dataset.save_as(folder / f"{number}.dcm")
    return folder


def run(quick: bool) -> Iterator[Row]:
    repeats = 5
    with tempfile.TemporaryDirectory() as scratch:
        out = ("--out", Path(scratch, "out"))
        yield Row(work="`--help`", ours=measure([*LUNGLENS, "--help"], repeats))
        yield Row(work="`models`", ours=measure([*LUNGLENS, "models"], repeats))

        one, screen = radiograph(), (*LUNGLENS, "screen")
        answer = measure([*screen, one, "--json"], repeats)
        timm, xrv = (measure([*PEER, name, one], repeats) for name in ("timm", "xrv"))
        cold = "One DICOM X-ray, cold start, "
        on_timm = {"peer": "timm DenseNet-121", "theirs": timm}
        goal = "4x, half the memory"
        yield Row(work=cold + "CLI, answer", ours=answer, goal=goal, **on_timm)
        yield Row(
            work=cold + "CLI, answer", ours=answer, goal=goal, peer="TorchXRayVision", theirs=xrv
        )
        from_python = measure([sys.executable, "-c", SCRIPT, one], repeats)
        yield Row(work=cold + "Python, answer", ours=from_python, goal=goal, **on_timm)
        report = measure([*screen, one, *out], repeats)
        yield Row(work=cold + "CLI, with heatmap and report", ours=report, **on_timm)

        for count in (4,) if quick else (100, 1000):
            folder = write_xrays(Path(scratch, str(count)), count)
            on_monai = {"peer": "MONAI DenseNet-121", "theirs": measure([*PEER, "monai", folder])}
            many = f"{count:,} DICOM X-rays, CLI, "
            table = measure([*screen, folder, "--no-heatmap", *out])
            yield Row(work=many + "to a table", ours=table, goal="3x", **on_monai)
            if count <= 100:
                report = measure([*screen, folder, *out])
                yield Row(work=many + "with heatmaps and report", ours=report, **on_monai)
