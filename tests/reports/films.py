"""Small X-ray files, each unlike the others, that a model takes for chests."""

from functools import cache

import numpy as np
from PIL import Image
from pydicom.data import get_testdata_file

from lunglens.read import open_study


def radiograph():
    return get_testdata_file("RG1_UNCR.dcm", download=False)


@cache
def _small_chest():
    pixels = open_study(radiograph()).image()[::16, ::16]
    return (255 * pixels).astype(np.uint8)


def write_films(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = _small_chest().copy()
        pixels[40:50, 30:40] = number % 256
        pixels[50:60, 30:40] = 60 * (number // 256)
        Image.fromarray(pixels).save(folder / f"film-{number}.png")
    return folder
