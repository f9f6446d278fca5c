"""What the reading tests compare: the pixels that a model would get."""

from pathlib import Path

import numpy as np

from lunglens.preprocess import Preprocessing, prepare, to_grey
from lunglens.read import find_studies, open_study
from lunglens.study import LeftOut, Rejected, Study

SETTINGS = Preprocessing(size=96)
# Encodings of RAMP that no installed library writes, made with imagecodecs and tifffile.
SAMPLES = Path(__file__).parent / "samples"
RAMP = np.add.outer(40 * np.arange(32), 7 * np.arange(48)).astype(np.uint16)


def decoded(study, indices=None):
    return np.array(list(study.slices(indices or range(study.slice_count))))


def prepared(study, indices=None):
    study = study if isinstance(study, Study) else open_study(study)
    greys = (to_grey(image, study.units, SETTINGS) for image in decoded(study, indices))
    return np.array([prepare(grey, SETTINGS).pixels for grey in greys], int)


def assert_same(study, expected, within=0):
    actual = prepared(study)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= within


def found(*paths, kind=None):
    """Return the studies, the rejected and the left out."""
    items = list(find_studies(paths, kind=kind))
    return tuple([i for i in items if isinstance(i, part)] for part in (Study, Rejected, LeftOut))


def only_rejected(*paths, kind=None):
    studies, (rejected,), _ = found(*paths, kind=kind)
    assert not studies
    return rejected
