"""An image as codes and a table of their values, so that toning it costs only the table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lunglens.geometry.placement import Placement
from lunglens.read.pixels import intensity
from lunglens.study import Pixels

Codes = NDArray[np.unsignedinteger]

ROWS_AT_ONCE = 32  # NumPy widens the codes to 64 bits, and those should stay in the cache


def coded(stored: NDArray[Any]) -> tuple[Pixels, Codes | None]:
    """Return the value of each code and the codes or, where that gains nothing, just the pixels."""
    count = 256**stored.itemsize
    if stored.dtype.kind not in "iu" or stored.size < count:
        return stored.astype(np.float32), None
    unsigned = f"u{stored.itemsize}"
    table = np.arange(count, dtype=unsigned).view(stored.dtype)
    return table.astype(np.float32), stored.view(unsigned)


def spelled_out(values: NDArray[intensity.Value], codes: Codes | None) -> NDArray[intensity.Value]:
    """Return each pixel's value."""
    if codes is None:
        return values
    pixels = np.empty(codes.shape, values.dtype)
    for top in range(0, len(codes), ROWS_AT_ONCE):
        rows = slice(top, top + ROWS_AT_ONCE)
        values.take(codes[rows], out=pixels[rows], mode="wrap")  # the mode that checks least
    return pixels


def sample(values: Pixels, codes: Codes | None, film: Placement | None) -> Pixels:
    return (
        intensity.sample(values, film) if codes is None else values[intensity.sample(codes, film)]
    )
