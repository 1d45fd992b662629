"""An encoder whose last blocks train."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from itertools import islice
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..extractor import FeatureExtractor
from .spool import Spool

Precision = Literal["auto", "float32", "float16", "bfloat16"]

_CHUNK_FRAMES = 64
_CPU_CHUNK_FRAMES = 16  # of large crops
_LARGE_CROP_SIZE = 160
_CUDA_CHUNK_CLIPS = 8
_CPU_ACTIVATION_BYTES = 2**31
_GPU_ACTIVATION_SHARE = 0.15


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
        kind, recipe = encoder.device.type, encoder.recipe
        fewest = _CUDA_CHUNK_CLIPS if kind == "cuda" else 1
        frames = (
            _CPU_CHUNK_FRAMES if kind == "cpu" and recipe.crop_size >= _LARGE_CROP_SIZE else _CHUNK_FRAMES
        )
        self.chunk_size = chunk_size or max(frames // recipe.clip_frames, fewest)
        """How many clips go through the network at once."""
        self.activation_bytes: float = _CPU_ACTIVATION_BYTES
        """The memory for activations that wait for their gradients. One chunk's are held in any case."""
        if kind == "cuda":
            total_bytes = torch.cuda.get_device_properties(encoder.device).total_memory
            self.activation_bytes = _GPU_ACTIVATION_SHARE * total_bytes

    def encoder(self, tail: nn.Module) -> FeatureExtractor:
        """Return an extractor for whole videos, with the present weights of `tail`, a copy of `self.tail`."""
        return self._encoder.running(lambda clips: self._finish(tail, self._begin(clips)))

    def backpropagate(
        self, tail: nn.Module, chunks: Callable[[], Iterable[Tensor]], backward: Callable[[Tensor], object]
    ) -> None:
        """Give `tail` the gradients of a loss over any number of clips, in bounded memory.

        `chunks()` gives the pixels, and `backward` runs the loss on their features, (clips, dim), and back.
        The frozen front runs once. So does the tail, for as many chunks as `activation_bytes` holds; for
        the others it runs once without gradients, and again to backpropagate.
        """
        with closing(Spool(self._encoder.device)) as spool:
            spooled: list[Callable[[], Tensor]] = []
            parts = []
            plain = tail.module if isinstance(tail, DistributedDataParallel) else tail
            # Gradients are exchanged only after a forward pass of their own.
            held_count = 1 if plain is tail else 0
            for number, clips in enumerate(chunks()):
                with torch.no_grad():
                    hidden = self._begin(clips)
                if number < held_count:
                    hidden = hidden.clone()  # autograd cannot keep what the front made in inference mode
                    with torch.enable_grad(), _saved_sizes(plain) as sizes:
                        parts.append(self._finish(plain, hidden))
                    if number == 0:
                        held_count = max(int(self.activation_bytes / max(sum(sizes.values()), 1)), 1)
                    continue
                if self._network.front:
                    spooled.append(spool.add(hidden))
                with torch.no_grad():
                    parts.append(self._finish(plain, hidden))
            features = torch.cat([part.detach() for part in parts]).requires_grad_()
            backward(features)
            assert features.grad is not None
            gradients = features.grad.split([len(part) for part in parts])
            for part, gradient in zip(parts[:held_count], gradients, strict=False):
                part.backward(gradient)
            if held_count >= len(parts):
                return
            again = (read() for read in spooled) if spooled else islice(chunks(), held_count, None)
            pending = zip(again, gradients[held_count:], strict=True)
            for number, (hidden, gradient) in enumerate(pending, start=held_count + 1):
                with _exchanging(tail, now=number == len(parts)):
                    self._finish(tail, hidden).backward(gradient)

    def _begin(self, clips: Tensor) -> Tensor:
        front = self._network.front
        return front(self._encoder.normalised(clips)) if front else clips

    def _finish(self, tail: nn.Module, hidden: Tensor) -> Tensor:
        inputs = hidden.float() if self._network.front else self._encoder.normalised(hidden)
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return tail(inputs).float()


@contextmanager
def _saved_sizes(network: nn.Module) -> Iterator[dict[int, int]]:
    """Note the bytes, by address, of what autograd saves for the backward pass, besides the weights."""
    weights = {weight.untyped_storage().data_ptr() for weight in network.parameters()}
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes


def _exchanging(tail: nn.Module, now: bool) -> AbstractContextManager[object]:
    """Hold back the exchange of gradients until `now`, as processes may have unequal numbers of chunks."""
    return tail.no_sync() if isinstance(tail, DistributedDataParallel) and not now else nullcontext()
