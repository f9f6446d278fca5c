"""Synthetic radiographs that share their outline but, like real ones, not their texture."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageEnhance

from tests import phantoms


def chest(seed, side=128):
    grain = np.random.default_rng(seed).normal(0, 8, (48, 48)).astype(np.float32)
    texture = np.asarray(Image.fromarray(grain).resize((side, side)))
    return np.clip(0.8 * phantoms.xray((side, side), seed=seed) + texture + 20, 0, 255).astype("u1")


def altered(pixels):
    """Return a copy that is smaller, brighter and recompressed."""
    picture, file = Image.fromarray(pixels).resize((110, 100)), BytesIO()
    ImageEnhance.Brightness(picture).enhance(1.2).save(file, "JPEG", quality=60)
    return np.asarray(Image.open(file))
