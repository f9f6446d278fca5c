import re

import pytest

from lunglens.reports.run import console
from tests.reports.made import TUBERCULOSIS, broken, open_folder, recording, xray


@pytest.fixture
def printed(tmp_path, capsys):
    def printed(results):
        with open_folder(tmp_path) as folder:
            list(recording(folder, results))
            console.print_table(folder.journal)
        return capsys.readouterr().out

    return printed


@pytest.mark.parametrize("more", [0, 5], ids=["in full", "a line each"])
def test_triage_comes_first_and_causes_share_one_probability(printed, more):
    results = [xray("a", 0.1), broken("b"), xray("c", 0.5), xray("d")]
    text = printed(results + [xray(f"s{n}", 0) for n in range(more)])
    rows = re.findall(r"^ +(\w[\w ]+?) +(\w)\.dcm", text, re.MULTILINE)
    assert rows == [("Flagged", "d"), ("Review", "c"), ("Not screened", "b"), ("Clear", "a")]
    assert ("90%" in text, "36%" in text, "covid" in text.lower()) == (True, False, False)


def test_the_answer_has_room_in_a_narrow_terminal(printed, monkeypatch):
    monkeypatch.setattr(console, "PIPED_WIDTH", 80)
    text = printed([xray("a", 0.5, source="exports/ward-7/chest.dcm"), broken("b")])
    assert "Pneumonia-like opacity not" in text


def test_a_model_of_another_disease_never_says_pneumonia(printed):
    text = printed([xray(f"{n}", n / 10, labels=TUBERCULOSIS) for n in (1, 5, 9)])
    assert ("No tuberculosis" in text, "neumonia" in text) == (True, False)
