"""What leaves the store: a study as a zip, and readings as labelled data."""

import hmac
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TypeAlias, cast
from zipfile import ZipFile

from pydicom import Dataset

from lunglens.datasets.tables import csv_text
from lunglens.errors import LungLensError
from lunglens.read import open_files
from lunglens.read.files import CHUNK_BYTES
from lunglens.read.sources import header_of
from lunglens.read.walking import IMAGE_SUFFIX
from lunglens.reports.overlay import heatmap_png
from lunglens.server.images import FROM_DISK
from lunglens.server.refusals import Refusal
from lunglens.server.worklist import Kept, Worklist

Entries: TypeAlias = Iterable[tuple[str, bytes | Path]]

PORTABLE = dict.fromkeys(FROM_DISK, "_")  # the characters that some file system forbids
MANIFEST_COLUMNS = ("path", "label", "patient", "sent_as", "model_said", "read_at")
LEFT_OUT = "Readings left out because their images are no longer in the store:\n"


def result_objects(kept: Kept, screened_at: float) -> list[Dataset]:
    """Return a stored result's DICOM objects."""
    from lunglens.reports.dicom import dicom_objects  # highdicom is slow to import

    return dicom_objects(kept.result, kept.sources, datetime.fromtimestamp(screened_at))


def study_entries(kept: Kept, screened_at: float) -> Entries:
    from lunglens.reports.dicom import encoded, file_name

    yield "result.json", kept.result.model_dump_json(indent=1).encode()
    if heatmap := heatmap_png(kept.result):
        yield "heatmap.png", heatmap
    with suppress(LungLensError):  # a header without UIDs has no DICOM results
        for dataset in result_objects(kept, screened_at):
            yield file_name(kept.result, dataset), encoded(dataset)
    for file in kept.files():
        yield f"images/{file.as_posix().translate(PORTABLE)}", kept.folder / file


def reading_entries(worklist: Worklist, patient_key: bytes) -> Entries:
    """Yield each read study's files, then a manifest for each kind, since a model takes one."""
    rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)
    missing = []
    for study, label, read_at in worklist.readings():
        files = []
        with suppress(Refusal):
            kept = worklist.kept(study)
            files = [kept.folder / file for file in kept.files()]
        if not files:
            missing.append(f"{study}\t{label}\n")
            continue
        # A scan's files go side by side in slice order, in a folder that holds nothing else.
        names = [f"images/{study}/{index}{_suffix(file)}" for index, file in enumerate(files)]
        yield from zip(names, files, strict=True)
        rows[str(kept.result.kind)].append(
            (
                names[0] if len(names) == 1 else f"images/{study}",
                label,
                _pseudonym(kept, files[0], patient_key),
                kept.result.source,
                kept.result.most_likely,
                datetime.fromtimestamp(read_at, UTC).isoformat(timespec="seconds"),
            )
        )
    for kind, table in rows.items():
        yield f"{kind}.csv", csv_text([MANIFEST_COLUMNS, *table]).encode()
    if missing:
        yield "left-out.txt", "".join((LEFT_OUT, *missing)).encode()


def _suffix(file: Path) -> str:
    known = IMAGE_SUFFIX.search(file.name)
    return known[0] if known else ""


def _pseudonym(kept: Kept, file: Path, key: bytes) -> str | None:
    """Return what keeps a patient's studies on one side of a split, without naming the patient."""
    if not kept.result.study_uid:
        return None
    patient = str(header_of(str(file)).get("PatientID") or kept.result.study_uid)
    return f"p{hmac.digest(key, patient.encode(), 'sha256').hex()[:16]}"


class _Outflow:
    """Takes what ZipFile writes. As it cannot seek, each piece can leave at once."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: bytes) -> int:
        self._pieces.append(piece)
        return len(piece)

    def flush(self) -> None:
        pass

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def zipped(entries: Entries) -> Iterator[bytes]:
    """Yield a zip in pieces, so that its size does not matter."""
    outflow = _Outflow()
    with ZipFile(cast(IO[bytes], outflow), "w") as archive:
        for name, content in entries:
            if isinstance(content, bytes):
                archive.writestr(name, content)
                continue
            for source in open_files([str(content)]):
                with archive.open(name, "w", force_zip64=True) as entry:
                    while chunk := source.read(CHUNK_BYTES):
                        entry.write(chunk)
                        yield outflow.drain()
    yield outflow.drain()
