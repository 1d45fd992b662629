"""When PyTorch's prepacked, fused oneDNN kernels can be used."""

import platform

import torch


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    return (
        (device.type, dtype) == ("cpu", torch.float32)
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
    )


def has_int8(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the integer kernels are the vectorised ones, which need AVX2 or AVX-512."""
    return has_onednn(device, dtype) and torch.backends.cpu.get_cpu_capability().startswith("AVX")
