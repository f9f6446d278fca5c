"""A result as the data that static/viewer.js shows, in the report and in the web app."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lunglens.reports import colours
from lunglens.reports.colours import DEFAULT_COLOUR_MAP, ColourMap
from lunglens.reports.pages import data_uri
from lunglens.result import Result, View


def answer_data(result: Result) -> dict[str, Any]:
    """Return the part of the viewer's data that needs no evidence."""
    return result.model_dump(mode="json", exclude_none=True)


def image_data(result: Result, colour_map: ColourMap = DEFAULT_COLOUR_MAP) -> dict[str, Any]:
    """Return the images and maps, and how to draw them."""
    views, first = result.evidence.views, key_view(result)
    return {
        "id": result.id,
        "map_method": result.evidence.map_method,
        "colours": {
            "maps": colours.COLOUR_MAPS,
            "chosen": colour_map,
            "opacity": colours.DEFAULT_OPACITY,
            "fade_below": colours.FADE_BELOW,
        },
        "first_view": next((n for n, view in enumerate(views) if view is first), len(views) // 2),
        "views": [_view_data(result, view) for view in views],
    }


def key_view(result: Result) -> View | None:
    """Return the image, or the highest-scoring slice of a scan, among those that have a map."""
    scores: dict[int | None, float] = {read.index: read.score for read in result.slices or ()}
    mapped = (view for view in result.evidence.views if view.maps)
    return max(mapped, key=lambda view: scores.get(view.slice_index, -np.inf), default=None)


def relevance_bytes(relevance: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Return a map from 0 to 1 in 8 bits."""
    return np.rint(np.nan_to_num(relevance).clip(0, 1) * 255).astype(np.uint8)


def _view_data(result: Result, view: View) -> dict[str, Any]:
    return {
        "image": data_uri(view.jpeg, "image/jpeg"),
        "region": view.region,
        "slice_index": view.slice_index,
        "depth_mm": view.depth_mm,
        "width_mm": view.width_mm,
        "height_mm": view.height_mm,
        "maps": [
            {
                "label": label,
                "text": result.words_for(label, view.maps),
                "width": relevance.shape[1],
                "values": base64.b64encode(relevance_bytes(relevance).tobytes()).decode(),
            }
            for label, relevance in view.maps.items()
        ],
    }
