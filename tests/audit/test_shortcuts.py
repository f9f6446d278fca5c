from pathlib import Path

import numpy as np
import pytest

from lunglens.audit.shortcuts import CUES, find_shortcuts
from lunglens.audit.thumbnails import Preview
from lunglens.datasets import Example


def strengths(planted=None, images_each=1):
    """Draw every cue at random for each patient, but for the one that follows the label."""
    random, examples, previews = np.random.default_rng(0), [], []
    for patient in range(120):
        ill = patient % 3 == 0
        on = {cue: ill if cue == planted else random.random() < 0.5 for cue in CUES}
        small = random.integers(100, size=(16, 16), dtype=np.uint8)
        small[6:10, 4:8] += np.uint8(100 * on["thumbnails"])
        small[0, :2] += np.uint8(150 * on["margins"])
        example = Example(
            path=Path(str(patient)),
            label="covid" if ill else "normal",
            source="north" if on["source"] else "south",
            columns={
                "view": "AP" if on["view"] else "pa",
                "age": f"0{random.integers(20, 50) + 30 * on['age']}Y",
                "sex": "Female" if on["sex"] else "M",
            },
        )
        width, length = 500 + on["image size"], random.integers(20, 40) + 20 * on["scan length"]
        examples += [example] * images_each
        previews += [Preview("ct-scan", width, 500, length, None, None, small)] * images_each
    found = find_shortcuts(examples, previews, np.repeat(np.arange(120), images_each))
    return {shortcut.cue: shortcut.strength for shortcut in found}


@pytest.mark.parametrize("cue", CUES)
def test_a_planted_shortcut_is_found_and_no_other(cue):
    found = strengths(cue)
    assert found.pop(cue) == "strong"
    if cue == "margins":
        del found["thumbnails"]  # they include the margins
    assert set(found.values()) == {"not shown"}


def test_recognising_a_patient_is_no_shortcut():
    assert strengths(images_each=5) == dict.fromkeys(CUES, "not shown")
