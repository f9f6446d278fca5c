"""An ensemble's majority."""

from collections.abc import Collection, Sequence

import numpy as np

from lunglens.decide.calibration import Floats
from lunglens.decide.decision import ASK_A_PERSON, Ruling
from lunglens.labels import LabelSchema, in_words


def majority(ballots: Sequence[Collection[str]], labels: Sequence[str]) -> list[str]:
    """Return the labels that no majority rules out. A ballot holds the labels that it leaves.

    One label is left only if more than half of the ballots name it alone.
    """
    left = [name for name in labels if 2 * sum(name in each for each in ballots) >= len(ballots)]
    alone = sum(list(each) == left for each in ballots)
    return left if len(left) > 1 or (left and 2 * alone > len(ballots)) else list(labels)


def vote_logits(
    choices: Sequence[str | None], probabilities: Floats, labels: Sequence[str]
) -> Floats:
    """Return logits that follow the count of votes; the members' probabilities break a tie."""
    votes = np.array([choices.count(label) for label in labels])
    return np.log(votes + (probabilities.mean(axis=0) + 1) / 4)


def vote_ruling(ballots: Sequence[list[str]], logits: Floats, schema: LabelSchema) -> Ruling:
    """Return the majority's answer, for an ensemble without a calibration."""
    left = majority(ballots, schema.names)
    choice = max(left, key=lambda name: logits[schema.names.index(name)])
    if len(left) == 1:
        count = f"{ballots.count(left)} of {len(ballots)}"
        return Ruling(left, choice, f"{count} models vote for: {schema.words(left)}.")
    names = in_words([schema.words([name]) for name in left])
    return Ruling(left, choice, f"No majority decides between {names}; {ASK_A_PERSON}")
