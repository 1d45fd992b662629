"""When PyTorch's prepacked, fused oneDNN kernels can be used."""

import platform

import torch


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    return (
        (device.type, dtype) == ("cpu", torch.float32)
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
    )
