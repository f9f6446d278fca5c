from dataclasses import replace

import numpy as np
from tests.screening.test_refusal import SAMPLE

from lunglens.datasets import load_dataset
from lunglens.models.folder import open_model
from lunglens.ood.features import AS_IT_LIES
from lunglens.ood.file import GUARD_FILE
from lunglens.ood.fitting import FEWEST_IMAGES, MOST_IMAGES, _spread, add_detector
from lunglens.ood.input_check import judge_for
from lunglens.preprocess import resize
from lunglens.training.data.examples import TrainingSet
from lunglens.training.recipes.schema import Recipe
from tests import phantoms
from tests.training.planted import SMALL

SIDE = SMALL["size"]


def chests(count, first=500):
    return np.stack(
        [resize(phantoms.xray((72, 64), seed=first + n), SIDE, SIDE) for n in range(count)]
    )


def examples(planted, count, **fields):
    example = load_dataset(planted).examples[0]
    return [replace(example, patient=str(n), **{"split": "train"} | fields) for n in range(count)]


def guard_for(folder, examples, images, **settings):
    data = TrainingSet(examples=examples, stages=["target"] * len(examples))
    return add_detector(folder, Recipe(**settings), data, images)


def test_training_leaves_a_small_guard_that_knows_its_own_kind(learned):
    model = open_model(learned)
    assert (model.path / GUARD_FILE).stat().st_size < 500_000
    assert all(judge_for(model)(image) == (None, AS_IT_LIES) for image in chests(30))
    assert judge_for(model)(phantoms.lung_window(phantoms.ct(size=SIDE)[10])).refusal


def test_an_adapted_model_keeps_its_parents_guard(planted, tmp_path):
    parent = open_model(SAMPLE)
    record = guard_for(tmp_path, examples(planted, 10), chests(10), start_from=str(SAMPLE))
    assert record == parent.spec.guard
    assert (tmp_path / GUARD_FILE).read_bytes() == (parent.path / GUARD_FILE).read_bytes()


def test_a_model_adapted_to_images_that_its_parent_refuses_gets_its_own(planted, tmp_path):
    slices = phantoms.lung_window(phantoms.ct(FEWEST_IMAGES, SIDE))
    record = guard_for(tmp_path, examples(planted, len(slices)), slices, start_from=str(SAMPLE))
    assert record.images == len(slices)


def test_too_few_images_give_no_guard_and_test_images_do_not_count(planted, tmp_path):
    few = examples(planted, FEWEST_IMAGES - 1) + examples(planted, 5, split="test")
    assert guard_for(tmp_path, few, chests(len(few))) is None
    assert not list(tmp_path.iterdir())


def test_a_large_source_does_not_crowd_out_a_small_one(planted):
    both = examples(planted, 3 * MOST_IMAGES, source="large") + examples(
        planted, 50, source="small"
    )
    chosen = _spread(TrainingSet(examples=both), list(range(len(both))), np.random.default_rng(0))
    assert len(chosen) == MOST_IMAGES
    assert sum(both[index].source == "small" for index in chosen) == 50
