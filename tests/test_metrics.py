import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from lunglens import metrics

LABELS = ["normal", "pneumonia", "covid"]


@given(st.integers(0, 10_000))
def test_figures_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    true = np.r_[0, 1, 2, random.integers(3, size=20)]
    predicted = random.integers(random.integers(1, 4), size=len(true))
    scores, patients = random.integers(5, size=len(true)), random.integers(9, size=len(true))

    figures = metrics.class_figures(np.eye(3, dtype=bool)[true], predicted, patients, LABELS)
    for average in ("macro", "weighted"):
        expected = precision_recall_fscore_support(
            true, predicted, average=average, zero_division=0
        )
        found = [getattr(figures[name], average).value for name in ("precision", "recall", "f1")]
        assert found == pytest.approx(expected[:3])
    area = metrics.auroc(true == 2, scores, patients)
    assert area.value == pytest.approx(roc_auc_score(true == 2, scores))
    assert 0 <= area.low <= area.value <= area.high <= 1


def test_more_images_of_the_same_patients_do_not_narrow_an_interval():
    hits, patients = np.arange(60) % 4 > 0, np.arange(60)
    once = metrics.share(hits, patients)
    repeated = metrics.share(np.repeat(hits, 30), np.repeat(patients, 30))
    as_if_apart = metrics.share(np.repeat(hits, 30), np.arange(1800))
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high), abs=0.02)
    assert as_if_apart.high - as_if_apart.low < (once.high - once.low) / 4


def test_few_mistakes_are_not_certainty():
    for right in (39, 40):
        wilson = binomtest(right, 40).proportion_ci(method="wilson")
        found = metrics.share(np.arange(40) < right, range(40))
        assert found.low == pytest.approx(wilson.low, abs=1e-3)
    assert metrics.auroc([0, 0, 0, 1, 1, 1], range(6), range(6)).low < 0.6


def test_a_partial_label_counts_only_where_it_tells():
    truth = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1], [1, 0, 0]], dtype=bool)
    predicted = [1, 2, 2, metrics.NO_ANSWER]
    figures = metrics.class_figures(truth, predicted, range(4), LABELS)
    assert metrics.accuracy(truth, predicted, range(4)).value == 0.5
    assert figures["precision"].per_class["covid"].value == 0.5
    assert figures["precision"].per_class["pneumonia"] is None
    assert figures["recall"].per_class["normal"].value == 0
    assert figures["specificity"].per_class["covid"].value == pytest.approx(1 / 3)


def test_a_score_that_only_knows_the_source_gains_nothing_within_sources():
    source = np.repeat([0, 1], 100)
    positive = np.r_[np.arange(100) < 10, np.arange(100) < 90]
    assert metrics.auroc(positive, source, range(200)).value == pytest.approx(0.9)
    assert metrics.auroc_within_sources(positive, source, range(200), source).auroc.value == 0.5
    assert metrics.auroc_within_sources(source == 1, source, range(200), source) is None


def test_the_bound_within_sources_is_seldom_above_the_true_auroc():
    random, positive = np.random.default_rng(0), np.arange(24) < 12
    shift_for_auroc_07 = 0.7416
    lows = [
        metrics.auroc_within_sources(
            positive, random.normal(size=24) + shift_for_auroc_07 * positive, range(24), [0] * 24
        ).auroc.low
        for _ in range(400)
    ]
    assert np.mean(np.array(lows) > 0.7) <= 0.035


def test_a_paired_difference_is_tighter_than_either_figure():
    first = np.arange(200) < 120
    second = np.arange(200) < 110
    gain = metrics.difference(metrics.mean_of(first), metrics.mean_of(second), range(200))
    assert gain.value == pytest.approx(0.05)
    assert gain.low > 0
    assert metrics.share(first, range(200)).low < second.mean()
