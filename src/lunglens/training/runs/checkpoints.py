"""A stage's state on disk: tensors in safetensors, all else as JSON in its header. No pickle."""

from pathlib import Path

import torch
from pydantic import AliasChoices, BaseModel, Field
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lunglens.system.storage import write_atomically


class Validation(BaseModel):
    step: int
    epoch: float
    seconds: float
    train_loss: float
    metrics: dict[str, float] = Field(validation_alias=AliasChoices("metrics", "figures"))


class StageState(BaseModel):
    step: int = 0
    seconds: float = 0
    losses: list[float] = []  # of the steps since the last validation
    history: list[Validation] = []
    best_step: int | None = None
    scaler: dict[str, int | float] = {}  # the loss scale of float16 training
    finished: bool = False


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor.cpu().contiguous() for name, tensor in tensors.items()}


def save_checkpoint(
    path: Path,
    state: StageState,
    task: nn.Module,
    optimiser: torch.optim.Optimizer,
    best: dict[str, Tensor],
) -> None:
    """Write all that a restart needs in one file. A finished stage keeps only its weights."""
    tensors = _prefixed("weights", task.state_dict())
    if not state.finished:
        tensors |= _prefixed("best", best)
        for number, moments in optimiser.state_dict()["state"].items():
            tensors |= _prefixed(str(number), moments)
    write_atomically(path, save(tensors, {"state": state.model_dump_json()}))


def load_checkpoint(
    path: Path, task: nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[StageState, dict[str, Tensor]]:
    """Restore the task and the optimiser, and return the state and the best weights so far."""
    groups: dict[str, dict[str, Tensor]] = {}
    with safe_open(path, "pt") as file:
        state = StageState.model_validate_json(file.metadata()["state"])
        for key in file.keys():  # noqa: SIM118
            prefix, name = key.split("/", 1)
            groups.setdefault(prefix, {})[name] = file.get_tensor(key).clone()
    task.load_state_dict(groups.pop("weights"))
    best = groups.pop("best", {})
    moments = {int(number): tensors for number, tensors in groups.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return state, best
