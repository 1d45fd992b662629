"""Which devices to use. Their names are checked without importing torch."""

import os
import re
from typing import TYPE_CHECKING

from ..data.errors import InputError

if TYPE_CHECKING:
    import torch


def device_names(text: str) -> list[str]:
    """Split the text of `--device` into names, and refuse any that is not a device's."""
    names = [name.strip() for name in text.lower().split(",")]
    are_single_devices = all(re.fullmatch(r"cpu|cuda:\d+", name) for name in names)
    if not are_single_devices and names not in (["auto"], ["cuda"]):
        raise InputError(
            f"unknown device '{text}'; use auto, cpu, cuda, cuda:N, or a list like cuda:0,cuda:2"
        )
    return names


def resolve_devices(text: "str | torch.device" = "auto") -> list["torch.device"]:
    """List the devices that `text` names. One that is missing is refused, and never swapped for another.

    `cuda` is every GPU, the current one first. `auto` is that, or else the CPU.
    """
    import torch

    names = device_names(str(text))
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if names in (["auto"], ["cuda"]) and count:
        current = torch.cuda.current_device()
        return [torch.device("cuda", (current + offset) % count) for offset in range(count)]
    for name in names:
        kind, _, number = name.partition(":")
        if kind == "cuda" and int(number or 0) >= count:
            raise InputError(
                f"device '{name}' is not available (PyTorch sees {count} GPUs); use --device auto"
            )
    return [torch.device("cpu" if name == "auto" else name) for name in names]


def resolve_device(text: "str | torch.device" = "auto") -> "torch.device":
    """Return the first device that `text` names, for work that is not shared out."""
    return resolve_devices(text)[0]


def wants_float32() -> bool:
    """Say whether `LASVAD_PRECISION` asks for encoders to run in float32 on every device."""
    precision = os.environ.get("LASVAD_PRECISION", "").strip().lower() or "auto"
    if precision not in ("auto", "float32"):
        raise InputError(f"LASVAD_PRECISION is '{precision}'; set it to float32 or auto")
    return precision == "float32"


def wants_compiling() -> bool:
    """Say whether `LASVAD_COMPILE` asks for encoders on a GPU to go through `torch.compile`."""
    setting = os.environ.get("LASVAD_COMPILE", "").strip() or "0"
    if setting not in ("0", "1"):
        raise InputError(f"LASVAD_COMPILE is '{setting}'; set it to 1 or 0")
    return setting == "1"


def make_current(device: "torch.device") -> None:
    """Make `device` this thread's GPU, or pinned memory and streams would open a context on GPU 0 too."""
    import torch

    if device.type == "cuda":
        torch.cuda.set_device(device)
