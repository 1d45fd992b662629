"""Which devices to use. Their names are checked without importing torch."""

import re
from typing import TYPE_CHECKING

from ..data.errors import InputError

if TYPE_CHECKING:
    import torch


def device_names(text: str) -> list[str]:
    names = [name.strip() for name in text.lower().split(",")]
    if not all(re.fullmatch(r"cpu|cuda:\d+", name) for name in names) and names not in (["auto"], ["cuda"]):
        raise InputError(
            f"unknown device '{text}'; use auto, cpu, cuda, cuda:N, or a list like cuda:0,cuda:2"
        )
    return names


def resolve_devices(text: "str | torch.device" = "auto") -> list["torch.device"]:
    """`cuda` is every GPU, the current one first; `auto` is that or else the CPU. None is ever swapped."""
    import torch

    names = device_names(str(text))
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if names in (["auto"], ["cuda"]) and count:
        return [torch.device("cuda", (torch.cuda.current_device() + step) % count) for step in range(count)]
    for name in names:
        if name.startswith("cuda") and int(name[5:] or 0) >= count:
            raise InputError(
                f"device '{name}' is not available (PyTorch sees {count} GPUs); use --device auto"
            )
    return [torch.device("cpu" if name == "auto" else name) for name in names]


def resolve_device(text: "str | torch.device" = "auto") -> "torch.device":
    """The one for work that is not shared out."""
    return resolve_devices(text)[0]


def make_current(device: "torch.device") -> None:
    """For this thread. Otherwise pinned memory and stream switches would open a context on GPU 0 as well."""
    import torch

    if device.type == "cuda":
        torch.cuda.set_device(device)
