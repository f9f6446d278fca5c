"""audit.html: one file that needs no network."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lunglens.audit.schema import Audit
from lunglens.audit.shortcuts import MOST_CLASSES, margins, thumbnail
from lunglens.audit.thumbnails import Look, Looks
from lunglens.datasets import Example
from lunglens.reports.overlay import as_png
from lunglens.reports.pages import data_uri, render

MOST_LISTED = 60  # in each section; audit.json has all
MOST_AVERAGED = 2000  # images of a label


def audit_page(audit: Audit, examples: Sequence[Example], looks: Looks) -> str:
    by_label = defaultdict(list)
    for index, (example, look) in enumerate(zip(examples, looks.each, strict=True)):
        if example.label and isinstance(look, Look):
            by_label[example.label].append(index)
    labels = sorted(audit.labels, key=lambda label: -audit.labels[label])[:MOST_CLASSES]
    averages = {
        label: _picture(looks.thumbnails[rows[:: 1 + len(rows) // MOST_AVERAGED]].mean(axis=0))
        for label in labels
        if (rows := by_label[label])
    }
    glimpse = next(look.glimpse for look in looks.each if isinstance(look, Look))
    return render(
        "audit/templates/audit.html",
        audit=audit,
        labels=labels or ["no label"],
        classes=list(dict.fromkeys(name for found in audit.shortcuts for name in found.auroc)),
        averages=averages,
        cues={"thumbnails": _picture(thumbnail(glimpse)), "margins": _picture(margins(glimpse))},
        picture_of=lambda entry: _picture(looks.thumbnails[entry.index]),
        most=MOST_LISTED,
    )


def _picture(grey: NDArray[Any]) -> str:
    return data_uri(as_png(Image.fromarray(grey.astype(np.uint8))))
