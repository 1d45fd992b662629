"""An encoder whose last blocks train."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..extractor import FeatureExtractor
from .spool import Spool

Precision = Literal["auto", "float32", "float16", "bfloat16"]

_CHUNK_FRAMES = {"cpu": 16, "cuda": 64}
_CUDA_CHUNK_CLIPS = 8


class Backbone:
    """Runs an encoder forward and backward over a step's clips, a chunk at a time."""

    def __init__(
        self,
        encoder: FeatureExtractor,
        blocks: int | None,
        precision: Precision = "auto",
        chunk_size: int | None = None,
    ) -> None:
        """Prepare to train the last `blocks`, or with None the whole network."""
        self._encoder = encoder
        self._network = encoder.split(blocks, torch.float32 if precision == "float32" else None)
        self.tail, self.checkpoint = self._network.tail, self._network.checkpoint
        self.dtype = encoder.dtype if precision == "auto" else getattr(torch, precision)
        kind = encoder.device.type
        fewest = _CUDA_CHUNK_CLIPS if kind == "cuda" else 1
        self.chunk_size = chunk_size or max(_CHUNK_FRAMES[kind] // encoder.recipe.clip_frames, fewest)
        """How many clips have their activations in memory at once."""

    def encoder(self, tail: nn.Module) -> FeatureExtractor:
        """Return an extractor for whole videos, with the present weights of `tail`, a copy of `self.tail`."""
        return self._encoder.running(lambda clips: self._finish(tail, self._begin(clips)))

    def backpropagate(
        self, tail: nn.Module, chunks: Callable[[], Iterable[Tensor]], backward: Callable[[Tensor], object]
    ) -> None:
        """Give `tail` the gradients of a loss over any number of clips, with one chunk's activations.

        `chunks()` gives the pixels, and `backward` runs the loss on their features, (clips, dim), and back.
        The frozen front runs once; the tail runs once without gradients, and again to backpropagate.
        """
        with closing(Spool(self._encoder.device)) as spool:
            kept: list[Callable[[], Tensor]] = []
            parts = []
            plain = tail.module if isinstance(tail, DistributedDataParallel) else tail
            with torch.no_grad():
                for hidden in map(self._begin, chunks()):
                    if self._network.front:
                        kept.append(spool.add(hidden))
                    parts.append(self._finish(plain, hidden))
            features = torch.cat(parts).requires_grad_()
            backward(features)
            assert features.grad is not None
            gradients = features.grad.split([len(part) for part in parts])
            again = (read() for read in kept) if kept else chunks()
            for number, (hidden, gradient) in enumerate(zip(again, gradients, strict=True), start=1):
                with _exchanging(tail, now=number == len(parts)):
                    self._finish(tail, hidden).backward(gradient)

    def _begin(self, clips: Tensor) -> Tensor:
        front = self._network.front
        return front(self._encoder.normalised(clips)) if front else clips

    def _finish(self, tail: nn.Module, hidden: Tensor) -> Tensor:
        inputs = hidden.float() if self._network.front else self._encoder.normalised(hidden)
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return tail(inputs).float()


def _exchanging(tail: nn.Module, now: bool) -> AbstractContextManager[object]:
    """Hold back the exchange of gradients until `now`, as processes may have unequal numbers of chunks."""
    return tail.no_sync() if isinstance(tail, DistributedDataParallel) and not now else nullcontext()
