"""The plots of an evaluation, as PNG."""

from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import precision_recall_curve, roc_curve

from lunglens.evaluation.predictions import Predictions
from lunglens.evaluation.results.key_metrics import Contrast, against_rest, main_contrasts
from lunglens.evaluation.results.summary import probability_bins, with_probabilities

FEWEST_FOR_TSNE = 10
PERPLEXITY = 30
MOST_IN_LEGEND = 12


class Plot(NamedTuple):
    png: bytes
    caption: str


def curves(predictions: Predictions) -> Iterator[Plot]:
    """Yield the ROC, precision-recall and reliability curves, where the data can show them."""
    separable = [name for name in predictions.schema.findings if [name] in predictions.groups]
    each_class = [against_rest(predictions, name) for name in separable]
    every = main_contrasts(predictions) + (each_class if len(predictions.labels) > 2 else [])
    contrasts = [
        each
        for each in {each.name: each for each in every}.values()
        if each.first[each.among].any() and each.second[each.among].any()
    ]
    if not contrasts:
        return
    roc = _unit_square("1 - specificity", "Sensitivity", diagonal=True)
    recall = _unit_square("Recall", "Precision", diagonal=False)
    for each in contrasts:
        truth, scores = each.first[each.among], each.scores[each.among]
        roc.plot(*roc_curve(truth, scores)[:2], label=_plain(each.name))
        precisions, recalls, _ = precision_recall_curve(truth, scores)
        recall.step(recalls, precisions, where="post", label=_plain(each.name))
    yield _finished(roc, "ROC curves, by image.")
    yield _finished(recall, "Precision and recall, at this data's own mix of labels.")
    if with_probabilities(predictions).any():
        yield _reliability(contrasts)


def feature_maps(predictions: Predictions) -> Iterator[Plot]:
    """Yield the t-SNE of the features before the head, by label and then by source."""
    kept = [i for i, answer in enumerate(predictions.answers) if answer.features is not None]
    features = np.array([predictions.answers[position].features for position in kept])
    if len(kept) < FEWEST_FOR_TSNE or features[0].size < 2 or not np.ptp(features, axis=0).any():
        return
    tsne = TSNE(perplexity=min(PERPLEXITY, (len(kept) - 1) / 3), max_iter=500, random_state=0)
    points = tsne.fit_transform(features)
    labels = np.array([predictions.examples[position].label for position in kept])
    yield _scatter(points, labels, f"t-SNE of the features of {len(kept):,} studies, by label.")
    if len(set(sources := predictions.sources[kept])) > 1:
        caption = "The same points by source. If sources part as labels do, suspect a shortcut."
        yield _scatter(points, sources, caption)


def _reliability(contrasts: list[Contrast]) -> Plot:
    axes = _unit_square("Stated probability", "Share that had it", diagonal=True)
    for each in contrasts:
        truth, probabilities = each.first[each.among], each.scores[each.among]
        bins = np.unique(probability_bins(probabilities), return_inverse=True)[1]
        sizes = np.bincount(bins)
        stated, seen = (np.bincount(bins, values) / sizes for values in (probabilities, truth))
        axes.plot(stated, seen, linewidth=1, label=_plain(each.name))
        axes.scatter(stated, seen, s=6 + 200 * sizes / sizes.sum())
    return _finished(axes, "Calibration. A larger dot holds more studies.")


def _scatter(points: np.ndarray, names: np.ndarray, caption: str) -> Plot:
    axes = _axes()
    axes.set(xticks=[], yticks=[])
    for name in np.unique(names):
        across, up = points[names == name].T
        axes.scatter(across, up, s=10, alpha=0.7, linewidths=0, label=_plain(name))
    return _finished(axes, caption)


def _plain(text: str) -> str:
    """Matplotlib reads dollar signs as mathematics, and hides names that start with a line."""
    return text.replace("$", r"\$").lstrip("_")


def _axes() -> Axes:
    return Figure(figsize=(4, 4), dpi=130, layout="constrained").subplots()


def _unit_square(across: str, up: str, *, diagonal: bool) -> Axes:
    axes = _axes()
    axes.set(xlabel=across, ylabel=up, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    axes.spines[["top", "right"]].set_visible(False)
    if diagonal:
        axes.plot([0, 1], [0, 1], color="0.75", linewidth=1, linestyle="--")
    return axes


def _finished(axes: Axes, caption: str) -> Plot:
    figure, file = axes.figure.figure, BytesIO()
    if len(axes.get_legend_handles_labels()[1]) <= MOST_IN_LEGEND:
        figure.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
    figure.savefig(file, format="png")
    return Plot(file.getvalue(), caption)
