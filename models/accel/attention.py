"""Attention in bfloat16 on a CPU without AMX, where PyTorch's own kernel takes three times as long."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .precision import has_amx

# Fewer scores a sample do not repay a loop over the samples, and more do not fit the cache.
_SCORE_COUNTS = range(50_000, 8_000_000)
_KEY_SAMPLE_STEP = 8
_SAFE_TOTALS = (
    2.0**-80,
    2.0**80,
)  # far enough inside the range of bfloat16 that no share that counts leaves it


def _is_quicker_here(query: Tensor, key: Tensor, value: Tensor) -> bool:
    is_cpu_bfloat16 = query.is_cpu and query.dtype == key.dtype == value.dtype == torch.bfloat16
    return is_cpu_bfloat16 and query.shape[1:3].numel() * key.shape[2] in _SCORE_COUNTS and not has_amx()


def attend_with_gradients(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute what `attend` does, in a form that autograd can follow."""
    if not _is_quicker_here(query, key, value):
        return functional.scaled_dot_product_attention(query, key, value)
    scores = (query * query.shape[3] ** -0.5).contiguous() @ key.contiguous().mT
    return scores.softmax(dim=3) @ value.contiguous()


def attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None = None, *, centre: bool = True
) -> Tensor:
    """Compute scaled dot-product attention on tensors shaped (batch, heads, tokens, head width).

    What all keys share changes no softmax, but makes the scores large, and so their rounding coarse. With
    `centre` it is taken off.
    """
    batch, heads, count, width = query.shape
    if not _is_quicker_here(query, key, value):
        return functional.scaled_dot_product_attention(query, key, value, scale=scale)
    scale = width**-0.5 if scale is None else scale
    # Laid out so that joining the heads afterwards copies nothing.
    mixed = value.new_empty(batch, count, heads, value.shape[3]).transpose(1, 2)
    scores = query.new_empty(heads, count, key.shape[2])
    least, most = _SAFE_TOTALS
    for number in range(batch):  # one sample's scores stay in the cache
        queries, values = query[number].contiguous(), value[number].contiguous()
        keys = key[number].contiguous()
        if centre:
            keys = keys - keys[:, ::_KEY_SAMPLE_STEP].mean(dim=1, keepdim=True)
        # A softmax first takes off each row's maximum, and takes twice as long. Few scores need that.
        shares = scores.baddbmm_(queries, keys.mT, beta=0, alpha=scale * math.log2(math.e)).exp2_()
        totals = shares.sum(dim=2, keepdim=True)
        if least < float(totals.min()) and float(totals.max()) < most:
            torch.mul(torch.bmm(shares, values), totals.reciprocal_(), out=mixed[number])
        else:
            shares = scores.baddbmm_(queries, keys.mT, beta=0, alpha=scale).softmax(dim=2)
            mixed[number] = torch.bmm(shares, values)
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
            with torch.autocast("cpu", enabled=False):  # layers that stay in float32 attend in it too
                query, key, value = args
                return attend(query, key, value, kwargs.get("scale"))
        return func(*args, **kwargs)


def _is_plain(tensors: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Say whether a call has no mask, dropout, grouped heads, broadcasting or mixture of types."""
    if len(tensors) != 3 or options.get("attn_mask") is not None:
        return False
    if any(value for name, value in options.items() if name != "scale"):
        return False
    first = tensors[0]
    return all(t.ndim == 4 and t.shape[:2] == first.shape[:2] and t.dtype == first.dtype for t in tensors)
