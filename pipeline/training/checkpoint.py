"""Everything that training needs to go on from a step as if it had never stopped."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...data.errors import InputError
from ...models.weights.checkpoints import WeightsError, read_checkpoint
from ..run.record import save_tensors


def save_checkpoint(
    path: Path,
    models: nn.Module,
    optimiser: torch.optim.Optimizer,
    random_state: Tensor,
    notes: dict[str, Any],
) -> None:
    tensors = models.state_dict()
    for number, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{number}.{name}": value for name, value in moments.items()}
    encoded = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
    save_tensors(path, {**tensors, "random_state": random_state, "notes": encoded})


def load_checkpoint(
    path: Path, models: nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[Tensor, dict[str, Any]]:
    """Restores `models` and `optimiser`, and returns the random state and the notes."""
    try:
        tensors = read_checkpoint(path)
    except WeightsError as error:
        raise InputError(f"{path}: damaged; delete it to start this part of the run again") from error
    random_state, notes = (
        tensors.pop("random_state").clone(),
        json.loads(tensors.pop("notes").numpy().tobytes()),
    )
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key in [key for key in tensors if key.startswith("optimiser.")]:
        _, number, name = key.split(".")
        state[int(number)][name] = tensors.pop(key).clone()
    optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(state)})
    models.load_state_dict(tensors)
    return random_state, notes
