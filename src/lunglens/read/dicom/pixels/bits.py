"""Which bits of a DICOM pixel hold its value, where the header may misstate them.

The header stands unless the pixels contradict it. They can, as neighbouring pixels are alike: a
misread image jumps by its whole range where it wraps round, and an overlay in the spare bits
leaves the image beneath it smooth. CT must also put air and soft tissue where they belong.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from lunglens.errors import ReadError
from lunglens.read.dicom.file import numbers, of_frame, text
from lunglens.read.pixels import intensity

Words = NDArray[Any]  # unsigned, with every bit as it was decoded

SAMPLED_ROWS = 16
IDLE_BITS = 2  # an X-ray leaves fewer than this unused at the top
# Steps between neighbours, as shares of the range of the bits.
SMOOTH_STEP = 1 / 8  # noise steps by a third
WRAP_STEP = 0.8  # padding beside soft tissue reaches 0.75 in 12 bits
WRAPS_PER_CROSSING = 4  # white text on black looks like a wrap, but is rarer than mid-grey
MOST_WRAPS_PER_ROW = 4  # the edges of two frames
NOISE_ROUGHNESS = 0.7  # neighbours differ this much of what unrelated pixels do

CT_BITS = 12  # fewer cannot hold air and bone
CT_SAMPLE_SIDE = 32
DENSE_HU, MOST_DENSE_SHARE = 1000, 0.1  # no slice has this much cortical bone or metal
PLAIN_SHARE = 0.8  # of a slice that shows little but air, or little but soft tissue


class Layout(NamedTuple):
    bits: int
    signed: bool
    shift: int = 0  # unused bits below the value

    def read(self, words: Words) -> NDArray[Any]:
        spare = 8 * words.itemsize - self.bits
        values = words << (spare - self.shift) if spare else words
        values = values.view(f"i{words.itemsize}") if self.signed else values
        return np.right_shift(values, spare, out=values) if spare else values

    def steps(self, pairs: Words) -> NDArray[np.int32]:
        first, second = self.read(pairs).astype(np.int32)
        return second - first


def from_words(words: Words, depth: int, dataset: Dataset, frame: int) -> NDArray[Any]:
    """Return the stored values in a grey frame's words, of which `depth` bits were encoded."""
    bits = min(depth, int(dataset.get("BitsStored") or depth))
    shift = int(dataset.get("HighBit") or 0) + 1 - bits
    signed = bool(dataset.get("PixelRepresentation"))
    stated = Layout(bits, signed, shift if 0 < shift <= depth - bits else 0)
    if dataset.get("ModalityLUTSequence") or "RedPaletteColorLookupTableData" in dataset:
        return stated.read(words)  # places in a table need not be smooth
    is_ct = text(dataset, "Modality") == "CT"
    if is_ct and bits < CT_BITS:
        _check_reaches_tissue(words, bits, depth, rescale_of(dataset, frame))
    if words.itemsize > 2 or min(words.shape) < 2 or (depth == bits == 8 and not signed):
        return stated.read(words)
    padding = [int(value) for value in numbers(dataset, "PixelPaddingValue")[:1]]
    used = np.bitwise_or.reduce(words, axis=1)
    in_any = int(np.bitwise_or.reduce(used))
    layout = _with_width(words, stated, depth, in_any, is_ct)
    pairs = _neighbours(words, used >> (layout.bits + layout.shift - 1) > 0)
    layout = _with_sign(pairs, layout, padding, is_ct)
    if layout.bits < bits and not layout.signed:
        layout = stated
    if is_ct and depth >= CT_BITS:
        others = [stated] if bits >= CT_BITS else []
        others += _ct_layouts(signed, depth, in_any)
        layout = _most_like_ct(words, layout, others, padding, rescale_of(dataset, frame))
    elif layout.bits > max(bits, depth - IDLE_BITS) and not in_any % (1 << depth - bits):
        # The value fills the top bits, unless the window was set for the whole word.
        is_narrow = all(abs(centre) < 1 << bits for centre in numbers(dataset, "WindowCenter"))
        if is_narrow and not _fits(words, depth - IDLE_BITS, depth):
            layout = Layout(bits, layout.signed, depth - bits)
    if _wraps(pairs, layout) or (not is_ct and layout.bits > bits and _is_noise(words, layout)):
        raise ReadError(
            f"The pixel values do not fit the stated bit depth (Bits Stored {bits}, High Bit "
            f"{dataset.get('HighBit')}, Pixel Representation {signed:d}), and no other gives a "
            "sound image: they wrap round or hold stray bits. Export the image again."
        )
    is_clean = not (layout.signed or layout.shift or in_any >> layout.bits)
    return words if is_clean else layout.read(words)


def _neighbours(words: Words, informative: NDArray[np.bool_]) -> Words:
    """Return pairs of neighbours from a few such rows, as (pair, across or up, row, column)."""
    rows = np.flatnonzero(informative)
    rows = rows[:: len(rows) // SAMPLED_ROWS + 1]
    here, above = words[rows], words[np.abs(rows - 1)]
    return np.array([[here[:, 1:], here[:, 1:]], [here[:, :-1], above[:, 1:]]])


def _fits(words: Words, bits: int, depth: int) -> bool:
    """Say whether the bits above these are all zero, or only extend the sign."""
    whole = Layout(depth, True).read(words)
    low, high = int(whole.min()), int(whole.max())
    return high < 1 << bits if low >= 0 else max(~low, high) < 1 << bits - 1


def _is_noise(words: Words, layout: Layout) -> bool:
    """Say whether the image is blank, or its neighbours are no more alike than any two pixels."""
    pairs = _neighbours(words, np.ones(len(words), bool)).reshape(2, -1)
    unrelated = np.stack([pairs[0], np.random.default_rng(0).permutation(pairs[1])])
    near, far = (np.abs(layout.steps(each)).mean() for each in (pairs, unrelated))
    return bool(near >= NOISE_ROUGHNESS * far)


def _with_width(words: Words, stated: Layout, depth: int, in_any: int, is_ct: bool) -> Layout:
    """Return the bits that the image takes up; `in_any` has those that are set in any pixel."""
    bits, signed, shift = stated
    if shift:
        # Idle top bits belie High Bit, but in CT they may be a slice of air.
        may_be_air = is_ct and not in_any % (1 << shift) and not in_any >> depth - 1
        most = max(bits, CT_BITS if is_ct else bits + shift - IDLE_BITS)
        if may_be_air or not _fits(words, most, depth):
            return stated
    if not in_any >> bits:
        is_short = signed and (CT_BITS if is_ct else 8) <= in_any.bit_length() < bits
        # Negative values without their sign extension pass for large ones, and then wrap.
        return Layout(in_any.bit_length(), False) if is_short else Layout(bits, signed)
    whole = Layout(depth, True)
    for wider in range(max(bits, CT_BITS * is_ct), depth):
        layout = Layout(wider, signed)
        if _fits(words, wider, depth) and signed == bool(in_any >> depth - 1):
            return layout
        pairs = _neighbours(words, (layout.read(words) != whole.read(words)).any(axis=1))
        pairs = pairs[:, (pairs != (1 << depth) - 1).all(axis=0)]  # white text sets every bit
        steps = layout.steps(pairs)
        disputed = np.abs(steps[(steps - whole.steps(pairs)) % (1 << depth) != 0])
        is_smooth = not disputed.size or np.median(disputed) < SMOOTH_STEP * (1 << wider)
        if is_smooth and (is_ct or not _is_noise(words, layout)):
            return layout  # the bits above are an overlay or junk
    return Layout(depth, signed)


def _crossings(pairs: Words, layout: Layout, padding: list[int]) -> NDArray[np.int32]:
    """Return the lower and higher value where the top bit changes, unless padding or saturated."""
    changes = (pairs[0] ^ pairs[1]) & (1 << layout.bits + layout.shift - 1) > 0
    values, span = layout.read(pairs[:, changes]).astype(np.int32), 1 << layout.bits
    for mark in [*padding, *([-span // 2, span // 2 - 1] if layout.signed else [span - 1])]:
        values = values[:, (values != mark).all(axis=0)]
    return np.stack([np.minimum(*values), np.maximum(*values)])


def _has_light_greys(pairs: Words, layout: Layout) -> bool:
    """Say whether the upper half of the range holds more than white text or a white frame."""
    shares = layout._replace(signed=False).read(pairs) / (1 << layout.bits)
    return bool(np.any((shares >= 1 / 2) & (shares < 1 - SMOOTH_STEP)))


def _with_sign(pairs: Words, layout: Layout, padding: list[int], is_ct: bool) -> Layout:
    """Take the other sign if this one makes the image wrap round."""
    low, high = _crossings(pairs, layout, padding)
    steps = (high - low) / (1 << layout.bits)
    wraps, smooth = np.sum(steps > WRAP_STEP), np.sum(steps < 1 - WRAP_STEP)
    is_wrong = wraps > max(WRAPS_PER_CROSSING * smooth, steps.size / WRAPS_PER_CROSSING)
    if is_wrong and not layout.signed and layout.bits < 16:
        is_wrong = (is_ct or _has_light_greys(pairs, layout)) and np.ptp(
            high[steps > WRAP_STEP]
        ) > 0
    return layout._replace(signed=layout.signed != bool(is_wrong))


def _wraps(pairs: Words, layout: Layout) -> bool:
    """Say whether the top bits were cut off: then many steps are huge, and few are middling."""
    low, high = values = _crossings(pairs[:, 0], layout, [])
    steps = (high - low) / (1 << layout.bits)
    wraps = values[:, steps > WRAP_STEP]
    middling = np.sum(steps > 1 - WRAP_STEP) - wraps.shape[1]
    is_common = wraps.shape[1] > max(MOST_WRAPS_PER_ROW * pairs.shape[2], middling)
    # Text, padding and frames have a single value on their side of the step.
    return bool(is_common and np.ptp(wraps, axis=1).all() and _has_light_greys(pairs, layout))


def rescale_of(dataset: Dataset, frame: int) -> tuple[float, float]:
    """Return a frame's slope and intercept."""
    source = of_frame(dataset, frame, "PixelValueTransformationSequence")
    slope, intercept = numbers(source, "RescaleSlope"), numbers(source, "RescaleIntercept")
    return next(iter(slope), 1) or 1, next(iter(intercept), 0)


def _check_reaches_tissue(
    words: Words, bits: int, depth: int, rescale: tuple[float, float]
) -> None:
    """Refuse CT that fills a range which ends below water."""
    is_full = depth == bits or int(words.max()).bit_length() == bits
    if is_full and rescale[0] == 1 and rescale[1] + (1 << bits) <= 0:
        raise ReadError(
            f"The pixel data has a bit depth of {bits}, too few for its rescale to reach soft "
            "tissue: the top bits are lost. Export the scan again."
        )


def _ct_layouts(stated_signed: bool, depth: int, in_any: int) -> list[Layout]:
    layouts = [Layout(depth, True)]
    if stated_signed and not in_any >> CT_BITS:
        layouts.append(Layout(CT_BITS, True))
    if not in_any % (1 << depth - CT_BITS):
        layouts.append(Layout(CT_BITS, stated_signed, depth - CT_BITS))
    return layouts


def _most_like_ct(
    words: Words,
    found: Layout,
    others: list[Layout],
    padding: list[int],
    rescale: tuple[float, float],
) -> Layout:
    """Keep the layout unless another gives truer HU. This settles slices that have no edges."""
    step = max(1, min(words.shape) // CT_SAMPLE_SIDE)
    some = np.ascontiguousarray(words[::step, ::step])

    def likeness(layout: Layout) -> int:
        values = layout.read(some)
        hu = values.astype(np.float32) * rescale[0] + rescale[1]
        if padding:
            hu[values == padding[0]] = intensity.LOWEST_HU
        is_dense = np.mean(hu > DENSE_HU) > MOST_DENSE_SHARE
        if intensity.looks_like_hu(hu) and (layout == found or not _is_noise(words, layout)):
            return 2 if is_dense else 3
        plain = np.mean(hu <= intensity.AIR_HU[1]) + intensity.share_within(
            hu, *intensity.TISSUE_HU
        )
        return int(plain >= PLAIN_SHARE)

    best = likeness(found)
    if best < 2:  # with air and tissue in place, the other sign would only turn bone to air
        others = [found._replace(signed=not found.signed), *others]
    return found if best == 3 else max([found, *others], key=likeness)
