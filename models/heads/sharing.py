"""Letting several processes each take some videos of a batch, with the result that one process would get.

Only three things in a head look across videos: dropout's random numbers, losses over pairs, and prototypes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional


@dataclass(frozen=True)
class Share:
    """This process has videos `start` to `end`, excluded, of a batch of `total`."""

    start: int
    end: int
    total: int

    @property
    def fraction(self) -> float:
        return (self.end - self.start) / self.total


_share: ContextVar[Share | None] = ContextVar("share", default=None)


@contextmanager
def sharing(share: Share | None) -> Iterator[None]:
    """Tell the head which part of the batch this process has.

    The batch's loss is the sum over processes of each one's loss times its `share.fraction`.
    """
    token = _share.set(share)
    try:
        yield
    finally:
        _share.reset(token)


def summed(values: Tensor) -> Tensor:
    """Add up `values` over all processes, without a gradient."""
    if _share.get() is not None:
        values = values.detach().clone()
        distributed.all_reduce(values)
    return values


def whole_batch(values: Tensor) -> Tensor:
    """Join every process's (B, N) into (total, N). Gradients reach this process's own videos."""
    if (share := _share.get()) is None:
        return values
    margins = (0, 0, share.start, share.total - share.end)
    # A loss over the whole batch is already complete, so it must not shrink when weighted by the fraction.
    gradient_path = (values - values.detach()) / share.fraction
    return summed(functional.pad(values, margins)) + functional.pad(gradient_path, margins)


class Dropout(nn.Module):
    """Dropout that draws for the whole batch, so a video's mask does not depend on how that is shared."""

    def __init__(self, rate: float, *, whole_video: bool = False) -> None:
        """With `whole_video`, a value of (B, T, D) that is dropped stays dropped at every step."""
        super().__init__()
        self.rate, self.whole_video = rate, whole_video

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        share = _share.get() or Share(0, len(values), len(values))
        shape = (1, values.shape[2]) if self.whole_video else values.shape[1:]
        kept = torch.empty(share.total, *shape, dtype=values.dtype, device=values.device)
        return values * kept.bernoulli_(1 - self.rate)[share.start : share.end].div_(1 - self.rate)
