"""A network through `torch.compile`, which needs a compiler and does not take every network."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from .probe import trial_failure

log = logging.getLogger(__name__)

Network = Callable[[Tensor], Tensor]


def compiled(network: Network, batch: Tensor) -> Network:
    """Compile `network` for inputs shaped like `batch`. If that fails or changes its values, return it."""
    candidates: list[Network] = []

    @torch.inference_mode()  # as it will be called, or it would be compiled again
    def trial() -> list[tuple[Tensor, Tensor]]:
        candidates.append(torch.compile(network, dynamic=False))
        inputs = batch.clone()
        return [(candidates[0](inputs).float(), network(inputs).float())]

    log.info("compiling the encoder")
    if failure := trial_failure(trial, torch.float16):
        log.warning("the encoder cannot be compiled (%s); it runs as it is", failure)
        return network
    shape = batch.shape
    return lambda inputs: (candidates[0] if inputs.shape == shape else network)(inputs)
