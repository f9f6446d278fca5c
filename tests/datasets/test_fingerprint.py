import pytest

from lunglens.datasets import Example
from lunglens.datasets.fingerprint import FILE_NAME, identity, overlap, write_fingerprint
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


def test_a_blank_slice_that_many_scans_share_does_not_make_them_seen(tmp_path):
    for name in "abcd":
        example(tmp_path / name / "0.png", "blank")
        example(tmp_path / name / "1.png", name)
    scans = [Example(path=tmp_path / name) for name in "abcd"]
    write_fingerprint(tmp_path, scans[:1])
    assert overlap(tmp_path, scans) == scans[:1]


def test_a_scan_is_its_slices_in_order_even_behind_a_link(tmp_path):
    def written(*slices):
        for number, content in enumerate(slices, 9):
            example(tmp_path / f"real/{number}.png", content)
        return identity([Example(path=tmp_path / "scan")])

    (tmp_path / "scan").mkdir()
    (tmp_path / "scan/series").symlink_to(tmp_path / "real")
    first = written("a", "b")
    example(tmp_path / "real/.DS_Store", "")
    assert first == written("a", "b")
    assert len({first, written("b", "a"), written("a", "c"), written("a", "b", "b")}) == 4


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    examples = [example(tmp_path / "a", "abc")]
    (tmp_path / FILE_NAME).write_text(VERSION_1)
    assert overlap(tmp_path, examples) == examples
    (tmp_path / FILE_NAME).write_text(VERSION_1.replace(": 1", ": 2"))
    with pytest.raises(ModelError, match="newer"):
        overlap(tmp_path, examples)
