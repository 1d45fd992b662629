"""Holding any amount of tensors in a fixed amount of memory."""

import os
import tempfile
from collections.abc import Callable
from typing import IO

import torch
from torch import Tensor

_CPU_BYTES = 2**29
_GPU_SHARE = 0.1


class Spool:
    """Holds tensors on their device until its budget is spent, and later ones in a temporary file."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._room_bytes: float = _CPU_BYTES
        if device.type == "cuda":
            self._room_bytes = _GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
        self._file: IO[bytes] | None = None

    def add(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Keep a tensor, and return a function that gives it back any number of times.

        One thread at a time may add or read.
        """
        # The copy frees whatever a view refers to, and has one layout wherever the tensor is kept.
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        if tensor.nbytes <= self._room_bytes:
            self._room_bytes -= tensor.nbytes
            return lambda: tensor
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(tensor.cpu().view(torch.uint8).numpy().data)
        shape, dtype = tensor.shape, tensor.dtype  # so that the function does not keep the tensor
        return lambda: self._read(offset, torch.empty(shape, dtype=dtype))

    def _read(self, offset: int, tensor: Tensor) -> Tensor:
        assert self._file is not None
        self._file.seek(offset)
        self._file.readinto(tensor.view(torch.uint8).numpy().data)  # type: ignore[attr-defined]
        return tensor.to(self._device)

    def close(self) -> None:
        """Delete the temporary file."""
        if self._file:
            self._file.close()
