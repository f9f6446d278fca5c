import csv
import json

from typer.testing import CliRunner

from lunglens.cli import app
from lunglens.datasets import load_dataset
from tests import phantoms
from tests.audit.chests import altered, chest


def audit(data, out, *options):
    result = CliRunner().invoke(
        app, ["audit", str(data), "--out", str(out), *options], catch_exceptions=False
    )
    return result, json.loads((out / "audit.json").read_text(encoding="utf-8"))


def paths(found):
    return {frozenset(study["path"] for study in item["studies"]) for item in found}


def test_leaks_fail_the_audit_and_the_manifest_that_it_writes_passes(tmp_path):
    rows = ["path,label,patient,split,source"]
    for n in range(16):
        phantoms.write_picture(tmp_path / f"{n}.png", chest(n))
        label, split = ("covid", "<script>")[n % 2], "train" if n < 12 else "test"
        rows.append(f"{n}.png,{label},MRN{n % 15},{split},north")
    phantoms.write_picture(tmp_path / "copy.png", altered(chest(3)))
    (tmp_path / "cut.png").write_bytes((tmp_path / "1.png").read_bytes()[:200])
    rows += ["copy.png,covid,,test,south", "cut.png,covid,,train,south"]
    (tmp_path / "data.csv").write_text("\n".join(rows))

    result, report = audit(tmp_path / "data.csv", tmp_path / "first")
    assert result.exit_code == 1
    assert "MRN" not in result.output
    assert paths(report["patient_leaks"]) == {frozenset({"0.png", "15.png"})}
    assert paths(report["duplicates"]) == {frozenset({"3.png", "copy.png"})}
    assert report["duplicates"][0]["labels_conflict"]
    assert [fault["study"]["row"] for fault in report["unreadable"]] == [19]
    page = (tmp_path / "first/audit.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script>" not in page

    mended = tmp_path / "first" / report["manifest"]
    result, report = audit(mended, tmp_path / "second")
    assert (result.exit_code, report["studies"], len(report["duplicates"])) == (0, 18, 1)
    before, after = (load_dataset(path).examples for path in (tmp_path / "data.csv", mended))
    moved = {a.path.stem for a, b in zip(before, after, strict=True) if a.split != b.split}
    assert moved <= {"0", "15", "3", "copy"}


def test_neighbouring_slices_are_no_copies_and_a_split_is_saved(tmp_path):
    for n in range(6):
        for k in range(3):
            path = tmp_path / f"data/{('covid', 'normal')[n % 2]}/p{n}/{k}.png"
            phantoms.write_picture(path, chest(n) + k)
    result, report = audit(tmp_path / "data", tmp_path / "out", "--as", "ct-slice")
    assert (result.exit_code, report["duplicates"]) == (0, [])
    saved = load_dataset(tmp_path / "out" / report["manifest"]).examples
    assert len({(example.patient, example.split) for example in saved}) == 6
    assert {example.split for example in saved} == {"train", "val", "test"}


def test_a_slice_that_does_not_show_its_kind_is_read_like_the_rest(shared, tmp_path):
    slices = sorted((shared / "data/ct/soares/covid/C0523").glob("[345]?.jpg"))
    (tmp_path / "data.csv").write_text("path,label\n" + "".join(f"{s},covid\n" for s in slices))
    _, report = audit(tmp_path / "data.csv", tmp_path)
    assert (report["studies"], report["unreadable"]) == (30, [])


def test_real_radiographs_show_their_known_copies_and_the_source_shortcut(shared, tmp_path):
    result, report = audit(shared / "data/xray/all.csv", tmp_path)
    with (shared / "data/xray/duplicates.csv").open() as file:
        known = {frozenset(row.values()) for row in csv.DictReader(file)}
    assert paths(report["duplicates"]) == known
    assert sum(found["labels_conflict"] for found in report["duplicates"]) == 17
    first = report["shortcuts"][0]
    assert (first["cue"], first["strength"], first["best_class"]) == ("source", "strong", "covid")
    assert result.exit_code == 0
