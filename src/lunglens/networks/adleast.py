"""ADLeaST's network: a backbone, a mean over its grid, and one score for each slice."""

import torch
from torch import Tensor, nn

from lunglens.models.spec import Architecture
from lunglens.networks.image import Encoder

OUTPUTS = ("logits", "features", "grid")


def grid_encoder(architecture: Architecture, size: int, *, pretrained: bool) -> Encoder:
    """Return an encoder whose grid is the backbone's last stage, even if that is a ViT."""
    if architecture.backbone.startswith(("vit_", "deit")):
        options = {"global_pool": "avg", "fc_norm": False, **architecture.backbone_options}
        architecture = architecture.model_copy(update={"backbone_options": options})
    return Encoder(architecture, size, pretrained=pretrained)


def grid_of(encoder: Encoder, pixels: Tensor) -> Tensor:
    features, grid = encoder(pixels)
    # Training on several devices refuses weights that take no part, as in ConvNeXt's last norm.
    return grid + 0 * features.mean() if encoder.training else grid


class Adleast(nn.Module):
    def __init__(
        self, architecture: Architecture, size: int, clear: int, *, pretrained: bool = False
    ) -> None:
        """`clear` is the position of the label that negative scores stand for."""
        super().__init__()
        self.encoder = grid_encoder(architecture, size, pretrained=pretrained)
        self.head = nn.Linear(self.encoder.backbone.num_features, 1)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        self.clear = clear

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return two logits that differ by the score, the features, and the grid of features."""
        grid = grid_of(self.encoder, pixels)
        features = grid.mean(dim=1)
        return self.logits(features), features, grid

    def logits(self, features: Tensor) -> Tensor:
        half = self.head(features) / 2
        return torch.cat([half, -half] if self.clear else [-half, half], dim=1)


class FromFeatures(nn.Module):
    """The head alone, which tells an Eigen-CAM's sign."""

    def __init__(self, network: Adleast) -> None:
        super().__init__()
        self.head, self.clear = network.head, network.clear

    forward = Adleast.logits


def distribution_loss(scores: Tensor, positive: Tensor, target_sd: float) -> Tensor:
    """The positives' mean squared error plus the negatives', against targets drawn around ±1."""
    targets = torch.where(positive, 1.0, -1.0) + target_sd * torch.randn_like(scores)
    errors = (scores - targets).square()
    sides = torch.stack([positive, ~positive])
    return ((errors * sides).sum(dim=1) / sides.sum(dim=1).clamp(min=1)).sum()
