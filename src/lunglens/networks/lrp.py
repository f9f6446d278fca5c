"""Layer-wise relevance propagation through a ViT block, after Chefer, Gur and Wolf (2021)."""

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from lunglens.networks.vit import BlockTrace, join_heads, split_heads

TINY = 1e-30  # makes a division by zero give zero


def divide(top: Tensor, bottom: Tensor, damping: float) -> Tensor:
    """Divide, fading to zero where `bottom` is under `damping` times its size in that row."""
    square = bottom * bottom
    floor = square.mean(dim=-1, keepdim=True) * damping**2 + TINY
    return top * bottom / (square + floor)


def through_linear(layer: nn.Linear, inputs: Tensor, outputs: Tensor, relevance: Tensor) -> Tensor:
    """Share relevance by positive contribution, using (xw)+ = (|x||w| + xw) / 2."""
    sizes, weight_sizes = inputs.abs(), layer.weight.abs()
    signed = outputs if layer.bias is None else outputs - layer.bias
    share = relevance / (sizes @ weight_sizes.T + signed).clamp(min=1e-9)
    return sizes * (share @ weight_sizes) + inputs * (share @ layer.weight)


def through_skip(
    skip: Tensor, branch: Tensor, total: Tensor, relevance: Tensor, damping: float
) -> tuple[Tensor, Tensor]:
    """Split relevance between the two sides of a sum, keeping each image's total."""
    share = divide(relevance, total, damping)
    sides = skip * share, branch * share
    sums = [side.sum(dim=(1, 2), keepdim=True) for side in sides]
    scale = relevance.sum(dim=(1, 2), keepdim=True) / (sums[0].abs() + sums[1].abs() + TINY)
    return sides[0] * (scale * sums[0].sign()), sides[1] * (scale * sums[1].sign())


def pad_rows(part: Tensor, like: Tensor) -> Tensor:
    """Fill up with zeros a tensor that holds only the class token's row."""
    missing = like.shape[-2] - part.shape[-2]
    return nn.functional.pad(part, (0, 0, 0, missing)) if missing else part


def join_qkv(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return torch.cat([join_heads(part) for part in (pad_rows(query, key), key, value)], dim=-1)


def through_block(
    block: Block, trace: BlockTrace, relevance: Tensor, damping: float
) -> tuple[Tensor, Tensor]:
    """Return the relevance of the block's input tokens and of its attention."""
    skip, branch = through_skip(trace.middle, trace.mlp_branch, trace.output, relevance, damping)
    branch = through_linear(block.mlp.fc2, trace.activated, trace.narrowed, branch)
    branch = through_linear(block.mlp.fc1, trace.middle_normed, trace.widened, branch)

    carried = trace.tokens[:, : trace.middle.shape[1]]
    skip, branch = through_skip(
        carried, trace.attention_branch, trace.middle, skip + branch, damping
    )
    branch = through_linear(block.attn.proj, join_heads(trace.mixed), trace.projected, branch)

    share = divide(split_heads(branch, block.attn.num_heads) / 2, trace.mixed, damping)
    of_attention = trace.attention * (share @ trace.value.transpose(-2, -1))
    of_value = trace.value * (trace.attention.transpose(-2, -1) @ share)
    share = divide(of_attention, trace.affinity, damping)
    of_query = trace.query * (share @ trace.key) / 2
    of_key = trace.key * (share.transpose(-2, -1) @ trace.query) / 2

    of_qkv = join_qkv(of_query, of_key, of_value)
    branch = through_linear(block.attn.qkv, trace.normed, trace.qkv, of_qkv)
    return pad_rows(skip, branch) + branch, of_attention
