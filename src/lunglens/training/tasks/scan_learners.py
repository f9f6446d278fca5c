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
from lunglens.models.folder import WEIGHTS_FILE, ModelFolder
from lunglens.models.map_method import MapMethod
from lunglens.models.spec import Quantisation
from lunglens.networks import export, onnx_graphs
from lunglens.networks.adleast import Adleast
from lunglens.networks.ccat import Ccat
from lunglens.networks.export import Part
from lunglens.preprocess import Grey
from lunglens.runtime.engine import Engine
from lunglens.runtime.outputs import Floats
from lunglens.training.data.scans import Stack, prepared_scans
from lunglens.training.recipes.schema import Export
from lunglens.training.tasks.image_learner import MOST_INT8_IMAGES
from lunglens.training.tasks.scan_tasks import SLICE_CHOICES, AdleastTask, CcatTask, ScanTask
from lunglens.training.tasks.task import Learner, Task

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
            parent = self.data.parents[0]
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
        return self.task_class(self, stage, self.network, self.stacks)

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
                f"ADLeaST takes two labels, not {', '.join(self.labels)}. "
                """Name the two, as in --set 'labels=["non-covid", "covid"]'."""
            )
        size = self.recipe.preprocessing.size
        return Adleast(self.recipe.architecture, size, self.labels, pretrained=pretrained)

    def _export_graphs(self, folder: Path, settings: Export) -> dict[str, Any]:
        network, int8 = self.network, settings.int8 and bool(self.held_out)
        export.export_scores(network, self.recipe.preprocessing.size, folder, int8_too=int8)
        if settings.maps:  # the head alone tells an Eigen-CAM's sign
            features = torch.zeros(2, network.head.in_features)
            export.export_part(Part(network, "head"), folder, "head", features=features)
        return {}

    def answers(self, logits: Floats, indices: Sequence[int]) -> list[Answer]:
        rule, answers = self.recipe.scan, []
        for rows, index in zip(logits, indices, strict=True):
            pooled = pool(rows[self.stacks[index].chosen(rule)], self.schema, rule)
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
        shape = (recipe.start_from and self.data.parents[0].spec.ccat) or recipe.ccat
        size, classes = recipe.preprocessing.size, len(self.labels)
        return Ccat(recipe.architecture, shape, size, classes, pretrained=pretrained)

    def _export_graphs(self, folder: Path, settings: Export) -> dict[str, Any]:
        network = self.network
        export.export_scores(Part(network, "slices"), self.recipe.preprocessing.size, folder)
        vectors = torch.zeros(2, network.shape.window, network.slices.width)
        export.export_part(Part(network, "windows"), folder, "windows", vectors=vectors)
        return {"ccat": network.shape}

    def answers(self, logits: Floats, indices: Sequence[int]) -> list[Answer]:
        logits = logits[:, SLICE_CHOICES.index(self.recipe.scan.slices)]
        return [self._answer(row, forced_choice(row, self.schema)) for row in logits]
