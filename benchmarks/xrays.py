"""Full-size DICOM X-rays, from files to answers: one from a cold start, then many."""

import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from pydicom.data import get_testdata_file
from pydicom.uid import JPEG2000Lossless, generate_uid

from benchmarks.ceiling import floor_s
from benchmarks.harness import LUNGLENS, SHARED, Row, measure
from benchmarks.interfaces import SCRIPT, Decision, agreement, by_cli, decisions, through_each
from lunglens.datasets import load_dataset
from lunglens.decide.verdict import verdict
from lunglens.models.folder import open_model
from lunglens.preprocess import prepare, to_grey
from lunglens.read import open_study
from lunglens.runtime.engine import Engine
from lunglens.screening.refusal import judge_for

PEER = (sys.executable, Path(__file__).with_name("xray_peer.py"))
COLD_STARTS = 5
LEVELS_A_GREY = 100  # so that 8 bits fill the window of the radiograph whose header is used


def radiograph() -> Path:
    return Path(get_testdata_file("RG1_UNCR.dcm", download=False))


def write_xrays(folder: Path, count: int, *, compressed: bool = False) -> Path:
    """Write held-out images as a 1,841 x 1,955 radiograph is stored, with noise for detail."""
    examples = load_dataset(SHARED / "xray/all.csv").examples
    pictures = [example.path for example in examples if example.split in ("test", "val")]
    size = pydicom.dcmread(radiograph()).pixel_array.shape
    noise = np.random.default_rng(0).integers(0, LEVELS_A_GREY, size, np.uint16)

    folder.mkdir()
    for number in range(count):
        dataset = pydicom.dcmread(radiograph())
        with Image.open(pictures[number * len(pictures) // count]) as picture:
            grey = np.asarray(picture.convert("L").resize(size[::-1], Image.Resampling.BILINEAR))
        pixels = (255 - grey).astype(np.uint16) * LEVELS_A_GREY + noise  # it is MONOCHROME1
        dataset.PixelData = pixels.tobytes()
        if compressed:
            dataset.compress(JPEG2000Lossless, pixels)
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
            setattr(dataset, keyword, generate_uid())
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        dataset.save_as(folder / f"{number}.dcm")
    return folder


def exact_decisions(files: list[Path]) -> dict[str, Decision]:
    """Return the starter's decisions in float32, from every pixel of each file."""
    engine = Engine(open_model("xray"))
    return dict(_exact(engine, file) for file in files)


def _exact(engine: Engine, file: Path) -> tuple[str, Decision]:
    study, spec = open_study(file), engine.folder.spec
    pixels = prepare(to_grey(study.image(), study.units, spec.preprocessing), spec.preprocessing)
    admission = judge_for(engine.folder)(pixels.pixels)
    if admission.refusal:
        return study.origin.series_uid, (None, ())
    logits, _ = engine.run("scores", pixels=admission.pose.applied(pixels.pixels)[None].copy())
    answer = verdict(logits[0], spec.labels, spec.calibration)
    return study.origin.series_uid, (answer.most_likely, tuple(answer.possible))


def run(quick: bool) -> Iterator[Row]:
    model = open_model("xray")
    each_s, map_s = floor_s(model), floor_s(model, model.spec.map_methods[0])
    yield from _cold_starts(each_s, map_s)
    for count, compressed in (
        ((4, False), (2, True)) if quick else ((100, False), (1000, False), (40, True))
    ):
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_xrays(Path(scratch, "xrays"), count, compressed=compressed)
            exact = exact_decisions(list(folder.iterdir()))
            row = partial(Row, peer="MONAI DenseNet-121", theirs=measure([*PEER, "monai", folder]))
            many = f"{count:,} {'JPEG 2000' if compressed else 'DICOM'} X-rays"
            for name, cost in [("CLI", by_cli(folder))] if compressed else through_each(folder):
                yield row(
                    work=f"{many}, {name}",
                    ours=cost,
                    goal="3x" if count == 1000 and name in ("CLI", "Python") else "",
                    agreement=agreement(cost.output, exact),
                    floor_s=count * each_s,
                )
            if count <= 100 and not compressed:
                cost = measure(
                    [*LUNGLENS, "screen", folder, "--json", "--out", Path(scratch, "out")]
                )
                yield row(
                    work=f"{many}, CLI, with heatmaps and report",
                    ours=cost,
                    agreement=_printed_agreement(cost.output, exact),
                    floor_s=count * (each_s + map_s),
                )


def _cold_starts(each_s: float, map_s: float) -> Iterator[Row]:
    for command in ("--help", "models"):
        yield Row(work=f"`{command}`", ours=measure([*LUNGLENS, command], COLD_STARTS))
    one, exact = radiograph(), exact_decisions([radiograph()])
    timm, xrv = (measure([*PEER, name, one], COLD_STARTS) for name in ("timm", "xrv"))
    screen, goal = (*LUNGLENS, "screen", one, "--json"), "4x, half the memory"
    with tempfile.TemporaryDirectory() as out:
        by_command, by_script, with_report = (
            measure(command, COLD_STARTS)
            for command in (screen, [sys.executable, "-c", SCRIPT, one], [*screen, "--out", out])
        )
    for name, ours, peer, theirs in (
        ("CLI", by_command, "timm DenseNet-121", timm),
        ("CLI", by_command, "TorchXRayVision", xrv),
        ("Python", by_script, "timm DenseNet-121", timm),
        ("CLI, with heatmap and report", with_report, "timm DenseNet-121", timm),
    ):
        yield Row(
            work=f"One DICOM X-ray, {name}",
            ours=ours,
            peer=peer,
            theirs=theirs,
            goal="" if ours is with_report else goal,
            agreement=_printed_agreement(ours.output, exact),
            floor_s=each_s + map_s * (ours is with_report),
        )


def _printed_agreement(printed: str, exact: dict[str, Decision]) -> float:
    return agreement(decisions(map(json.loads, printed.splitlines())), exact)
