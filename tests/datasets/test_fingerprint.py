import pytest

from lunglens.datasets import Example
from lunglens.datasets.fingerprint import FILE_NAME, overlap, write_fingerprint
from lunglens.errors import ModelError

VERSION_1 = '{"format_version": 1, "hashes": ["ba7816bf8f01cfea"]}'  # of the bytes "abc"


def example(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    return Example(path=path, patient="MRN-1")


def test_renamed_files_and_scans_are_recognised(tmp_path):
    example(tmp_path / "scan/0.png", "slice")
    example(tmp_path / "again/IM1", "slice")
    assert overlap(tmp_path, []) is None
    write_fingerprint(tmp_path, [example(tmp_path / "a", "one"), Example(path=tmp_path / "scan")])
    seen = [example(tmp_path / "b", "one"), Example(path=tmp_path / "again")]
    assert overlap(tmp_path, [*seen, example(tmp_path / "c", "two")]) == seen
    assert "MRN" not in (tmp_path / FILE_NAME).read_text()


def test_a_scan_is_seen_through_one_slice_and_an_ensemble_through_its_members(tmp_path):
    example(tmp_path / "scan/1.png", "unseen")
    (member := tmp_path / "member").mkdir()
    write_fingerprint(member, [example(tmp_path / "scan/0.png", "slice")])
    write_fingerprint(tmp_path, [], inherited=[member])
    scans = [Example(path=tmp_path / "scan")]
    assert overlap(tmp_path, scans) == scans


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    examples = [example(tmp_path / "a", "abc")]
    (tmp_path / FILE_NAME).write_text(VERSION_1)
    assert overlap(tmp_path, examples) == examples
    (tmp_path / FILE_NAME).write_text(VERSION_1.replace(": 1", ": 2"))
    with pytest.raises(ModelError, match="newer"):
        overlap(tmp_path, examples)
