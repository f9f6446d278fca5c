"""A model's preprocessing settings, and the 8-bit greys that they give."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from lunglens.study import Pixels, Units

Grey: TypeAlias = NDArray[np.uint8]


class Preprocessing(BaseModel):
    """How a model's input is made. It travels with the weights."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: int = Field(default=224, ge=16, le=1024)
    window_level_hu: float = -600
    window_width_hu: float = Field(default=1500, gt=0)
    crop: Literal["none", "body"] = "none"
    # A Gaussian's sigma, in the network's pixels. Fine detail can give an image's source away.
    smooth: float = Field(default=0, ge=0, le=8)


def to_grey(pixels: Pixels, units: Units, settings: Preprocessing) -> Grey:
    """Return the image in 8 bits; HU go through the model's own window."""
    if units == "hu":
        scaled = pixels - np.float32(settings.window_level_hu - settings.window_width_hu / 2)
        scaled *= np.float32(255 / settings.window_width_hu)
    else:
        scaled = pixels * np.float32(255)
    scaled += np.float32(0.5)
    return np.clip(scaled, 0, 255, out=scaled).astype(np.uint8)


def resize(grey: Grey, width: int, height: int) -> Grey:
    """Resize with antialiasing."""
    return np.asarray(Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR))
