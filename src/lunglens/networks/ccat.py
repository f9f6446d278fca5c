"""CCAT: a backbone, a transformer within each slice and another between the slices."""

from itertools import pairwise

import torch
from timm.models.mlp_mixer import SpatialGatingBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from lunglens.errors import UsageError
from lunglens.models.spec import Architecture, CcatShape
from lunglens.networks.adleast import grid_encoder, grid_of

WIDENING = 4
POSITION_SD = 0.02


class Mixer(nn.Module):
    """One of the two transformers, ended by its LayerNorm."""

    def __init__(self, shape: CcatShape, depth: int, tokens: int, width: int) -> None:
        super().__init__()
        self.positions = None
        if shape.position_embedding:
            self.positions = nn.Parameter(torch.randn(tokens, width) * POSITION_SD)
        self.blocks = nn.Sequential(*(_block(shape, tokens, width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(self.blocks(tokens if self.positions is None else tokens + self.positions))


def _block(shape: CcatShape, tokens: int, width: int) -> nn.Module:
    if shape.form == "attention":
        if width % shape.heads:
            raise UsageError(f"CCAT's width, {width}, must be a multiple of heads={shape.heads}.")
        return Block(width, shape.heads, WIDENING)
    block = SpatialGatingBlock(width, tokens, WIDENING)
    block.mlp_channels.gate.init_weights()  # near 0 with a bias of 1, so no token mixes at first
    return block


class SliceEncoder(nn.Module):
    """Steps 2 and 3: all that depends on one slice alone, so that windows can share it."""

    outputs = ("vector", "tokens", "grid")

    def __init__(
        self, architecture: Architecture, shape: CcatShape, size: int, *, pretrained: bool
    ) -> None:
        super().__init__()
        self.side = size - 2 * shape.margin(size)
        self.encoder = grid_encoder(architecture, self.side, pretrained=pretrained)
        with torch.no_grad():
            _, tokens, channels = self.encoder.eval()(torch.zeros(1, self.side, self.side))[1].shape
        self.encoder.train()
        self.width = shape.width or channels
        self.narrow = nn.Linear(channels, self.width) if shape.width else nn.Identity()
        self.within = Mixer(shape, shape.within_depth, tokens, self.width)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Crop the centre. Return each slice's vector, its tokens, and the backbone's grid."""
        margin = (pixels.shape[-1] - self.side) // 2
        crop = slice(margin, margin + self.side)
        grid = grid_of(self.encoder, pixels[:, crop, crop])
        tokens = self.within(self.narrow(grid))
        return tokens.mean(dim=1), tokens, grid


class WindowClassifier(nn.Module):
    """Steps 4 and 5: from the vectors of one window's slices to logits."""

    outputs = ("logits", "slice_logits")

    def __init__(self, shape: CcatShape, width: int, classes: int) -> None:
        super().__init__()
        self.between = Mixer(shape, shape.between_depth, shape.window, width)
        self.sees_slices = shape.head_sees_slices
        widths = [width * (1 + shape.window * self.sees_slices), *shape.head_widths]
        hidden = [
            layer
            for pair in pairwise(widths)
            for layer in (nn.Linear(*pair), nn.LeakyReLU(), nn.Dropout(shape.head_dropout))
        ]
        self.head = nn.Sequential(*hidden, nn.Linear(widths[-1], classes))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return each window's logits, and what the head makes of each slice in it alone."""
        tokens = self.between(vectors)
        whole = tokens.mean(dim=1)
        if self.sees_slices:
            whole = torch.cat([whole, vectors.flatten(1)], dim=1)
            tokens = torch.cat([tokens, vectors.repeat(1, 1, vectors.shape[1])], dim=2)
        return self.head(whole), self.head(tokens)


class Ccat(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        shape: CcatShape,
        size: int,
        classes: int,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.slices = SliceEncoder(architecture, shape, size, pretrained=pretrained)
        self.windows = WindowClassifier(shape, self.slices.width, classes)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the logits of windows [windows, slices, size, size]."""
        vectors, *_ = self.slices(pixels.flatten(0, 1))
        return self.windows(vectors.unflatten(0, pixels.shape[:2]))[0]
