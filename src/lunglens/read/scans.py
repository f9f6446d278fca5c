"""What CT studies of all formats share: notes on their geometry, and the kind asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lunglens.geometry.volume import Reorientation, is_gap
from lunglens.read.files import short_id, unreadable_notes
from lunglens.study import Decoder, Kind, Pixels, Study

NOTED_TILT_DEGREES = 5
EVEN_STEPS = 1.2  # steps that differ by less count as even
LISTED_GAPS = 3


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
        origin, shares_files = study.origin, len(set(study.files)) < study.slice_count
        for index, file in enumerate(study.files):
            yield replace(
                study,
                id=short_id(study.id, "slice", index),
                source=file,
                kind="ct-slice",
                files=(file,),
                decoder=only(index),
                geometry=study.geometry and study.geometry.of_slice(index),
                origin=origin and replace(origin, instance_uids=(origin.instance_uids[index],)),
                notes=(f"Slice {index + 1} of {study.slice_count}, head first.",) * shares_files,
            )


def geometry_notes(reorientation: Reorientation, positions_mm: Sequence[float]) -> Iterator[str]:
    """Describe a scan's tilt, and its gaps or else its uneven spacing."""
    if (tilt := reorientation.tilt_degrees) >= NOTED_TILT_DEGREES:
        yield f"The slices are tilted by {tilt:.0f} degrees and read as they lie."
    steps = np.diff(positions_mm)
    if len(steps) < 2 or steps.max() < EVEN_STEPS * steps.min():
        return
    if gaps := np.flatnonzero(is_gap(steps)).tolist():
        listed = ", ".join(f"{steps[i]:.3g} mm after slice {i + 1}" for i in gaps[:LISTED_GAPS])
        more = f" and {len(gaps) - LISTED_GAPS} more" if len(gaps) > LISTED_GAPS else ""
        usual = f"where the usual step is {np.median(steps):.3g} mm"
        yield f"Slices are missing: there is a gap of {listed}{more}, {usual}."
    else:
        span = f"from {steps.min():.3g} to {steps.max():.3g} mm"
        yield f"The slice spacing is uneven, {span}; there may be gaps."
