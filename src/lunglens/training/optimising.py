"""Freezing, the optimiser and its learning rate."""

import math

import torch
from torch import nn

from lunglens.errors import UsageError
from lunglens.training.recipe import Stage
from lunglens.training.task import Task

STEP_FACTOR = 0.1


def make_optimiser(task: Task, stage: Stage) -> torch.optim.Optimizer:
    """Freeze what the stage asks for, and return an optimiser of the rest."""
    levels = list(task.levels())
    if stage.freeze == "backbone":
        frozen = len(levels) - 1
    elif 0 <= stage.freeze < len(levels) - 1:
        frozen = (
            stage.freeze + 1 if stage.freeze else 0
        )  # the embedding freezes with the first block
    else:
        raise UsageError(f"freeze={stage.freeze}: this network has fewer blocks than that.")
    groups = []
    for level, parameters in enumerate(levels):
        for parameter in parameters:
            parameter.requires_grad_(level >= frozen)
        scale = stage.layer_decay ** (len(levels) - 1 - level)
        for decays in (True, False):  # biases and norms do not decay
            chosen = [p for p in parameters if p.requires_grad and (p.ndim > 1) == decays]
            if chosen:
                decay = stage.weight_decay * decays
                groups.append({"params": chosen, "scale": scale, "weight_decay": decay})
    kind = torch.optim.AdamW if stage.optimiser == "adamw" else torch.optim.Adam
    return kind(groups, lr=stage.learning_rate, fused=stage.clip_gradient is None or None)


def training_mode(task: Task) -> None:
    """Turn dropout on, but keep frozen batch norms from following the new data."""
    task.train()
    for module in task.modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()


def learning_rate(stage: Stage, epoch: float) -> float:
    rate = stage.learning_rate
    if stage.warmup_epochs:
        rate *= min(1, epoch / stage.warmup_epochs)
    if stage.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * min(1, epoch / stage.epochs))) / 2
    elif stage.schedule == "step":
        rate *= STEP_FACTOR ** (epoch // stage.step_epochs)
    return rate
