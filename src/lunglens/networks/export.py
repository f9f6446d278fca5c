"""Writing a network's weights and graphs into a model folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from lunglens.models.spec import MapMethod, Quantisation
from lunglens.networks import int8, onnx_graphs
from lunglens.networks.image import ImageNetwork
from lunglens.networks.relevance import Relevance, map_methods
from lunglens.preprocess import Grey

LEAST_AGREEMENT = 0.99
FEWEST_IMAGES = 100  # on fewer, 99% agreement cannot be told from luck

# Runs the named graph of the folder on images, and returns one decision for each.
Decide = Callable[[str, Grey], NDArray[Any]]


def blank_images(size: int) -> torch.Tensor:
    return torch.zeros((2, size, size), dtype=torch.uint8)


def export_scores(
    network: nn.Module,
    size: int,
    folder: Path,
    *,
    outputs: tuple[str, ...] = ("logits", "features"),
    int8_too: bool = False,
) -> None:
    """Write scores.onnx and, if asked and the network gains from it, scores.int8.onnx."""
    traced = onnx_graphs.trace(network, {"pixels": blank_images(size)}, outputs)
    onnx_graphs.save_graph(traced, folder, "scores")
    if int8_too and (in_int8 := int8.quantised(traced, set(network.state_dict()))):
        onnx_graphs.save_graph(in_int8, folder, "scores.int8")


def settle_int8(folder: Path, images: Grey, decide: Decide) -> Quantisation | None:
    """Keep the int8 graph only if it decides as float32 does on the validation images."""
    graph = folder / "scores.int8.onnx"
    if not graph.exists() or not len(images):
        graph.unlink(missing_ok=True)
        return None
    agreement = float(np.mean(decide("scores", images) == decide("scores.int8", images)))
    used = agreement >= LEAST_AGREEMENT and len(images) >= FEWEST_IMAGES
    if not used:
        graph.unlink()
    return Quantisation(used=used, agreement=agreement, images=len(images))


def export_maps(
    network: ImageNetwork, folder: Path, wanted: list[MapMethod], start: int = 0
) -> list[MapMethod]:
    """Write one graph for each wanted map that the network can give, and return those."""
    possible = map_methods(network)
    methods = [method for method in wanted if method in possible]
    if methods:
        inputs = {"pixels": blank_images(network.size), "classes": torch.zeros(2, dtype=torch.long)}
        traced = onnx_graphs.trace(Relevance(network, start=start), inputs, possible)
        for method in methods:
            onnx_graphs.save_graph(onnx_graphs.only_output(traced, method), folder, method)
    return methods
