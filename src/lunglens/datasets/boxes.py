"""Lesion boxes: a table with one box a row, and any number of rows an image."""

from collections import defaultdict
from pathlib import Path

from lunglens.datasets.manifest import PATH_ALIASES, box_columns, locate, read_box
from lunglens.datasets.tables import read_table
from lunglens.errors import DataError
from lunglens.study import Box


def load_boxes(path: str | Path) -> dict[Path, list[Box]]:
    """Return each image's boxes, keyed as `Example.path` is. Raises DataError."""
    table = read_table(Path(path), ["path"], PATH_ALIASES)
    if not (names := box_columns(table.columns)):
        raise DataError(f"{path} needs the columns x, y, width, height or xmin, ymin, xmax, ymax.")
    folder, boxes = table.path.parent.resolve(), defaultdict(list)
    for row, cells in table.rows:
        image = table.problems.checked(row, locate, folder, cells["path"])
        if (box := table.problems.checked(row, read_box, cells, names)) and image:
            boxes[image[0]].append(box)
    table.problems.raise_if_any()
    return dict(boxes)
