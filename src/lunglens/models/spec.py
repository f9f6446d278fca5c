"""The schema of model.json."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from lunglens.decide.calibration import Calibration
from lunglens.preprocess import Preprocessing
from lunglens.study import Kind

FORMAT_VERSION = 1

Method: TypeAlias = Literal["xvitcos", "adleast", "ccat", "ensemble"]
MapMethod: TypeAlias = Literal["attribution", "generic", "rollout", "gradcam"]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Architecture(Strict):
    """What it takes to build an image network again, so that it can be trained further."""

    backbone: str = "vit_base_patch16_224.augreg2_in21k_ft_in1k"  # any timm name
    backbone_options: dict[str, int | float | bool | str] = {}  # passed to timm.create_model
    head: Literal["linear", "mlp"] = "linear"
    dropout: float = Field(default=0.1, ge=0, lt=1)
    normalise: Literal["backbone", "per-image", "none"] = "backbone"


class Quantisation(Strict):
    """How int8 did against float32 on validation images, and whether it is therefore used."""

    used: bool
    agreement: float
    images: int


class Figure(Strict):
    """One measured result, with its 95% interval where it has one."""

    name: str
    data: str
    value: float
    low: float | None = None
    high: float | None = None
    count: int


class Card(Strict):
    """What a person must know before trusting the model."""

    summary: str = ""
    intended_input: str = ""
    population: str = ""
    youngest_age_years: float | None = None  # a patient known to be younger is refused
    limits: list[str] = []
    licence: str = "Not stated"
    credits: list[str] = []
    results: list[Figure] = []


class TrainingData(Strict):
    """A fingerprint of what the model learned from. It holds no patient identifier."""

    sha256: str
    studies: int
    sources: list[str] = []


class ModelSpec(Strict):
    format_version: int = FORMAT_VERSION
    name: str
    method: Method
    kind: Kind
    labels: list[str]
    preprocessing: Preprocessing
    architecture: Architecture | None = None
    map_methods: list[MapMethod] = []  # the first is the default
    quantisation: Quantisation | None = None
    calibration: Calibration = Calibration()
    card: Card = Card()
    training_data: TrainingData | None = None
    files: dict[str, str] = {}  # the SHA-256 of every other file in the folder
