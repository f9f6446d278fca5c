"""Metrics of a forced choice between classes, with full and partial labels.

Truth is a mask [n, classes], since a partial label such as `non-covid` allows several classes.
A prediction is a class index, or NO_ANSWER, which counts as wrong.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel
from scipy import sparse

from lunglens.metrics.arrays import (
    Flags,
    Floats,
    Indices,
    any_class,
    numbered,
    patient_numbers,
    ratio,
)
from lunglens.metrics.bootstrap import (
    Estimate,
    Statistic,
    allowing,
    bootstrap,
    effective_patients,
    estimate,
)
from lunglens.metrics.means import share

NO_ANSWER = -1
CLASS_METRICS = ("precision", "recall", "f1", "specificity", "npv")


class ClassMetric(BaseModel):
    """One metric for each class and averaged over the classes present; None where undefined."""

    per_class: dict[str, Estimate | None]
    macro: Estimate | None
    weighted: Estimate | None


def positives(truth: Flags) -> Flags:
    """Return where a study certainly has a class. Where `truth` is False it certainly has not."""
    return truth & (truth.sum(axis=-1, keepdims=True) == 1)


def is_right(truth: Flags, predicted: ArrayLike) -> Flags:
    return any_class(truth & (np.asarray(predicted)[:, None] == np.arange(truth.shape[1])))


def scored_classes(truth: Flags) -> Flags:
    """Return the labels that hold no narrower one, as masks: the classes that this data has.

    `pneumonia|covid` is one class if no study is labelled `pneumonia` or `covid`.
    """
    labels = truth[np.unique(_label_numbers(truth), return_index=True)[1]]
    return labels[(~(~labels @ labels.T)).sum(axis=1) == 1]


def accuracy(truth: Flags, predicted: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return the share of predictions that the label allows."""
    return share(is_right(truth, predicted), patients)


def macro_f1(truth: Flags, predicted: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Return F1 averaged over the scored classes."""
    return estimate(bootstrap(macro_f1_of(truth, predicted, patients), patients), len(truth))


def macro_f1_of(truth: Flags, predicted: ArrayLike, patients: ArrayLike | None = None) -> Statistic:
    confusion = _Confusion(truth, predicted, patients)

    def statistic(weights: Floats, unseen: float = 0) -> Floats:
        return confusion(weights, unseen)[:, CLASS_METRICS.index("f1"), -2]

    return statistic


def class_metrics(
    truth: Flags,
    predicted: ArrayLike,
    patients: ArrayLike,
    labels: Sequence[str],
    true_names: Sequence[str] = (),
) -> dict[str, ClassMetric]:
    """Return each of CLASS_METRICS, with each class taken against the rest.

    A partial label that is scored as a class takes its name from `true_names`, one for each study.
    """
    confusion, names = _Confusion(truth, predicted, patients), list(labels)
    for mask in confusion.classes[len(labels) :]:
        study = (truth == mask).all(axis=1).argmax()
        names.append(true_names[study] if true_names else "|".join(np.compress(mask, labels)))
    bounded, found = bootstrap(confusion, patients), {}
    for row, (name, counts) in enumerate(zip(CLASS_METRICS, confusion.counts, strict=True)):
        *each, macro, weighted = (
            estimate(bounded[:, row, column], round(count))
            for column, count in enumerate([*counts, len(truth), len(truth)])
        )
        per_class = dict(zip(names, each, strict=True))
        found[name] = ClassMetric(per_class=per_class, macro=macro, weighted=weighted)
    return found


class _Confusion:
    """The statistic [draws, CLASS_METRICS, classes + 2]; last come the macro and weighted means."""

    def __init__(self, truth: Flags, predicted: ArrayLike, patients: ArrayLike | None) -> None:
        answers, patient = np.asarray(predicted), patient_numbers(patients, len(truth))
        # Studies with the same label and answer count alike, so a draw only tallies each pair.
        pairs = _label_numbers(truth) * (truth.shape[1] + 1) + answers
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        self.tally = sparse.csr_array((np.ones(len(truth)), (patient, pair)))
        self.classes, cells = _cells(truth[first], answers[first])
        self.cells = sparse.csr_array(cells.reshape(len(first), -1))
        below = self.tally @ sparse.csr_array(cells[:, 1].reshape(len(first), -1))
        self.patients = effective_patients(below).reshape(cells.shape[2:])
        named, having, _, lacking, denied = below.sum(axis=0).reshape(cells.shape[2:])
        self.counts = [named, having, (named + having) / 2, lacking, denied]

    def __call__(self, weights: Floats, unseen: float = 0) -> Floats:
        sums = (weights @ self.tally @ self.cells).reshape(len(weights), 2, *self.patients.shape)
        rates, support = ratio(sums[:, 0], sums[:, 1]), sums[:, 1, 1:2]
        plain = _class_metrics(rates, rates)
        moved = _class_metrics(rates, allowing(rates, unseen, self.patients)) if unseen else plain
        counted = np.isfinite(plain)
        counted[:, 0] = True  # a class that is never named has precision 0, as in scikit-learn
        plain = np.nan_to_num(plain)
        shifts, means = np.nan_to_num(moved) - plain, []
        for part in (counted * (support > 0), counted * support):
            # The classes' errors are independent, so their allowances add as standard errors do.
            shift = np.sign(unseen) * np.linalg.norm(part * shifts, axis=2)
            means.append(ratio((part * plain).sum(axis=2) + shift, part.sum(axis=2)))
        return np.concatenate([moved, np.stack(means, axis=2)], axis=2)


def _label_numbers(truth: Flags) -> Indices:
    packed = np.ascontiguousarray(np.packbits(truth, axis=1))
    return numbered(packed.view(f"V{packed.shape[1]}")[:, 0])


def _cells(truth: Flags, answers: Indices) -> tuple[Flags, Floats]:
    """Return the classes, and each study's part in five rates: [n, (above, below), 5, classes].

    They are precision, recall, recall among the certain, specificity and NPV.
    A study counts for the class that it was given if its label allows that. Otherwise it counts
    in equal parts for the scored classes within its label, so that none is dropped.
    """
    scored = scored_classes(truth)
    single = np.eye(truth.shape[1], dtype=bool)
    classes = np.concatenate([single, scored[scored.sum(axis=1) > 1]])
    present = (classes[:, None] == scored).all(axis=2).any(axis=1)
    right, answered = is_right(truth, answers)[:, None], (answers != NO_ANSWER)[:, None]
    named = classes.T[answers] & answered
    within = ~(~truth @ classes.T) & present
    has = np.where(right & any_class(within & named)[:, None], within & named, within)
    certain = within & (truth.sum(axis=1, keepdims=True) == classes.sum(axis=1))
    lacks = ~(truth @ classes.T)
    has = has / has.sum(axis=1, keepdims=True)
    # A class that occurs only inside partial labels has no known cases to be right about.
    known = present | lacks.all(axis=0)
    tp, fp = has * right, named & ~right & known
    tn = ((1 - has) * answered - fp) * known
    above = [tp, tp, certain & right, lacks & ~named & answered, tn]
    below = [tp + fp, has, certain, lacks, tn + has * (answered & ~right)]
    return classes, np.moveaxis(np.array([above, below], dtype=np.float64), 2, 0)


def _class_metrics(rates: Floats, moved: Floats) -> Floats:
    """Turn the rates of `_cells` into CLASS_METRICS, given them without and with an allowance."""
    # Calling `pneumonia|covid` covid is right, but shows nothing of finding covid: partial labels
    # may lower a class's recall, never raise it.
    plain_recall, recall = (np.fmin(each[:, 1], each[:, 2]) for each in (rates, moved))
    f1 = _harmonic_mean(moved[:, 0], recall)
    if (moved < rates).any():  # a hit raises both rates, but a mistake lowers only one
        f1 = np.fmin(_harmonic_mean(moved[:, 0], plain_recall), _harmonic_mean(rates[:, 0], recall))
    return np.stack([moved[:, 0], recall, f1, moved[:, 3], moved[:, 4]], axis=1)


def _harmonic_mean(first: Floats, second: Floats) -> Floats:
    """It is 0 if either is 0, even where the other is undefined."""
    return np.where((first == 0) | (second == 0), 0, ratio(2 * first * second, first + second))
