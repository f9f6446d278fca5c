"""The networks alone, on prepared images, beside timm on PyTorch with the same ViT-B/16 weights.

LUNGLENS_VIT_B names a trained ViT-B/16 model folder; docs/benchmarks.md says how to train one.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import SHARED, Cost, Row, measure
from lunglens.datasets import load_dataset
from lunglens.models.folder import open_model
from lunglens.networks.export import MAP_IMAGES, export_maps, export_scores, settle_int8_map
from lunglens.networks.image import load_image_network
from lunglens.networks.onnx_graphs import save_weights
from lunglens.preprocess import prepare, to_grey
from lunglens.runtime.engine import Engine

AUTHORS_PASSES = 11.8  # what Chefer's code costs, in plain forward passes
TORCH_BATCH = 8


def each(work: Callable[[np.ndarray], object], images: np.ndarray) -> Cost:
    """Return the cost for one image, once warm."""
    work(images[:2])
    cost = measure(partial(work, images))
    return cost._replace(seconds=cost.seconds / len(images))


def run(quick: bool) -> Iterator[Row]:
    if not (name := os.environ.get("LUNGLENS_VIT_B")):
        raise SystemExit("Set LUNGLENS_VIT_B to a trained ViT-B/16 model folder.")
    large = open_model(name)
    settings = large.spec.preprocessing
    tests = [e for e in load_dataset(SHARED / "xray/screening.csv").examples if e.split == "test"]
    studies = [example.open("xray") for example in tests[:: 128 if quick else 8]]
    greys = (to_grey(study.image(), study.units, settings) for study in studies)
    images = np.stack([prepare(grey, settings).pixels for grey in greys])
    network = load_image_network(large).eval()

    @torch.inference_mode()
    def on_torch(pixels: np.ndarray) -> np.ndarray:
        encoder, batches = network.encoder, torch.tensor(pixels).split(TORCH_BATCH)
        return torch.cat(
            [network.head(encoder.backbone(encoder.images(b))) for b in batches]
        ).numpy()

    plain, engine = each(on_torch, images), Engine(large)
    against = {"peer": "timm ViT-B/16, float32", "theirs": plain}
    with tempfile.TemporaryDirectory() as scratch:
        # Exported afresh, since a model that fails the int8 check keeps no such graph.
        save_weights(network, Path(scratch), "float32")
        export_scores(network, network.size, Path(scratch), int8_too=True)
        both = Engine(replace(large, path=Path(scratch)))
        for graph in ("scores", "scores.int8"):
            ours = each(lambda pixels, graph=graph: both.run(graph, pixels=pixels)[0], images)
            used = "the default" if graph == engine.scores_graph else "not used"
            yield Row(
                work=f"ViT-B/16, {'int8' if 'int8' in graph else 'float32'}, an image",
                ours=ours,
                goal="2.2x",
                agreement=float(np.mean(ours.output.argmax(axis=1) == plain.output.argmax(axis=1))),
                note=f"{used}; forced choice on {len(images)} test images",
                **against,
            )
        export_maps(network, Path(scratch), ["attribution"], int8_too=True)
        maps = {
            graph: each(
                lambda x, graph=graph: both.run(graph, pixels=x, classes=np.ones(len(x), int))[0],
                images[:MAP_IMAGES],
            )
            for graph in ("attribution", "attribution.int8")
        }
        likeness = settle_int8_map(
            Path(scratch), "attribution", images[:MAP_IMAGES], lambda graph, _: maps[graph].output
        )
    for graph, cost in maps.items():
        checked = f"; least r with float32 {likeness:.3f}" if "int8" in graph else ""
        yield Row(
            work=f"ViT-B/16, transformer attribution, {'int8' if checked else 'float32'}, a map",
            ours=cost,
            peer=f"{AUTHORS_PASSES} timm passes",
            theirs=Cost(AUTHORS_PASSES * plain.seconds),
            goal="3x",
            note=f"{cost.seconds / plain.seconds:.1f} passes{checked}",
        )
    starter = each(Engine(open_model("xray")).scores, images)
    yield Row(work="The starter `xray`, an image", ours=starter, goal="15x", **against)
