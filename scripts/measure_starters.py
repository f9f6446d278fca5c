"""Metrics that the starters' cards lack: python scripts/measure_starters.py DATA [CT_RUN]

DATA holds xray/ and ct/. CT_RUN is the run of starter-ct-slice, whose folds are needed.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from lunglens.datasets import Example, load_boxes, load_dataset
from lunglens.evaluation.calibration.cross_validation import joined
from lunglens.evaluation.predictions import Predictions, predict
from lunglens.evaluation.results.heatmaps import evaluate_heatmaps
from lunglens.evaluation.results.key_metrics import key_metrics
from lunglens.measure.lungs import LEAST_LUNG, lung_share
from lunglens.metrics import Estimate
from lunglens.models.folder import open_model

SHOWN = (
    "AUROC, ill against normal",
    "Sensitivity, flagged",
    "Specificity, flagged",
    "Sensitivity, not clear",
    "Specificity, not clear",
    "Refused or unreadable",
)


def with_text(image: Image.Image) -> Image.Image:
    for place, text in (((6, 6), "PORTABLE AP\nUPRIGHT"), ((190, 250), "L  120 kV")):
        ImageDraw.Draw(image).text(place, text, fill=255, font_size=16)
    return image


CHANGES = {
    "gamma 2": lambda image: image.point(lambda grey: round(255 * (grey / 255) ** 2)),
    "equalised": ImageOps.equalize,
    "sharpened": lambda image: image.filter(ImageFilter.UnsharpMask(4, 200, 0)),
    "128 pixels": lambda image: image.resize((128, 128)),
    "12% border": lambda image: ImageOps.expand(image, image.width * 12 // 100),
    "burnt-in text": with_text,
}


def text(metric: Estimate | None) -> str:
    return f"{metric.value:.3f} ({metric.low:.2f} to {metric.high:.2f})" if metric else ""


def show(name: str, predictions: Predictions) -> None:
    metrics = key_metrics(predictions)
    cells = [name, str(len(predictions.examples)), *(text(metrics.get(each)) for each in SHOWN)]
    print(f"| {' | '.join(cells)} |", flush=True)


def xray(data: Path) -> None:
    model = open_model("xray")
    tests = [e for e in load_dataset(data / "all.csv").examples if e.split == "test"]
    rsna = [example for example in tests if example.source == "rsna"]
    others = [replace(e, label="normal") for e in tests if e.label == "other"]
    show("NIH, other findings, counted as normal", predict(model, others))
    for name, change in CHANGES.items():
        with tempfile.TemporaryDirectory() as folder:
            changed = [replace(e, path=Path(folder, f"{e.path.stem}.png")) for e in rsna]
            for old, new in zip(rsna, changed, strict=True):
                change(Image.open(old.path)).save(new.path)
            show(f"RSNA, {name}", predict(model, changed))
    for method, each in evaluate_heatmaps(model, rsna, load_boxes(data / "boxes.csv")).items():
        count = each.pointing.count if each.pointing else 0
        print(method, count, text(each.pointing), text(each.faithfulness), end=" ")
        print(each.likeness_with_shuffled_weights, flush=True)


def shows_lung(example: Example) -> bool:
    if example.mask:
        return bool(np.asarray(Image.open(example.mask)).any())
    return lung_share(np.asarray(Image.open(example.path))) >= LEAST_LUNG


def ct_slice(run: Path) -> None:
    for source in ("medseg", "ct-md"):
        for name, pattern in (("folds", "folds/*"), ("left out", f"sources/without-{source}")):
            parts = []
            for fold_model in sorted(run.glob(pattern)):
                examples = load_dataset(fold_model / "split.csv").examples
                held = [e for e in examples if (e.split, e.source) == ("test", source)]
                if held := list(filter(shows_lung, held)):
                    parts.append(predict(open_model(fold_model), held, checks_input=False))
            predictions = joined(parts)
            area = text(key_metrics(predictions)[SHOWN[0]])
            print(source, name, len(predictions.examples), area, flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        ct_slice(Path(sys.argv[2]))
    print(f"| Images | Count | {' | '.join(SHOWN)} |")
    xray(Path(sys.argv[1], "xray"))
