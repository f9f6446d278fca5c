"""audit.html: one file that needs no network."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.audit.schema import Audit
from lunglens.audit.shortcuts import MOST_CLASSES, margins, thumbnail
from lunglens.audit.thumbnails import Preview, Previews
from lunglens.datasets import Example
from lunglens.reports.overlay import as_png
from lunglens.reports.pages import data_uri, render

MOST_LISTED = 60  # in each section; audit.json has all
MOST_AVERAGED = 2000  # images of a label


def audit_page(audit: Audit, examples: Sequence[Example], previews: Previews) -> str:
    by_label = defaultdict(list)
    for index, (example, preview) in enumerate(zip(examples, previews.each, strict=True)):
        if example.label and isinstance(preview, Preview):
            by_label[example.label].append(index)
    labels = sorted(audit.labels, key=lambda label: -audit.labels[label])[:MOST_CLASSES]
    averages = {
        label: _picture(previews.thumbnails[rows[:: 1 + len(rows) // MOST_AVERAGED]].mean(axis=0))
        for label in labels
        if (rows := by_label[label])
    }
    small = next(preview.small for preview in previews.each if isinstance(preview, Preview))
    return render(
        "audit/templates/audit.html",
        audit=audit,
        labels=labels or ["no label"],
        classes=list(dict.fromkeys(name for found in audit.shortcuts for name in found.auroc)),
        averages=averages,
        cues={"thumbnails": _picture(thumbnail(small)), "margins": _picture(margins(small))},
        picture_of=lambda entry: _picture(previews.thumbnails[entry.index]),
        most=MOST_LISTED,
    )


def _picture(grey: NDArray[Any]) -> str:
    return data_uri(as_png(Image.fromarray(grey.astype(np.uint8))))
