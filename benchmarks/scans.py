"""A CT scan from files to answer, beside plain scripts; and CCAT beside its windows one by one."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom

from benchmarks.harness import LUNGLENS, SHARED, Cost, Row, measure
from lunglens.datasets import load_dataset, write_manifest
from lunglens.decide.slices import ccat_windows
from lunglens.models.folder import WEIGHTS_FILE, open_model
from lunglens.read import open_study
from lunglens.runtime.engine import Engine
from lunglens.screening import Screener
from lunglens.screening.scan_inputs import SlicesJob, decoded_slices

SCAN = SHARED / "scanner/ct-covid"
PEER = Path(__file__).with_name("scan_peer.py")
MODELS = Path(tempfile.gettempdir()) / "lunglens-benchmark-models"  # kept, as they take minutes
LONGER = 10
# The papers' networks at full size, trained just enough to give scores that are not all zero.
BRIEFLY = ["keep=last", "freeze=backbone", "calibrate=false", "validate_every_epochs=100"]
TRAINING = {
    "adleast": (24, ["epochs=4", "batch_size=4", "slices_per_scan=2", "learning_rate=2e-3"]),
    "ccat": (1, ["epochs=1", "batch_size=2"]),
}


def run(quick: bool) -> Iterator[Row]:
    swin = _trained("adleast")
    yield from _against_scripts(SCAN, swin)
    if not quick:
        with tempfile.TemporaryDirectory() as folder:
            yield from _against_scripts(_lengthened(Path(folder)), swin)
    yield _ccat(_trained("ccat"))


def _trained(recipe: str) -> Path:
    out, (per_label, settings) = MODELS / recipe, TRAINING[recipe]
    if not (out / "model").exists():
        scans = [e for e in load_dataset(SHARED / "ct/scans.csv").examples if e.source == "soares"]
        examples = []
        for label in ("covid", "non-covid"):
            for split, folds in {"train": (0, 1, 2), "val": (3, 4)}.items():
                fitting = [e for e in scans if e.label == label and e.fold in folds]
                count = per_label if split == "train" else 1 + per_label // 4
                examples += [replace(e, split=split, fold=None) for e in fitting[:count]]
        out.mkdir(parents=True, exist_ok=True)
        write_manifest(examples, out / "data.csv")
        options = [part for setting in (*BRIEFLY, *settings) for part in ("--set", setting)]
        command = [*LUNGLENS, "train", recipe, "--data", out / "data.csv", "--out", out, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return out / "model"


def _lengthened(folder: Path) -> Path:
    """Write the scan again with ten slices in the place of each, compressed as it was."""
    slices = [pydicom.dcmread(path) for path in SCAN.iterdir()]
    step = np.ptp([float(each.ImagePositionPatient[2]) for each in slices]) / (len(slices) - 1)
    for number, each in enumerate(slices):
        depth = float(each.ImagePositionPatient[2])
        for part in range(LONGER):
            each.ImagePositionPatient[2] = round(depth - step * part / LONGER, 3)
            each.SOPInstanceUID = pydicom.uid.generate_uid()
            each.SliceThickness = round(step / LONGER, 3)
            each.save_as(folder / f"{number}-{part}.dcm")
    return folder


def _screen(scan: Path, *options: str | Path) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        cost = measure(
            [*LUNGLENS, "screen", scan, "--json", "--no-heatmap", "--out", out, *options]
        )
    return cost._replace(output=json.loads(cost.output))


def _against_scripts(scan: Path, swin: Path) -> Iterator[Row]:
    same, starter = _screen(scan, "--model", swin), _screen(scan)
    signs = np.sign([each["score"] for each in same.output["slices"]])
    work = f"CT scan of {same.output['slice_count']:,} slices, files to answer"
    for loader, name in {"pydicom": "pydicom", "monai": "MONAI's loader"}.items():
        theirs = measure([sys.executable, PEER, loader, swin / WEIGHTS_FILE, scan])
        answer, peer = json.loads(theirs.output), f"{name} and timm's Swin-T, central 40%"
        yield Row(
            work=f"{work}, same Swin-T",
            ours=same,
            peer=peer,
            theirs=theirs,
            goal="2x, under 1 GB",
            agreement=float(np.mean(signs == np.sign(answer["scores"]))),
            note=f"agreement is by slice; the scan: {same.output['label']} and {answer['label']}; "
            f"graph {Engine(open_model(swin)).scores_graph}",
        )
        yield Row(
            work=f"{work}, starter", ours=starter, peer=peer, theirs=theirs, goal="4x, under 1 GB"
        )


def _ccat(model: Path) -> Row:
    study, engine = open_study(SCAN), Engine(open_model(model))
    settings = engine.folder.spec.preprocessing

    def one_by_one() -> np.ndarray:
        logits = []
        for window in ccat_windows(study.slice_count, 16):
            slices = decoded_slices(SlicesJob(study, window.tolist(), (settings,), picture=False))
            pixels = np.stack([each.inputs[settings].prepared.pixels for each in slices])
            vectors, *_ = engine.run("scores", pixels=pixels)
            logits.append(engine.run("windows", vectors=vectors[None])[0][0])
        return np.mean(logits, axis=0)

    with Screener(model, heatmaps="none") as screener:
        next(screener.screen([study]))  # both sides are timed with their graphs loaded
        ours = measure(lambda: next(screener.screen([study])).evidence.logits)
    engine.session("scores"), engine.session("windows")
    theirs = measure(one_by_one)
    return Row(
        work=f"CCAT with ResNet-50 on a scan of {study.slice_count} slices",
        ours=ours,
        peer="the same graphs, decoding and running each window in turn",
        theirs=theirs,
        goal="5x",
        agreement=float(ours.output.argmax() == theirs.output.argmax()),
        note=f"the logits differ by {np.abs(ours.output - theirs.output).max():.0e} at most",
    )
