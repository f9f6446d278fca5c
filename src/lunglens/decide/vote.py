"""An ensemble's majority."""

from collections.abc import Collection, Sequence

import numpy as np

from lunglens.decide.calibration import Floats


def majority(ballots: Sequence[Collection[str]], labels: Sequence[str]) -> list[str]:
    """Return the labels that no majority rules out. A ballot holds the labels that it leaves.

    One label is left only if more than half of the ballots name it alone.
    """
    left = [name for name in labels if 2 * sum(name in each for each in ballots) >= len(ballots)]
    alone = sum(list(each) == left for each in ballots)
    return left if len(left) > 1 or (left and 2 * alone > len(ballots)) else list(labels)


def vote_logits(choices: Sequence[str | None], chances: Floats, labels: Sequence[str]) -> Floats:
    """Return logits that follow the count of votes; the members' mean chances break a tie."""
    votes = np.array([choices.count(label) for label in labels])
    return np.log(votes + (chances.mean(axis=0) + 1) / 4)
