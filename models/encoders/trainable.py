"""A network cut in two for finetuning: a frozen front in its fast form, and a tail that trains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class SplitNetwork:
    front: Callable[[Tensor], Tensor] | None
    """Normalised inputs to what the tail takes, without gradients. None if everything trains."""
    tail: nn.Module
    """It stays in eval mode, so batch norms keep their statistics and two passes give the same values."""
    checkpoint: Callable[[], dict[str, Tensor]]
    """The whole network, with the tail's present weights, as the loaders read it."""


def trainable(module: nn.Module, device: torch.device) -> nn.Module:
    return module.to(device).eval().requires_grad_(True)


class ViTTail(nn.Module):
    """The last blocks of open_clip's vision transformer: tokens (batch, tokens, width) to (batch, dim)."""

    def __init__(self, visual: Any, block_count: int) -> None:
        super().__init__()
        *earlier, self.last = visual.transformer.resblocks[-block_count:]
        self.earlier = nn.Sequential(*earlier)
        self.norm, self.projection = visual.ln_post, visual.proj

    def forward(self, tokens: Tensor) -> Tensor:
        tokens, last = self.earlier(tokens), self.last
        normed = last.ln_1(tokens)
        # Only the class token is read after the last block, so only it needs a query and the wide layers.
        summary = (tokens[:, :1] + last.attention(normed[:, :1], normed, normed))[:, 0]
        return self.norm(summary + last.mlp(last.ln_2(summary))) @ self.projection
