"""The tables of CheXpert and NIH ChestX-ray14, put into a manifest's form."""

import re
from dataclasses import replace

from lunglens.datasets.example import Example
from lunglens.datasets.findings import finding_name
from lunglens.datasets.manifest import FINDING_PREFIX, examples_of
from lunglens.datasets.tables import Table, read_text

CHEXPERT_FINDINGS = frozenset(
    {
        *("no finding", "enlarged cardiomediastinum", "cardiomegaly", "lung opacity"),
        *("lung lesion", "edema", "consolidation", "pneumonia", "atelectasis", "pneumothorax"),
        *("pleural effusion", "pleural other", "fracture", "support devices"),
    }
)
FEWEST_FINDINGS = 3  # a table with the columns covid and pneumonia is something else
NIH_LISTS = {"train_val_list.txt": "train", "test_list.txt": "test"}


def is_chexpert(table: Table) -> bool:
    has_findings = len(CHEXPERT_FINDINGS & set(map(finding_name, table.columns))) >= FEWEST_FINDINGS
    return "path" in table.columns and "label" not in table.columns and has_findings


def is_nih(table: Table) -> bool:
    return {"image_index", "finding_labels"} <= set(table.columns)


def read_chexpert(table: Table) -> tuple[list[Example], list[str]]:
    """Return the frontal views, and a note on the lateral ones."""
    folder = table.path.parent.resolve()
    findings = [name for name in table.columns if finding_name(name) in CHEXPERT_FINDINGS]
    table = table.renamed({"ap/pa": "view", **{name: FINDING_PREFIX + name for name in findings}})
    frontal = []
    has_top: dict[str, bool] = {}
    for row in table.rows:
        path = row.cells["path"].replace("\\", "/")
        side = row.cells.get("frontal/lateral") or path.rpartition("/")[2]
        if re.search(r"(^|_)lateral\b", side, re.IGNORECASE):
            continue
        # The table lies inside the folder that its paths start with, unless it has been moved.
        top, _, rest = path.partition("/")
        if top.lower().startswith("chexpert"):
            if top not in has_top:
                has_top[top] = (folder / top).is_dir()
            row.cells["path"] = path if has_top[top] else rest
        if patient := re.search(r"(?<![^/])patient\d+(?=/)", path):
            row.cells.setdefault("patient", patient[0])
        frontal.append(row)
    lateral = len(table.rows) - len(frontal)
    notes = [f"{table.path.name}: {lateral:,} lateral views are left out."] if lateral else []
    return _labelled(examples_of(replace(table, rows=frontal), folder, "xray")), notes


def read_nih(table: Table) -> list[Example]:
    """The images lie in `images`, or in the twelve folders that the archives unpack to."""
    folder = table.path.parent.resolve()
    table = table.renamed({"image_index": "path", "finding_labels": "findings"})
    patterns = ("images*/*.*", "images*/images*/*.*")
    places = {file.name: str(file) for pattern in patterns for file in folder.glob(pattern)}
    splits = {
        name: split
        for listing, split in NIH_LISTS.items()
        if (folder / listing).is_file()
        for name in read_text(folder / listing).split()
    }
    for _, cells in table.rows:
        cells.setdefault("split", splits.get(cells["path"], ""))
        cells["path"] = places.get(cells["path"], cells["path"])
    return _labelled(examples_of(table, folder, "xray"))


def _labelled(examples: list[Example]) -> list[Example]:
    """Add the one label that screening needs."""

    def label(example: Example) -> str:
        pneumonia = example.findings.get("pneumonia")
        if pneumonia in (1, -1):
            return "pneumonia" if pneumonia == 1 else "other|pneumonia"
        return "normal" if example.findings.get("no finding") == 1 else "other"

    return [replace(example, label=label(example)) for example in examples]
