"""The kinds of heatmap, apart from the schema so that `--help` can name them without pydantic."""

from typing import Literal, TypeAlias

MapMethod: TypeAlias = Literal["attribution", "generic", "rollout", "gradcam", "eigencam"]
