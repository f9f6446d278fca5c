"""ADLeaST and CCAT, from labelled scans to a model folder."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from lunglens.decide.calibration import Calibration
from lunglens.decide.scan_rules import forced_choice, pool, signed_rank_ruling
from lunglens.errors import DataError, UsageError
from lunglens.evaluation.predictions import Answer
from lunglens.measure.slices import spread
from lunglens.models.folder import WEIGHTS_FILE, ModelFolder, open_model
from lunglens.models.map_method import MapMethod
from lunglens.models.spec import Quantisation
from lunglens.networks import export, onnx_graphs
from lunglens.networks.adleast import OUTPUTS, Adleast, FromFeatures
from lunglens.networks.ccat import Ccat, SlicesGraph, WindowsGraph
from lunglens.preprocess import Grey
from lunglens.runtime.engine import Engine
from lunglens.training.data.scans import Stack, prepared_scans
from lunglens.training.recipes.schema import Export
from lunglens.training.tasks.image_learner import MOST_INT8_IMAGES
from lunglens.training.tasks.scan_tasks import SLICE_CHOICES, AdleastTask, CcatTask, ScanTask
from lunglens.training.tasks.task import Learner, Outputs, Task

Network = TypeVar("Network", bound=nn.Module)
INT8_SLICES_PER_SCAN = 16


class ScanLearner(Learner, Generic[Network]):
    task_class: type[ScanTask]
    map_methods: tuple[MapMethod, ...] = ("eigencam",)

    @abstractmethod
    def _new_network(self, *, pretrained: bool) -> Network: ...

    @abstractmethod
    def _export_graphs(self, folder: Path, settings: Export) -> dict[str, Any]: ...

    @cached_property
    def stacks(self) -> list[Stack]:
        return prepared_scans(self.cache, self.data.examples, self.recipe.preprocessing)

    @cached_property
    def network(self) -> Network:
        recipe = self.recipe
        network = self._new_network(pretrained=recipe.pretrained and not recipe.start_from)
        if recipe.start_from:
            parent = open_model(recipe.start_from)
            if parent.spec.labels != self.labels:
                raise UsageError(
                    f"{parent.spec.name} has the labels {', '.join(parent.spec.labels)}; "
                    "a scan model is trained further with the same ones."
                )
            network.load_state_dict(load_file(parent.path / WEIGHTS_FILE))
        return network

    def prepare(self) -> Grey:
        recipe = self.recipe
        if recipe.kind != "ct-scan" or any(s.task != "labels" for s in recipe.stages.values()):
            raise UsageError(f'{recipe.method} needs kind = "ct-scan" and task = "labels".')
        return np.concatenate([s.pixels(np.array([len(s.depths) // 2])) for s in self.stacks])

    def task(self, stage: str) -> Task:
        task = self.task_class(self.recipe, stage, self.data, self.stacks, self.schema)
        task.network = self.network
        return task

    def export(self, folder: Path, settings: Export) -> dict[str, Any]:
        onnx_graphs.save_weights(self.network.cpu().eval(), folder, settings.store)
        return {
            "architecture": self.recipe.architecture,
            "scan": self.recipe.scan,
            "map_methods": list(self.map_methods) if settings.maps else [],
            **self._export_graphs(folder, settings),
        }


class AdleastLearner(ScanLearner[Adleast]):
    task_class = AdleastTask
    map_methods = ("eigencam", "gradcam")

    def _new_network(self, *, pretrained: bool) -> Adleast:
        if len(self.labels) != 2:
            raise DataError(
                f"ADLeaST tells two labels apart, not {', '.join(self.labels)}. "
                """Name the two, as in --set 'labels=["non-covid", "covid"]'."""
            )
        size, clear = self.recipe.preprocessing.size, int(self.schema.clear_columns[1])
        return Adleast(self.recipe.architecture, size, clear, pretrained=pretrained)

    def _export_graphs(self, folder: Path, settings: Export) -> dict[str, Any]:
        int8_too = settings.int8 and bool(self.held_out)
        size = self.recipe.preprocessing.size
        export.export_scores(self.network, size, folder, outputs=OUTPUTS, int8_too=int8_too)
        if settings.maps:
            features = {"features": torch.zeros(2, self.network.head.in_features)}
            head = onnx_graphs.trace(FromFeatures(self.network), features, ["logits"])
            onnx_graphs.save_graph(head, folder, "head")
        return {}

    def answers(self, outputs: Outputs, indices: Sequence[int]) -> list[Answer]:
        rule, answers = self.recipe.scan, []
        for logits, index in zip(outputs, indices, strict=True):
            pooled = pool(logits[self.stacks[index].chosen(rule)], self.schema, rule)
            ruling = signed_rank_ruling(pooled, self.schema, Calibration(), rule)
            answers.append(
                self._answer(pooled.logits, ruling or forced_choice(pooled.logits, self.schema))
            )
        return answers

    def settle_int8(self, model: ModelFolder) -> Quantisation | None:
        engine = Engine(model)
        stacks = [self.stacks[index] for index in self.held_out]
        slices = [
            stack.pixels(np.unique(spread(stack.chosen(self.recipe.scan), INT8_SLICES_PER_SCAN)))
            for stack in stacks[:: len(stacks) * INT8_SLICES_PER_SCAN // MOST_INT8_IMAGES + 1]
        ]
        return export.settle_int8(
            model.path,
            np.concatenate(slices) if slices else np.zeros(0, np.uint8),
            lambda graph, images: engine.run(graph, pixels=images).logits.argmax(axis=1),
        )


class CcatLearner(ScanLearner[Ccat]):
    task_class = CcatTask

    def _new_network(self, *, pretrained: bool) -> Ccat:
        recipe = self.recipe
        shape = (recipe.start_from and open_model(recipe.start_from).spec.ccat) or recipe.ccat
        size, outputs = recipe.preprocessing.size, len(self.labels)
        return Ccat(recipe.architecture, shape, size, outputs, pretrained=pretrained)

    def _export_graphs(self, folder: Path, settings: Export) -> dict[str, Any]:
        network, size = self.network, self.recipe.preprocessing.size
        export.export_scores(
            SlicesGraph(network), size, folder, outputs=("vector", "tokens", "grid")
        )
        vectors = {"vectors": torch.zeros(2, network.shape.window, network.slices.width)}
        windows = onnx_graphs.trace(WindowsGraph(network), vectors, ["logits", "slice_logits"])
        onnx_graphs.save_graph(windows, folder, "windows")
        return {"ccat": network.shape}

    def answers(self, outputs: Outputs, indices: Sequence[int]) -> list[Answer]:
        logits = outputs[:, SLICE_CHOICES.index(self.recipe.scan.slices)]
        return [self._answer(row, forced_choice(row, self.schema)) for row in logits]
