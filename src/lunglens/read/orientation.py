"""Turning a volume, however it is stored, to axial slices: head first, front up, right on left."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lunglens.errors import ReadError

# Where slice, row and column numbers must grow, in LPS: to the feet, the back, the patient's left.
WANTED = np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]])
MOST_SLANT_DEGREES = 35  # a gantry tilts by 30 at most
NOTED_SLANT_DEGREES = 5
FEWEST_PLANES = 16  # fewer coronal or sagittal planes make no axial image


@dataclass(frozen=True)
class Turn:
    """Which stored axis becomes the slices, rows and columns, and which of those run backwards."""

    axes: tuple[int, ...]
    backwards: tuple[bool, ...]
    slant_degrees: float

    @classmethod
    def of(cls, directions: ArrayLike) -> Self:
        """Find the turn from each stored axis's direction in LPS, one per row."""
        directions = np.asarray(directions, float)
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        if not np.isfinite(directions).all() or not lengths.all():
            raise ReadError("The header's orientation is not valid.")
        cosines = WANTED @ (directions / lengths).T
        axes = max(permutations(range(3)), key=lambda order: abs(cosines[range(3), order]).sum())
        matched = cosines[range(3), axes]
        slant = float(np.degrees(np.arccos(min(1, abs(matched).min()))))
        if slant > MOST_SLANT_DEGREES:
            raise ReadError(
                f"The slices lie {slant:.0f} degrees off the body's planes; export axial ones."
            )
        return cls(axes, tuple(bool(cosine < 0) for cosine in matched), slant)

    @property
    def notes(self) -> tuple[str, ...]:
        if self.slant_degrees < NOTED_SLANT_DEGREES:
            return ()
        return (f"The slices are tilted by {self.slant_degrees:.0f} degrees and read as they lie.",)

    def apply(self, volume: NDArray[Any]) -> NDArray[Any]:
        """Return a turned view of the volume."""
        return np.flip(volume.transpose(self.axes), tuple(np.flatnonzero(self.backwards).tolist()))
