"""What the training loop needs from a method, stage by stage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from lunglens.decide.calibration import Calibration
from lunglens.decide.decision import Ruling, decide
from lunglens.evaluation.predictions import Answer
from lunglens.labels import LabelSchema
from lunglens.models.folder import ModelFolder
from lunglens.models.map_method import MapMethod
from lunglens.models.spec import OodRecord, Quantisation
from lunglens.preprocess import Grey
from lunglens.training.data.examples import TrainingSet
from lunglens.training.recipes.schema import Export, Recipe

Batch: TypeAlias = dict[str, Tensor]
Outputs: TypeAlias = NDArray[np.float32]


class Task(nn.Module, ABC):
    """One stage's network, examples and loss. Indices are positions in the TrainingSet."""

    train_indices: Sequence[int]
    validation_indices: Sequence[int]
    weights: NDArray[np.float64]  # how often each of `train_indices` is drawn
    finished = False  # once it is, `predict` gives the outputs that `Learner.answers` takes

    @abstractmethod
    def levels(self) -> Iterator[list[nn.Parameter]]:
        """Yield all parameters from the bottom up: the embedding, each block, then the head."""

    @abstractmethod
    def batch(self, indices: Sequence[int], random: np.random.Generator | None) -> Batch:
        """Load examples on the CPU; `random` is None where they are not for training."""

    @abstractmethod
    def forward(self, batch: Batch, progress: float) -> Tensor:
        """Augment a training batch and return its loss. `progress` runs from 0 to 1."""

    @abstractmethod
    def predict(self, batch: Batch) -> Tensor:
        """Return one row of outputs for each example."""

    @abstractmethod
    def measure(self, outputs: Outputs, indices: Sequence[int]) -> dict[str, float]:
        """Return `loss` and any other figures of these outputs."""


class Learner(ABC):
    """One method's way from examples to a model folder. It holds the network between stages."""

    def __init__(self, recipe: Recipe, data: TrainingSet, schema: LabelSchema, cache: Path) -> None:
        self.recipe, self.data, self.cache = recipe, data, cache
        self.schema, self.labels = schema, schema.names

    @abstractmethod
    def prepare(self) -> Grey | None:
        """Decode the examples into the cache, and return one image of each for the leak check."""

    @abstractmethod
    def task(self, stage: str) -> Task:
        """Return a stage's task, carrying on from the stage before."""

    @abstractmethod
    def export(self, folder: Path, settings: Export) -> dict[str, Any]:
        """Write the weights and graphs, and return the fields of model.json that describe them."""

    def answers(self, outputs: Outputs, indices: Sequence[int]) -> list[Answer]:
        """Return the forced choice for each row of the last stage's outputs."""
        return [self._answer(row) for row in outputs]

    def _answer(self, logits: NDArray[Any], ruling: Ruling | None = None) -> Answer:
        return Answer.of(decide(logits, self.schema, Calibration(), ruling=ruling), logits)

    def fit_detector(self, folder: Path) -> OodRecord | None:
        """Write what refuses unlike images. Scan models have none: they look for lungs."""
        return None

    def map_order(self, model: ModelFolder, indices: Sequence[int]) -> list[MapMethod]:
        """Return a model's maps, led by the best on these examples, which it did not learn from."""
        return model.spec.map_methods

    def settle_int8(self, model: ModelFolder) -> Quantisation | None:
        """Try a calibrated model's int8 graphs on held-out data, and delete those that fail."""
        return None

    @property
    def held_out(self) -> list[int]:
        return self.data.indices(self.data.target, "val", "calibration")
