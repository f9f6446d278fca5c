"""Surroundings for an X-ray, drawn at random: borders, light boxes and viewers' windows."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont


def ground(kind, shape, rng):
    """Return a background in 8 bits."""
    y, x = np.meshgrid(*(np.linspace(0, 1, side) for side in shape), indexing="ij")
    mix = rng.random()
    greys = {
        "black": lambda: 0 * x,
        "white": lambda: 0 * x + 255,
        "grey": lambda: 0 * x + rng.uniform(15, 240),
        "noisy": lambda: rng.normal(rng.choice([5, 20, 128, 240]), rng.uniform(3, 30), shape),
        "static": lambda: rng.uniform(0, 255, shape),
        "gradient": lambda: np.interp(mix * x + (1 - mix) * y, [0, 1], rng.uniform(0, 255, 2)),
    }[kind]()
    return greys.clip(0, 255).astype(np.uint8)


GROUNDS = ("black", "white", "grey", "noisy", "static", "gradient")


def bordered(film, rng, kind=None, shares=None, degrees=0):
    """Return the film on a background, with borders left, above, right and below it."""
    shares = rng.uniform(0.03, 0.6, 4) if shares is None else shares
    layers = Image.fromarray(film), Image.new("L", film.shape[::-1], 255)
    picture, mask = (each.rotate(degrees, Image.Resampling.BILINEAR, True) for each in layers)
    left, top, right, bottom = np.multiply(shares, film.shape[::-1] * 2).astype(int).tolist()
    shape = (top + picture.height + bottom, left + picture.width + right)
    canvas = Image.fromarray(ground(kind or rng.choice(GROUNDS), shape, rng))
    canvas.paste(picture, (left, top), mask)
    return np.asarray(canvas)


def collimated(film, rng):
    """Return a level chest in a skewed field."""
    field = Image.new("L", film.shape[::-1], 255).rotate(rng.uniform(-12, 12))
    grey = rng.choice([0, 255])
    inside = np.where(field, film, grey).astype(np.uint8)
    return np.pad(inside, len(film) // 3, constant_values=grey)


def compressed(pixels, quality):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
    return np.asarray(Image.open(file))


def screenshot(film, rng):
    """Return a viewer's window in colour, with a toolbar, thumbnails, a report and corner text."""
    height = int(len(film) * rng.uniform(1.3, 3))
    width, bar = int(height * rng.uniform(1.5, 1.9)), int(height * rng.uniform(0.05, 0.12))
    panel, report = (int(width * rng.uniform(*shares)) for shares in ((0.08, 0.18), (0, 0.2)))
    chrome = tuple((rng.choice([35, 60, 225]) + rng.integers(-15, 25, 3)).tolist())
    window = Image.new("RGB", (width, height), chrome)
    draw, font = ImageDraw.Draw(window), ImageFont.load_default(max(8, height // 45))
    ink = "black" if chrome[0] > 128 else "white"
    draw.rectangle(
        (panel, bar, width - report, height - bar // 2), (int(rng.choice([0, 0, 16])),) * 3
    )
    for left in range(4, int(width * rng.uniform(0.4, 1)), bar):
        draw.rectangle((left, 4, left + bar - 8, bar - 5), tuple(rng.integers(60, 255, 3).tolist()))
    picture = Image.fromarray(film)
    for top in range(bar + 4, height - panel, panel + 8)[: rng.integers(0, 5)]:
        window.paste(picture.resize((panel - 8, panel - 8)), (4, top))
    room = np.array([width - report - panel, height - bar - bar // 2])
    size = (
        min(room / picture.size) * min(1, rng.uniform(0.6, 1.2)) * np.array(picture.size)
    ).astype(int)
    corner = (panel, bar) + (room - size) * rng.uniform(0.3, 0.7, 2)
    window.paste(picture.resize(size.tolist()), tuple(corner.astype(int).tolist()))
    draw.text((width - report + 4, bar), "Chest, one view. No prior.\n" * 14, ink, font)
    for x in (panel + 4, width - report - 7 * font.size):
        for y in (bar + 4, height - bar - 4 * font.size):
            draw.text((x, y), "CHEST AP\nW 4096 L 2048\nZoom 87%", "yellow", font)
    return np.asarray(window)


def grainy(film, rng):
    """Return a border of coarse noise, as after enlarging."""
    side = len(film) // 3
    shape = np.add(film.shape, 2 * side)
    noise = Image.fromarray(ground("noisy", shape, rng)).filter(ImageFilter.GaussianBlur(1.5))
    noise.paste(Image.fromarray(film), (side, side))
    return np.asarray(noise)


FRAMES = {
    **{kind: lambda film, rng, kind=kind: bordered(film, rng, kind) for kind in GROUNDS},
    "grainy": grainy,
    "thin": lambda film, rng: bordered(film, rng, shares=[rng.uniform(0.02, 0.1)] * 4),
    "one-sided": lambda film, rng: bordered(
        film, rng, shares=rng.permutation([rng.uniform(0.1, 1), 0, 0, 0])
    ),
    "wide": lambda film, rng: bordered(film, rng, shares=[rng.uniform(0.2, 1.5), 0] * 2),
    "vast": lambda film, rng: bordered(film, rng, shares=rng.uniform(0.7, 2, 4)),
    "skewed": lambda film, rng: bordered(
        film, rng, None, rng.uniform(0, 0.4, 4), rng.choice([-1, 1]) * rng.uniform(2, 20)
    ),
    "collimated": collimated,
    "nested": lambda film, rng: bordered(
        bordered(film, rng, shares=rng.uniform(0.01, 0.3, 4)), rng, shares=rng.uniform(0, 0.3, 4)
    ),
    "jpeg": lambda film, rng: compressed(bordered(film, rng), rng.uniform(50, 90)),
    "screenshot": screenshot,
}
