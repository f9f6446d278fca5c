"""Where a study's voxels lie in the patient, and the way back to the grid of its files.

Patient coordinates are DICOM's LPS, in mm: x grows to the left, y to the back and z to the head.
"""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from lunglens.errors import ReadError

Floats: TypeAlias = NDArray[np.float64]
Vectors: TypeAlias = tuple[tuple[float, ...], ...]  # not arrays, so that studies can be compared

# Where a study's slice, row and column numbers grow: to the feet, the back, the patient's left.
AXIAL = np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]])
MOST_TILT_DEGREES = 35  # a gantry tilts by 30 at most
SAME_POSITION_MM = 0.02  # positions are often written with two decimals
GAP_STEPS = 1.5  # a step this many times those on both sides is a gap
NEIGHBOUR_STEPS = 3  # on each side; their median is not moved by a second gap


@dataclass(frozen=True)
class Reorientation:
    """Which stored axis becomes the slices, rows and columns, and which of those are flipped.

    nibabel.orientations does the same, but importing it would slow the start of every DICOM job.
    """

    axes: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[int, ...] = ()
    tilt_degrees: float = 0.0  # that is left, as nothing is interpolated

    @classmethod
    def to_axial(cls, directions: ArrayLike) -> Self:
        """Take each stored axis's direction in LPS, one per row. Raises ReadError."""
        directions = np.asarray(directions, float)
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        if not np.isfinite(directions).all() or not lengths.all():
            raise ReadError("The header's orientation is not valid.")
        cosines = AXIAL @ (directions / lengths).T
        axes = max(permutations(range(3)), key=lambda order: abs(cosines[range(3), order]).sum())
        matched = cosines[range(3), axes]
        tilt = float(np.degrees(np.arccos(min(1, abs(matched).min()))))
        if tilt > MOST_TILT_DEGREES:
            raise ReadError(
                f"The slices lie {tilt:.0f} degrees off the body's planes; export axial ones."
            )
        return cls(axes, tuple(np.flatnonzero(matched < 0).tolist()), tilt)

    @property
    def plane_axis(self) -> int:
        """The axis along which the stored planes come to lie: 0 axial, 1 coronal, 2 sagittal."""
        return self.axes.index(0)

    def apply(self, volume: NDArray[Any]) -> NDArray[Any]:
        return np.flip(volume.transpose(self.axes), self.flipped)

    def undo(self, volume: NDArray[Any]) -> NDArray[Any]:
        return np.flip(volume, self.flipped).transpose(np.argsort(self.axes))


@dataclass(frozen=True)
class Grid:
    """The centres of an array's voxels in the patient. Its axes are planes, rows and columns."""

    shape: tuple[int, ...]
    vectors: Vectors  # the step along each axis, then the first voxel; a gantry tilt shears them
    shifts_mm: Vectors = ()  # of each plane from where even steps put it; none if they are even

    @classmethod
    def of(cls, shape: ArrayLike, steps: ArrayLike, origin: ArrayLike) -> Self:
        return cls(tuple(np.ravel(shape).tolist()), _frozen(np.vstack([steps, origin])))

    @classmethod
    def of_planes(cls, shape: tuple[int, int], steps: Floats, positions: Floats) -> Self:
        """Take each plane's first voxel. The first of `steps` counts only for a single plane."""
        count = len(positions)
        across = (positions[-1] - positions[0]) / (count - 1) if count > 1 else steps[0]
        grid = cls.of((count, *shape), [across, *steps[1:]], positions[0])
        shifts = positions - grid.positions_mm
        is_even = abs(shifts).max() < SAME_POSITION_MM
        return grid if is_even else replace(grid, shifts_mm=_frozen(shifts))

    @property
    def affine(self) -> Floats:
        """From (plane, row, column, 1) to LPS, with the mean step between planes."""
        return np.vstack([np.transpose(self.vectors), [0, 0, 0, 1]])

    @property
    def positions_mm(self) -> Floats:
        """The first voxel of each plane."""
        return self.to_patient(np.outer(range(self.shape[0]), [1, 0, 0]))

    def to_patient(self, voxels: ArrayLike) -> Floats:
        """Return where one or many voxels (plane, row, column) truly lie, also beyond a gap."""
        voxels, vectors = np.asarray(voxels), np.array(self.vectors)
        even = voxels @ vectors[:3] + vectors[3]
        return even + np.array(self.shifts_mm)[voxels[..., 0]] if self.shifts_mm else even


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """Where a study's pixels lie. A radiograph, or a slice with no position, has only spacings."""

    row_spacing_mm: float
    column_spacing_mm: float
    depths_mm: tuple[float, ...] = (0.0,)  # each slice's distance below the first; ascending
    frame_of_reference: str | None = None
    # As stored. DICOM planes are in order along their normal; NIfTI's axes are k, j, i.
    file_grid: Grid | None = None
    file_start: tuple[int, ...] = (0, 0, 0)  # where one slice's `file_grid` starts in its scan's
    frames: tuple[tuple[str, int], ...] = ()  # the DICOM file and frame index of each plane
    reorientation: Reorientation = Reorientation()
    resliced_to: int | None = None  # so many rows or columns are made of the stored planes

    @property
    def grid(self) -> Grid | None:
        """Of the slices that the study decodes."""
        if (stored := self.file_grid) is None:
            return None
        axes, flipped = list(self.reorientation.axes), list(self.reorientation.flipped)
        vectors = np.array(stored.vectors)
        shape, steps, origin = np.take(stored.shape, axes), vectors[axes], vectors[3]
        origin += (shape[flipped] - 1) @ steps[flipped]
        steps[flipped] *= -1
        if self.resliced_to:  # evenly, between the same outer faces
            axis = self.reorientation.plane_axis
            scale = shape[axis] / self.resliced_to
            origin += steps[axis] * (scale - 1) / 2
            shape[axis], steps[axis] = self.resliced_to, steps[axis] * scale
            return Grid.of(shape, steps, origin)
        shifts = stored.shifts_mm[:: -1 if 0 in flipped else 1]
        return replace(Grid.of(shape, steps, origin), shifts_mm=shifts)

    def to_file_grid(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Put a label map (slices, rows, columns) on `file_grid`; with none, it is there."""
        if not (self.file_grid and (grid := self.grid)):
            return labels
        if labels.shape != grid.shape:
            raise ValueError(f"The label map has the shape {labels.shape}, not {grid.shape}.")
        stored = self.reorientation.undo(labels)
        if not self.resliced_to:
            return stored
        axis = self.reorientation.plane_axis
        planes = np.c_[self.file_grid.positions_mm, np.ones(self.file_grid.shape[0])]
        nearest = np.rint(np.linalg.solve(grid.affine, planes.T)[axis]).astype(int)
        if axis in self.reorientation.flipped:
            nearest = self.resliced_to - 1 - nearest
        return stored.take(nearest, 0, mode="clip")

    def of_slice(self, index: int) -> Self:
        """Return the geometry of one slice, whose `file_grid` is one voxel thick."""
        if (stored := self.file_grid) is None:
            return replace(self, depths_mm=(0.0,))
        axis, start, shape = self.reorientation.axes[0], [0, 0, 0], list(stored.shape)
        start[axis] = shape[axis] - 1 - index if 0 in self.reorientation.flipped else index
        shape[axis] = 1
        vectors = np.array(stored.vectors)
        shift = stored.shifts_mm[start[0]] if stored.shifts_mm else 0
        grid = Grid.of(shape, vectors[:3], start @ vectors[:3] + vectors[3] + shift)
        return replace(
            self,
            depths_mm=(0.0,),
            file_grid=replace(grid, shifts_mm=stored.shifts_mm) if axis else grid,
            file_start=tuple(start),
            frames=self.frames if axis else self.frames[start[0] : start[0] + 1],
        )


def is_gap(steps: Floats, *, files_lost: bool = False) -> NDArray[np.bool_]:
    """Say which steps between slices are gaps. A scan may change its step, so each is held
    against the longer of those that prevail on either side, unless files are known to be lost."""
    padded = np.pad(steps, NEIGHBOUR_STEPS, constant_values=np.median(steps))
    prevailing = np.median(sliding_window_view(padded, NEIGHBOUR_STEPS), axis=1)
    usual = np.maximum(prevailing[: len(steps)], prevailing[NEIGHBOUR_STEPS + 1 :])
    return steps > GAP_STEPS * (steps.min() if files_lost else usual)


def _frozen(vectors: Floats) -> Vectors:
    return tuple(map(tuple, vectors.tolist()))
