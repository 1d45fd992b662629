"""What the families that wrap another library's models have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from .base import Encoder, unshared

_LISTS = (nn.Sequential, nn.ModuleList)
_STAGE_MEMBERS = ("blocks", "layers", "res_blocks")  # what the libraries call a stage's list of blocks


class LibraryEncoder(Encoder):
    """A library's `model` without its classifier. Checkpoints keep the library's own names for tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def blocks(self) -> Sequence[nn.Module]:
        return list(_listed_blocks(self.model))

    def randomise(self) -> None:
        """Keep the library's own initialisation."""

    def checkpoint(self) -> dict[str, Tensor]:
        return unshared(self.model.state_dict())


def _listed_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Find the members of lists that have layers and weights, looking inside those that are whole stages."""
    for child in module.children():
        is_member = isinstance(module, _LISTS)
        is_stage = isinstance(child, _LISTS) or any(hasattr(child, name) for name in _STAGE_MEMBERS)
        layers, weights = list(child.children()), list(child.parameters())
        if is_member and not is_stage and layers and weights:
            yield child
        else:
            yield from _listed_blocks(child)
