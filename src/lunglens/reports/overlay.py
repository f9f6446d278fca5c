"""A relevance map laid over the original image, with its colour scale."""

import zlib
from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lunglens.reports import colours
from lunglens.reports.colours import DEFAULT_COLOUR_MAP, ColourMap
from lunglens.reports.viewer import key_view, relevance_bytes
from lunglens.result import Result, View

LONGEST_SIDE = 512  # the maps are far coarser, and encoding a PNG costs by the pixel
HALVED_FROM = 800  # a JPEG decodes at half size several times faster than it is resized
SCALE_WIDTH, SCALE_HEIGHT = 220, 30  # at full size; it shrinks on a narrow image
WIDEST_SCALE = 0.6  # of the image's width


def overlay(
    result: Result, view: View, label: str | None = None, colour_map: ColourMap = DEFAULT_COLOUR_MAP
) -> Image.Image:
    """Return the view in colour, in its own shape, under one label's map or else its first."""
    label = label or next(iter(view.maps))
    grey = Image.open(BytesIO(view.jpeg))
    if max(grey.size) >= HALVED_FROM:
        grey.draft("L", (max(1, grey.width // 2), max(1, grey.height // 2)))
    grey.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BILINEAR)
    picture = grey.convert("RGB")

    left, top, right, bottom = (round(edge) for edge in np.multiply(view.region, picture.size * 2))
    heat = Image.fromarray(relevance_bytes(view.maps[label])).resize(
        (max(1, right - left), max(1, bottom - top)), Image.Resampling.BILINEAR
    )
    heat = _coloured(heat, colour_map)
    picture.paste(heat, (left, top), heat)

    scale = _colour_scale(result.words_for(label, view.maps), colour_map).copy()
    scale.thumbnail((max(1, WIDEST_SCALE * picture.width), max(1, picture.height / 8)))
    picture.paste(scale, (0, picture.height - scale.height))
    return picture


def as_png(picture: Image.Image) -> bytes:
    file = BytesIO()
    picture.save(file, "PNG", compress_level=1, compress_type=zlib.Z_HUFFMAN_ONLY)  # quickest
    return file.getvalue()


def heatmap_png(result: Result, colour_map: ColourMap = DEFAULT_COLOUR_MAP) -> bytes | None:
    """Return the overlay of an image, or of a scan's highest-scoring slice, if it has a map."""
    view = key_view(result)
    return as_png(overlay(result, view, None, colour_map)) if view else None


def _coloured(levels: Image.Image, colour_map: ColourMap) -> Image.Image:
    indexed = levels.copy()
    indexed.putpalette(_palette(colour_map), "RGBA")
    return indexed.convert("RGBA")


@lru_cache
def _palette(colour_map: ColourMap) -> bytes:
    stops = np.frombuffer(bytes.fromhex(colours.COLOUR_MAPS[colour_map]), np.uint8).reshape(-1, 3)
    levels = np.linspace(0, 1, 256)
    rgb = [np.interp(levels, np.linspace(0, 1, len(stops)), channel) for channel in stops.T]
    alpha = 255 * colours.DEFAULT_OPACITY * np.minimum(1, levels / colours.FADE_BELOW) ** 2
    return np.rint(np.column_stack([*rgb, alpha])).astype(np.uint8).tobytes()


@lru_cache
def _colour_scale(words: str, colour_map: ColourMap) -> Image.Image:
    scale = Image.new("RGB", (SCALE_WIDTH, SCALE_HEIGHT))
    ramp = Image.linear_gradient("L").rotate(90).resize((SCALE_WIDTH - 36, 8))
    scale.paste(_coloured(ramp, colour_map).convert("RGB"), (18, 18))
    draw, font = ImageDraw.Draw(scale), ImageFont.load_default(11)
    draw.text((6, 2), f"Relevance: {words}", "white", font)
    draw.text((6, 15), "0", "white", font)
    draw.text((SCALE_WIDTH - 13, 15), "1", "white", font)
    return scale
