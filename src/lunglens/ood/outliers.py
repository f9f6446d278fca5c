"""What a detector learns from: augmented real images, and synthetic outliers.

No outlier is a real image of another kind. They are ruined chests and random shapes, so that
refusing does not rest on having seen the wrong kind.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from lunglens.preprocess import Grey, resize

SIDE = 96  # enough to crop and still fill the detector's thumbnail
MARGIN = SIDE // 4


def augmented(pixels: Grey, random: Generator) -> Grey:
    """Return the image with other framing, contrast and sharpness, perhaps with a border."""
    fill = int(random.choice([0, 0, int(pixels.min()), int(random.integers(256))]))
    # Past the edge comes either the plain ground of a collimator or more of the body.
    around = np.pad(pixels, MARGIN, constant_values=fill)
    if random.random() < 0.5:
        around = np.pad(pixels, MARGIN, "edge")
    image = Image.fromarray(around[:, :: random.choice([-1, 1])])
    image = image.rotate(random.normal(0, 6), Image.Resampling.BILINEAR, fillcolor=fill)
    left, top, right, bottom = MARGIN + SIDE * random.normal(0, 0.08, 4).clip(-0.25, 0.16)
    framed = image.crop((left, top, image.width - right, image.height - bottom))
    if random.random() < 0.25:
        place = tuple(random.uniform(0, 0.85, 2) * SIDE)
        ImageDraw.Draw(framed).text(place, "L AP"[: random.integers(1, 5)], fill=255 - fill)
    return _retouched(framed, random)


def _retouched(image: Image.Image, random: Generator) -> Grey:
    if random.random() < 0.3:
        image = image.filter(ImageFilter.SHARPEN if random.random() < 0.5 else ImageFilter.SMOOTH)
    black, white = random.normal(0, 0.06), random.normal(1, 0.06)
    lut = np.clip((np.linspace(0, 1, 256) - black) / (white - black), 0, 1)
    greys = (lut ** np.exp(random.normal(0, 0.3)))[np.asarray(image)]
    if random.random() < 0.3:
        greys += random.normal(0, random.uniform(0, 0.016), greys.shape)
    return _grey(greys)


def synthetic(pixels: Grey, random: Generator) -> Grey:
    """Return something that is no whole chest, made from one or from nothing."""
    makers = (*[_one_side] * 3, _detail, _tiles, _clouds, _clouds, _shapes, _body, _body)
    made = makers[random.integers(len(makers))](pixels, random)
    made = resize(np.ascontiguousarray(made), SIDE, SIDE)
    return augmented(made, random) if random.random() < 0.7 else made


def _one_side(pixels: Grey, random: Generator) -> Grey:
    """One lung beside a spine, which is what a lateral view shows."""
    width = int(random.uniform(0.45, 0.6) * SIDE)
    sides = [pixels[:, :width], pixels[:, ::-1][:, :width]]
    half = np.average(sides, axis=0, weights=random.dirichlet([0.5, 0.5]))
    half = np.pad(half, [(0, 0), random.integers(0, SIDE // 5, 2).tolist()], "symmetric")
    half = np.pad(half, [(0, 0), random.integers(0, SIDE // 8, 2).tolist()], "linear_ramp")
    side = resize(half.astype(np.uint8), SIDE, SIDE)
    # The shoulders lie over the top of the lungs, and the heart over the front.
    haze = random.uniform(0, 0.9) * _field(random, 2.5)
    return np.asarray(side + haze * (255 - side) * np.minimum(side / 60, 1), np.uint8)


def _detail(pixels: Grey, random: Generator) -> Grey:
    height, width = (random.uniform(0.15, 0.4, 2) * SIDE).astype(int)
    top, left = random.integers(SIDE - height), random.integers(SIDE - width)
    return pixels[top : top + height, left : left + width]


def _tiles(pixels: Grey, random: Generator) -> Grey:
    count = random.choice([3, 4, 6])
    tiles = [tile for row in np.vsplit(pixels, count) for tile in np.hsplit(row, count)]
    order = random.permutation(len(tiles)).reshape(count, count)
    return np.block([[tiles[index] for index in row] for row in order])


def _field(random: Generator, smoothness: float) -> NDArray[np.float64]:
    """Return noise from 0 to 1: white, or as smooth as a photograph, or smoother."""
    across = np.fft.rfftfreq(SIDE) * np.exp(random.normal(0, 0.4))
    frequencies = np.hypot(np.fft.fftfreq(SIDE)[:, None], across) + 1 / SIDE
    spectrum = np.fft.rfft2(random.normal(size=(SIDE, SIDE)))
    field = np.fft.irfft2(spectrum / frequencies**smoothness)
    if random.random() < 0.4:  # bodies are symmetric, but not all that is symmetric is a chest
        field += field[:, ::-1]
    return np.asarray((field - field.min()) / np.ptp(field))


def _clouds(_: Grey, random: Generator) -> Grey:
    field = _field(random, random.uniform(0, 3.5))
    if random.random() < 0.4:  # lit from one side, or striped like a page
        wave = np.cos(np.linspace(0, random.choice([3, random.uniform(3, 60)]), SIDE))
        field += np.exp(random.uniform(-1, 4)) * wave[:, None]
    field -= np.quantile(field, random.uniform(0.2, 0.8))
    return _grey(0.5 + field * np.exp(random.uniform(-0.5, 1.5)) / np.ptp(field))


def _shapes(pixels: Grey, random: Generator) -> Grey:
    image = Image.fromarray(_clouds(pixels, random))
    draw = ImageDraw.Draw(image)
    for _ in range(random.integers(1, 25)):
        centre, radii = random.uniform(0, SIDE, 2), random.exponential(SIDE / 7, 2)
        shape = draw.ellipse if random.random() < 0.6 else draw.rectangle
        shape([*(centre - radii), *(centre + radii)], fill=int(random.integers(256)))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0, 2))))


def _body(pixels: Grey, random: Generator) -> Grey:
    """An oval or a column on a dark ground, with a bright rim or core and no lungs."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2, sparse=True)
    wide, tall = random.uniform(0.3, 1.1), random.choice([random.uniform(0.6, 1.1), 5])
    if random.random() < 0.4:  # as if cropped to the body
        wide, tall = random.uniform(0.95, 1.05, 2)
    radius = np.hypot((x - random.normal(0, 0.1) * y) / wide, y / tall)
    radius += random.uniform(0, 0.2) * (_field(random, random.uniform(1, 3)) - 0.5)
    ground, flesh = random.uniform(0, 0.25), random.uniform(0.3, 0.95)
    if random.random() < 0.5:
        ground, flesh = np.quantile(pixels, [0.05, 0.8]) / 255
    bone = np.abs(radius - random.choice([0, 0.88, 0.88])) < random.uniform(0.04, 0.12)
    texture = np.exp(random.uniform(-4, 0)) * (_field(random, random.uniform(1, 3)) - 0.5)
    inside = flesh + texture + random.uniform(0.1, 0.4) * bone
    cover = np.clip((1 - radius) / np.exp(random.uniform(-4, -0.5)), 0, 1)
    return _grey(ground + cover * (inside - ground))


def _grey(shares: NDArray[np.float64]) -> Grey:
    return np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
