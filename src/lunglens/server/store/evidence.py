"""A result's images and maps as one safetensors blob, for the database."""

import json
from dataclasses import fields

import numpy as np
from safetensors.numpy import load, save

from lunglens.result import Evidence, View

PLAIN_FIELDS = [field.name for field in fields(View) if field.name not in ("jpeg", "maps")]


def pack(evidence: Evidence) -> bytes:
    """Keep what the viewer, the heatmap and the DICOM objects are made from."""
    arrays, outlines = {}, []
    for index, view in enumerate(evidence.views):
        arrays[f"{index}"] = np.frombuffer(view.jpeg, np.uint8)
        for label, relevance in view.maps.items():
            arrays[f"{index}/{label}"] = np.ascontiguousarray(relevance)
        outlines.append(
            {name: getattr(view, name) for name in PLAIN_FIELDS} | {"maps": [*view.maps]}
        )
    outline = json.dumps({"views": outlines, "map_method": evidence.map_method}, default=float)
    return save({**arrays, "outline": np.frombuffer(outline.encode(), np.uint8)})


def unpack(content: bytes) -> Evidence:
    arrays = load(content)
    outline = json.loads(arrays["outline"].tobytes())
    views = []
    for index, view in enumerate(outline["views"]):
        view["jpeg"] = arrays[f"{index}"].tobytes()
        view["maps"] = {label: arrays[f"{index}/{label}"] for label in view["maps"]}
        view["region"] = tuple(view["region"])
        views.append(View(**view))
    return Evidence(views=tuple(views), map_method=outline["map_method"])
