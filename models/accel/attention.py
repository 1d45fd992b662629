"""Attention in bfloat16 on a CPU without AMX, where PyTorch's own kernel takes over twice as long."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .precision import has_amx

# Fewer scores a sample do not repay a loop over the samples, and more do not fit the cache.
_SCORE_COUNTS = range(50_000, 8_000_000)


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None = None) -> Tensor:
    """Compute scaled dot-product attention on tensors shaped (batch, heads, tokens, head width)."""
    batch, heads, count, width = query.shape
    is_cpu_bfloat16 = query.is_cpu and query.dtype == key.dtype == value.dtype == torch.bfloat16
    if not is_cpu_bfloat16 or heads * count * key.shape[2] not in _SCORE_COUNTS or has_amx():
        return functional.scaled_dot_product_attention(query, key, value, scale=scale)
    scale = width**-0.5 if scale is None else scale
    # Laid out so that joining the heads afterwards copies nothing.
    mixed = value.new_empty(batch, count, heads, value.shape[3]).transpose(1, 2)
    scaled = query.new_empty(query.shape[1:])
    for number in range(batch):  # one sample's scores stay in the cache
        torch.mul(query[number], scale, out=scaled)
        # Keys run down the scores, as a softmax is quicker across rows than along them.
        shares = torch.bmm(key[number].contiguous(), scaled.mT).softmax(dim=1)
        mixed[number] = torch.bmm(shares.mT, value[number].contiguous())
    return mixed


class OwnAttention(TorchFunctionMode):
    """Within it, a network's plain calls of `scaled_dot_product_attention` go to `attend`."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention and _is_plain(args, kwargs):
            return attend(*args[:3], kwargs.get("scale"))  # type: ignore[call-arg]
        return func(*args, **kwargs)


def _is_plain(tensors: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Say whether a call has no mask, dropout, grouped heads or broadcasting."""
    if len(tensors) != 3 or options.get("attn_mask") is not None:
        return False
    if any(value for name, value in options.items() if name != "scale"):
        return False
    return all(tensor.ndim == 4 and tensor.shape[:2] == tensors[0].shape[:2] for tensor in tensors)
