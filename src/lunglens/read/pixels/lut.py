"""An image as stored values and a lookup table (LUT), so that windowing costs only the table."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lunglens.study import Pixels

Value = TypeVar("Value", bound=np.generic)
Indices = NDArray[np.unsignedinteger]

ROWS_AT_ONCE = 32  # NumPy widens the indices to 64 bits, and those should stay in the cache


def as_lut(stored: NDArray[Any]) -> tuple[Pixels, Indices | None]:
    """Return an identity LUT and each pixel's index or, where that gains nothing, the pixels."""
    count = 256**stored.itemsize
    if stored.dtype.kind not in "iu" or stored.size < count:
        return stored.astype(np.float32, copy=False), None
    unsigned = f"u{stored.itemsize}"
    table = np.arange(count, dtype=unsigned).view(stored.dtype)
    return table.astype(np.float32), stored.view(unsigned)


def apply_lut(values: NDArray[Value], indices: Indices | None) -> NDArray[Value]:
    """Return each pixel's value."""
    if indices is None:
        return values
    pixels = np.empty(indices.shape, values.dtype)
    for top in range(0, len(indices), ROWS_AT_ONCE):
        rows = slice(top, top + ROWS_AT_ONCE)
        values.take(indices[rows], out=pixels[rows], mode="wrap")  # the mode that checks least
    return pixels
