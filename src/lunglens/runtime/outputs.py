"""What a graph gave, by name."""

from collections.abc import Iterable
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]


class Outputs(dict[str, Floats]):
    """Each array has a row for each input. A graph may have any heads, such as a dense map."""

    @classmethod
    def joined(cls, batches: Iterable["Outputs"]) -> Self:
        parts = list(batches)
        return cls({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    @property
    def logits(self) -> Floats:
        return self["logits"]

    @property
    def features(self) -> Floats:
        return self["features"]

    def without(self, *names: str) -> "Outputs":
        return Outputs({name: values for name, values in self.items() if name not in names})

    def row(self, index: int) -> "Outputs":
        return Outputs({name: values[index] for name, values in self.items()})
