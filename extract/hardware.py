"""Which device to use."""

import re

import torch

from ..data.errors import InputError


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the current CUDA device if there is one, else the CPU. A named device is never swapped."""
    name = str(name).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"unknown device '{name}'; use auto, cpu, cuda or cuda:N")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(match[1] or 0) >= count:
        raise InputError(f"device '{name}' is not available (PyTorch sees {count} GPUs); use --device auto")
    return torch.device("cuda", int(match[1]) if match[1] else torch.cuda.current_device())
