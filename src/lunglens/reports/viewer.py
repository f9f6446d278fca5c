"""A result as the data that static/viewer.js shows, in the report and in the web app."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lunglens.reports import colours, triage
from lunglens.reports.pages import data_uri
from lunglens.result import Result, View


def worklist_row(result: Result) -> dict[str, Any]:
    """Return what a list of studies shows of one, and sorts it by."""
    return {
        "id": result.id,
        "source": result.source,
        "kind": result.kind,
        "group": triage.group(result),
        "headline": triage.headline(result),
        "finding": triage.finding_probability(result),
        "worry": triage.worry(result),
    }


def viewer_data(
    result: Result, colour_map: colours.ColourMap = colours.DEFAULT_COLOUR_MAP
) -> dict[str, Any]:
    """Return a result with its images and maps, ready for JSON."""
    views = result.evidence.views
    labels = {*(result.probabilities or ()), *(label for view in views for label in view.maps)}
    for vote in result.votes or ():
        labels.update(vote.probabilities or (), [vote.label] if vote.label else [])
    return {
        **result.model_dump(mode="json"),
        **worklist_row(result),
        "group_text": triage.GROUPS[triage.group(result)],
        "label_texts": {label: triage.label_text(label) for label in sorted(labels)},
        "map_method": result.evidence.map_method,
        "colours": {
            "maps": colours.COLOUR_MAPS,
            "chosen": colour_map,
            "opacity": colours.DEFAULT_OPACITY,
            "fade_below": colours.FADE_BELOW,
        },
        "views": [_view_data(view) for view in views],
    }


def relevance_bytes(relevance: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Return a map from 0 to 1 in 8 bits."""
    return np.rint(np.nan_to_num(relevance).clip(0, 1) * 255).astype(np.uint8)


def _view_data(view: View) -> dict[str, Any]:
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
                "width": relevance.shape[1],
                "values": base64.b64encode(relevance_bytes(relevance).tobytes()).decode(),
            }
            for label, relevance in view.maps.items()
        ],
    }
