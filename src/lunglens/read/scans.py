"""Taking a CT study as the kind that the user asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lunglens.read.files import short_id, unreadable_notes
from lunglens.study import Decoder, Kind, Pixels, Study


@dataclass(frozen=True)
class OneSlice:
    decoder: Decoder
    index: int

    def __call__(self, indices: Sequence[int]) -> Iterator[Pixels]:
        return self.decoder([self.index for _ in indices])


def as_kind(study: Study, kind: Kind | None, unreadable_files: int = 0) -> Iterator[Study]:
    """Yield a CT study as it is, as a scan, or slice by slice."""
    if (kind or study.kind) == "ct-scan":
        notes = (*study.notes, *unreadable_notes(unreadable_files))
        yield replace(study, kind="ct-scan", notes=notes, unreadable_files=unreadable_files)
    elif study.slice_count == 1:
        yield replace(study, kind="ct-slice")
    else:
        only = getattr(study.decoder, "only", partial(OneSlice, study.decoder))
        shares_files = len(set(study.files)) < study.slice_count
        for index, file in enumerate(study.files):
            origin = study.origin
            yield replace(
                study,
                id=short_id(study.id, "slice", index),
                source=file,
                kind="ct-slice",
                files=(file,),
                decoder=only(index),
                geometry=study.geometry and replace(study.geometry, depths_mm=(0.0,)),
                origin=origin and replace(origin, instance_uids=(origin.instance_uids[index],)),
                notes=(f"Slice {index} of {study.slice_count}, head first.",)
                if shares_files
                else (),
            )
