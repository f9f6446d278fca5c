"""The measured results on a model's card."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lunglens.datasets import Example
from lunglens.evaluation.predictions import Predictions, in_scope, predict
from lunglens.evaluation.results.key_metrics import key_metrics, pairs
from lunglens.metrics import Estimate
from lunglens.models.folder import open_model
from lunglens.models.spec import Metric


def card_metrics(
    model_dir: str | Path, examples: Sequence[Example], data_name: str
) -> list[Metric]:
    """Screen the examples, and return the key metrics for all of them and for each source."""
    model = open_model(model_dir)
    scoped = [example for example in examples if in_scope(example, model.spec.label_schema)]
    return metrics_of(predict(model, scoped), data_name) if scoped else []


def metrics_of(everything: Predictions, data_name: str) -> list[Metric]:
    """Return the key metrics for all of the predictions and for each source."""
    sources = np.unique(everything.sources).tolist()
    parts = {data_name: key_metrics(everything)} if len(sources) > 1 else {}
    for source in sources:
        title = f"{data_name}, {source}" if len(sources) > 1 else data_name
        parts[title] = _of_one_source(everything.only(everything.sources == source))
    return [
        Metric(name=name, data=data, **estimate.model_dump())
        for data, estimates in parts.items()
        for name, estimate in estimates.items()
    ]


def left_out_title(source: str) -> str:
    return f"{source}, by a model that never saw that source"


def _of_one_source(predictions: Predictions) -> dict[str, Estimate]:
    """Add disease against disease, which across sources would only measure the sources."""
    areas = {
        f"AUROC, {pair.name}": area
        for pair in pairs(predictions, predictions.schema.is_finding)
        if (area := pair.auroc(predictions))
    }
    return key_metrics(predictions) | areas
