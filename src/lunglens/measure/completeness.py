"""Whether a scan shows the whole of the lungs and, if not, what is missing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lunglens.geometry.volume import is_gap
from lunglens.measure.lungs import LEAST_LUNG, Section, share_of_trunk
from lunglens.measure.slices import survey
from lunglens.study import Study

# Decodes the slices at these indices.
Sections: TypeAlias = Callable[[Sequence[int]], Sequence[Section]]

# Of the lungs' largest section. Routine scans often stop in the last sliver behind the diaphragm.
MOST_AT_AN_END = 0.15
LONGEST_STEP_MM = 15  # the thickest slices in use are 10 mm
FEWEST_LUNG_SLICES = 12  # without geometry: short adult lungs, at the longest step
# In whole scans, one slice differs from the next by at most 1.5 times as much as its neighbours do.
SUSPECT_CHANGE, JUMP_CHANGE = 1.4, 2.2
NOISE_GREYS = 3
MOST_OPEN_ROWS = 0.15  # of the trunk's height, over which lung runs out of the field of view


def missing_parts(study: Study, sections: Sections) -> list[str]:
    """Return a sentence on each way in which a scan fails to show the whole of the lungs."""
    surveyed = np.unique(survey(study.depths)).tolist()
    seen = sections(surveyed)
    peak = int(np.argmax([section.lung_share for section in seen]))
    shares = np.r_[_followed(seen[peak::-1])[:0:-1], _followed(seen[peak:])]
    with_lung = np.flatnonzero(shares >= min(LEAST_LUNG, shares[peak]))
    around = surveyed[max(with_lung[0] - 1, 0) : with_lung[-1] + 2]

    gap = next(_stated_gaps(study, around, sections), None)
    missing = list(filter(None, [_cut_ends(study, shares), gap]))
    if not (missing or study.geometry) and around[-1] - around[0] <= FEWEST_LUNG_SLICES:
        missing.append("Part of the lungs is missing: they lie in too few slices.")
    missing = missing or list(islice(_jumps(study, around, sections), 1))
    if np.quantile([seen[index].open_rows for index in with_lung.tolist()], 0.75) > MOST_OPEN_ROWS:
        missing.append("Part of the lungs is missing: the field of view cuts through them.")
    # A lost file shows as a gap or a cut end, unless slices have no places or every other is lost.
    hidden = gap or not (study.geometry or study.slice_numbers)
    if study.unreadable_files and (hidden or 2 * study.unreadable_files >= study.slice_count):
        missing.append("Part of the lungs may be missing in files that could not be read.")
    return missing


def _followed(sections: Sequence[Section]) -> list[float]:
    """Return the share of lung in each section, following the first one's air through them.

    Gas in the gut is left out, as it does not go on from the lungs.
    """
    lung, shares = sections[0].air, []
    for section in sections:
        for axis in (0, 0, 1, 1):
            lung = lung | np.roll(lung, 1, axis) | np.roll(lung, -1, axis)
        lung &= section.air
        shares.append(share_of_trunk(lung, section.trunk))
    return shares


def _cut_ends(study: Study, shares: NDArray[np.float64]) -> str | None:
    first, last = shares[[0, -1]] > MOST_AT_AN_END * shares.max()
    if first and last:
        return "The top and bottom of the lungs are missing: lung reaches both ends of the scan."
    if not (first or last):
        return None
    # Pictures may run either way.
    part = ("The top" if first else "The bottom") if study.geometry else "Part"
    end = "first" if first else "last"
    return f"{part} of the lungs is missing: lung reaches the scan's {end} slice."


def _stated_gaps(study: Study, around: list[int], sections: Sections) -> Iterator[str]:
    """Describe the gaps in the lungs that positions or file names show."""
    steps = np.diff(study.slice_numbers or study.depths)
    if not len(steps):
        return
    too_long = steps > (LONGEST_STEP_MM if study.geometry else np.inf)
    gaps = np.flatnonzero(too_long | is_gap(steps, files_lost=bool(study.unreadable_files)))
    for gap in gaps[(gaps >= around[0]) & (gaps < around[-1])].tolist():
        if max(section.lung_share for section in sections([gap, gap + 1])) >= LEAST_LUNG:
            size = f" of {steps[gap]:.3g} mm" if study.geometry else ""
            yield f"Part of the lungs is missing: a gap{size} follows slice {gap + 1}."


def _jumps(study: Study, around: list[int], sections: Sections) -> Iterator[str]:
    """Describe where slices were dropped or blanked without a trace. Each is found by bisection."""

    def changes(indices: Sequence[int]) -> list[float]:
        greys = (section.thumbnail.astype(np.float32) for section in sections(indices))
        return [float(np.abs(a - b).mean()) for a, b in pairwise(greys)]

    def stands_out(changed: list[float], place: int, factor: float) -> bool:
        sides = changed[max(place - 2, 0) : place], changed[place + 1 : place + 3]
        usual = max((min(side) for side in sides if side), default=np.inf)
        return changed[place] > max(NOISE_GREYS, factor * usual)

    coarse = changes(around)
    for place, (before, after) in enumerate(pairwise(around)):
        if not stands_out(coarse, place, SUSPECT_CHANGE):
            continue
        while after - before > 1:
            middle = (before + after) // 2
            upper, lower = changes([before, middle, after])
            before, after = (before, middle) if upper > lower else (middle, after)
        # DICOM states each slice's position, so there a jump counts only within the lungs.
        if study.origin and min(s.lung_share for s in sections([before, after])) < LEAST_LUNG:
            continue
        near = range(max(before - 2, around[0]), min(after + 2, around[-1]) + 1)
        if stands_out(changes(near), before - near[0], JUMP_CHANGE):
            yield f"Part of the lungs is missing: slices {after} and {after + 1} do not match."
