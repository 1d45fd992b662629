"""Whether a CPU is quick in bfloat16, and whether a network is accurate in it."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from .pictures import drawn_picture

LEAST_COSINE = 0.9995
"""The mean cosine to the plain network's features that bfloat16 must keep."""
FLOAT32_SHARES = (0.0, 1 / 8, 1 / 4, 1 / 2)
"""How many of a network's leading layers may stay in float32 to keep it, in the order that is tried."""
_LEAST_DRAWN_COSINE = (1 + LEAST_COSINE) / 2  # real footage has about twice the error of drawn pictures
_MOST_ERROR_SHARE = 0.1  # of the distance between the features of two different pictures
_BLURS = (2, 3)
_PAN_PIXELS = 2  # from one frame of a drawn clip to the next


@cache
def _cpu_has(feature: str) -> bool:
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get(feature))


def has_amx() -> bool:
    """Say whether the CPU has Intel's matrix units."""
    return _cpu_has("amx_bf16")


def has_native_bfloat16() -> bool:
    """Say whether the CPU multiplies in bfloat16 itself. Others imitate it, more slowly than float32."""
    is_permitted = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY may lower it
    return is_permitted and torch.backends.mkldnn.is_available() and _cpu_has("avx512_bf16")


def drawn_clips(frame_count: int, size: int) -> Tensor:
    """Draw two clips that pan over different pictures: uint8 (2, frames, 3, size, size)."""
    pictures = torch.cat([drawn_picture(size, blur) for blur in _BLURS])
    pixels = ((pictures + 2) * (255 / 4)).to(torch.uint8)
    return torch.stack([pixels.roll(_PAN_PIXELS * number, dims=3) for number in range(frame_count)], dim=1)


def shortfall_of(
    build: Callable[[], Callable[[Tensor], Tensor]], inputs: Tensor, expected: Tensor
) -> str | None:
    """Say how a network falls short of two clips' `expected` features (2, dim), as a clause, if it does."""
    try:
        with torch.no_grad():
            found = build()(inputs).float()
    except (RuntimeError, ValueError):  # an operator without a kernel, or a plugin's own check
        return "it fails"
    cosine = torch.cosine_similarity(found, expected).mean()
    if not cosine >= _LEAST_DRAWN_COSINE:  # which also refuses NaN
        return f"its features keep a cosine of only {cosine:.4f}"
    # Features that share a large constant part have a high cosine, even if rounding drowns the rest.
    error_share = (found - expected).norm(dim=1).mean() / (expected[0] - expected[1]).norm()
    if not error_share <= _MOST_ERROR_SHARE:
        return f"its error is {error_share:.0%} of the difference between two pictures"
    return None
