"""Which of a model's classes each example may belong to."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lunglens.datasets.example import Example
from lunglens.errors import DataError
from lunglens.labels import LabelSchema
from lunglens.labels.spelling import allowed_classes


def label_mask(examples: Sequence[Example], schema: LabelSchema) -> NDArray[np.bool_]:
    """Return, for each example, the classes that it may belong to. Raises DataError."""
    rows, names = {}, schema.names
    for label in {example.label for example in examples}:
        allowed = allowed_classes(label, schema) if label else set()
        rows[label] = [name in allowed for name in names]
    if misfits := [example for example in examples if not any(rows[example.label])]:
        raise DataError(_misfit_message(misfits, names))
    mask = np.array([rows[example.label] for example in examples], dtype=bool)
    return mask.reshape(len(examples), len(names))


def _misfit_message(misfits: list[Example], labels: Sequence[str]) -> str:
    lines = [f"Some labels fit none of the classes {', '.join(labels)}:"]
    for label in dict.fromkeys(example.label for example in misfits[:1000]):
        first, *rest = (example for example in misfits if example.label == label)
        where = f"row {first.row}" if first.row else str(first.path)
        what = f"'{label}'" if label else "no label"
        lines.append(f"  {what}: {where}" + (f" and {len(rest):,} more" if rest else ""))
        if label == "positive":
            lines.append("  'positive' does not say for what. If it means COVID-19, write 'covid'.")
    lines.append("Rename them or take them out. 'a|b' stands for either of two classes.")
    return "\n".join(lines)
