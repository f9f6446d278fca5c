"""One pass over the images, keeping of each only what the audit needs."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lunglens.audit.copies import SIDE
from lunglens.datasets import Example
from lunglens.errors import LungLensError
from lunglens.preprocess import Grey, Preprocessing, prepare, read_picture, resize
from lunglens.study import Kind
from lunglens.system.progress import with_progress
from lunglens.system.workers import Workers

SMALL = Preprocessing(size=16)
LEAST_SIDE = 4 * SIDE  # to which an X-ray may shrink as it is decoded


class Preview(NamedTuple):
    """What the audit keeps of a study. A scan is represented by its middle slice."""

    kind: Kind
    width: int
    height: int
    slices: int
    view: str | None  # these two from DICOM headers
    age_years: float | None
    small: Grey  # 16 x 16, cropped as the manifest says, like a model's input


@dataclass(frozen=True)
class Previews:
    each: list[Preview | LungLensError]
    thumbnails: Grey  # [n, SIDE, SIDE], uncropped; blank where unreadable


@contextmanager
def read_previews(
    examples: Sequence[Example], kind: Kind | None, workers: int | None
) -> Iterator[Previews]:
    """Decode every example once. Thumbnails wait on disk, at 9 kB each."""
    each: dict[int, Preview | LungLensError] = {}
    with tempfile.TemporaryFile() as file:

        def read(indices: Sequence[int], kind: Kind | None) -> None:
            chosen = (examples[index] for index in indices)
            bare = (Example(path=e.path, box=e.box, kind=kind or e.kind) for e in chosen)
            results = with_progress(pool.map(_preview, bare), "Reading", len(indices))
            for index, (_, seen) in zip(indices, results, strict=True):
                preview, pixels = (
                    (seen, bytes(SIDE**2)) if isinstance(seen, LungLensError) else seen
                )
                each[index] = preview
                file.seek(index * SIDE**2)
                file.write(pixels)

        with Workers(workers) as pool:
            read(range(len(examples)), kind)
            # A picture that does not show what it is, is what the rest of its data set is.
            if kind is None and (usual := usual_kind(each.values())):
                unread = [
                    index for index, preview in each.items() if not isinstance(preview, Preview)
                ]
                read([index for index in unread if examples[index].kind is None], usual)
        file.flush()
        thumbnails = np.memmap(file, np.uint8, "r", shape=(len(each), SIDE, SIDE))
        yield Previews(list(each.values()), np.asarray(thumbnails))


def usual_kind(previews: Iterable[Preview | LungLensError]) -> Kind | None:
    kinds = Counter(preview.kind for preview in previews if isinstance(preview, Preview))
    return max(kinds, key=kinds.__getitem__, default=None)


def _preview(example: Example) -> tuple[Preview, bytes]:
    study = example.open()
    grey, (height, width), crop = read_picture(study, SMALL, LEAST_SIDE)
    preview = Preview(
        kind=study.kind,
        width=width,
        height=height,
        slices=study.slice_count,
        view=study.origin.view if study.origin else None,
        age_years=study.origin.age_years if study.origin else None,
        small=prepare(grey, SMALL, crop).pixels,
    )
    return preview, resize(grey, SIDE, SIDE).tobytes()
