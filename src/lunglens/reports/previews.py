"""Pictures of a study exactly as a model receives it."""

import io
from math import ceil, sqrt

import numpy as np
from PIL import Image

from lunglens.preprocess import Preprocessing, prepare, read_picture, to_grey
from lunglens.study import Study

MOST_TILES = 16


def preview_png(job: tuple[Study, Preprocessing]) -> bytes:
    """Return the prepared image or, for a scan, a sheet of evenly spread slices, head first."""
    study, settings = job
    indices = np.unique(np.linspace(0, study.slice_count - 1, MOST_TILES).round().astype(int))
    across, side = ceil(sqrt(len(indices))), settings.size
    sheet = Image.new("L", (across * side, ceil(len(indices) / across) * side))
    if study.kind == "xray":
        grey, _, crop = read_picture(study, settings)
        greys = [grey]
    else:
        slices, crop = study.slices(indices.tolist()), study.box
        greys = [to_grey(pixels, study.units, settings) for pixels in slices]
    for tile, grey in enumerate(greys):
        prepared = prepare(grey, settings, crop)
        sheet.paste(Image.fromarray(prepared.pixels), (tile % across * side, tile // across * side))
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG")
    return encoded.getvalue()
