"""Replaying a training step as a CUDA graph."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

Step = Callable[..., dict[str, Tensor]]


class GraphedStep:
    """Runs a training step as a CUDA graph, one for each shape of batch.

    A head's step is a thousand small kernels, which Python launches slower than a GPU runs them.
    The first call with each shape runs as it is, the second is recorded, and the rest are replayed.
    `step` must not wait for the GPU or branch on a tensor's value.
    """

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], dict[str, Tensor]]] = {}

    def __call__(self, settings: Hashable, *batch: Tensor) -> dict[str, Tensor]:
        """Take a step. `settings` stands for the Python values that it reads, which a graph would freeze."""
        key = settings, *(tensor.shape for tensor in batch)
        with torch.cuda.device(self._device):
            if key not in self._seen:
                self._seen.add(key)
                return self._warm_up(batch)
            if key not in self._graphs:
                graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in batch]
                # Other threads may be uploading the next batches meanwhile.
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    self._graphs[key] = graph, inputs, self._step(*inputs)
            graph, inputs, outputs = self._graphs[key]
            for recorded, tensor in zip(inputs, batch, strict=True):
                recorded.copy_(tensor)
            graph.replay()
            return dict(zip(outputs, torch.stack(list(outputs.values())), strict=True))

    def _warm_up(self, batch: tuple[Tensor, ...]) -> dict[str, Tensor]:
        """Take a plain step on the recording's stream, so that libraries set up their workspaces for it."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._step(*batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs
