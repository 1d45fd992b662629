"""Everything that training needs to go on from a step as if it had never stopped."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...data.errors import InputError
from ...models.weights.checkpoints import WeightsError, check_fit, read_checkpoint
from ..run.record import save_tensors


def save_checkpoint(
    path: Path,
    models: nn.Module,
    optimiser: torch.optim.Optimizer,
    random_state: Tensor,
    notes: dict[str, Any],
) -> None:
    """Write the models, the optimiser's moments, the random state and JSON `notes` as one file."""
    tensors = models.state_dict()
    for number, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{number}.{name}": value for name, value in moments.items()}
    encoded = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
    save_tensors(path, {**tensors, "random_state": random_state, "notes": encoded})


def load_checkpoint(
    path: Path, models: nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[Tensor, dict[str, Any]]:
    """Restore `models` and `optimiser`, and return the random state and the notes."""
    try:
        tensors = read_checkpoint(path)
    except WeightsError as error:
        raise InputError(f"{path}: damaged; delete it to start this part of the run again") from error
    random_state = tensors.pop("random_state").clone()
    notes = json.loads(tensors.pop("notes").numpy().tobytes())
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key in [key for key in tensors if key.startswith("optimiser.")]:
        _, number, name = key.split(".")
        state[int(number)][name] = tensors.pop(key).clone()
    try:
        check_fit(models.state_dict(), tensors, path, "the head")
    except WeightsError as error:
        raise InputError(
            f"{path}: does not fit the head as it is now; pass the plugin that began the run, "
            "or delete this file to start again"
        ) from error
    optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(state)})
    models.load_state_dict(tensors)
    return random_state, notes
