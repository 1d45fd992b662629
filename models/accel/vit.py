"""open_clip's vision transformer, rearranged to compute the same function with less work."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from .attention import attend
from .kernels import Activation
from .onednn import choose_linear

_QUICK_GELU_SLOPE = 1.702
MakeLinear = Callable[[Tensor, Tensor], Callable[..., Tensor]]
"""From a weight and a bias, a layer that is called like `Linear`. It may overwrite its input."""
Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class ViTShape:
    """What must be known of a plain ViT besides its weights."""

    image_size: int
    block_count: int
    head_count: int
    quick_gelu: bool
    norm_epsilon: float

    @classmethod
    def of(cls, visual: Any) -> Self:
        """Read the shape of open_clip's tower."""
        blocks = visual.transformer.resblocks
        quick_gelu = has_quick_gelu(blocks[0])
        return cls(visual.image_size[0], len(blocks), blocks[0].attn.num_heads, quick_gelu, visual.ln_pre.eps)


def weights_under(prefix: str, weights: Weights) -> dict[str, Tensor]:
    """Return the weights of one module of a state dict, under their names within it."""
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def _pair(weights: Weights, layer: str) -> tuple[Tensor, Tensor]:
    return weights[f"{layer}.weight"], weights[f"{layer}.bias"]


def _after_norm(norm: tuple[Tensor, Tensor], weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Fold the scale and shift of a layer norm into the linear layer that follows it."""
    scale, shift = norm
    return weight * scale, bias + weight @ shift


def _centred(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Shift a linear layer so that its outputs have mean zero."""
    return weight - weight.mean(dim=0), bias - bias.mean()


def normed_qkv(block: Weights) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that give a block's queries, keys and values, with its norm folded in."""
    weight, bias = _after_norm(_pair(block, "ln_1"), block["attn.in_proj_weight"], block["attn.in_proj_bias"])
    bias.view(3, -1)[1] = 0  # the keys' bias adds the same to every score, which the softmax ignores
    return weight, bias


def has_quick_gelu(block: Any) -> bool:
    """Say which of its two activations a block of open_clip has."""
    return type(block.mlp.gelu).__name__ == "QuickGELU"


class Attention:
    """Maps normed tokens (batch, tokens, width) to what each gathers, in the same shape.

    A `mask` (tokens, tokens) says which tokens each may see.
    """

    def __init__(self, qkv: Callable[..., Tensor], head_count: int, dtype: torch.dtype) -> None:
        self._qkv, self._head_count, self._dtype = qkv, head_count, dtype

    def __call__(self, normed: Tensor, mask: Tensor | None = None) -> Tensor:
        qkv = self._qkv(normed).to(self._dtype).unflatten(2, (3, self._head_count, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        if mask is None:
            gathered = attend(query, key, value, centre=False)  # `normed_qkv` has done enough
        else:
            gathered = functional.scaled_dot_product_attention(query, key, value, mask)
        return gathered.transpose(1, 2).flatten(2).to(normed.dtype)


class _ClassAttention:
    """Maps normed tokens (batch, tokens, width) to what the class token gathers, (batch, 1, width).

    For one query, no token needs a key or a value: their weights can be applied to the query and the result.
    """

    def __init__(self, weight: Tensor, bias: Tensor, head_count: int) -> None:
        self._query, key, self._value = weight.unflatten(0, (3, head_count, -1))  # (heads, head width, width)
        self._key = key / math.sqrt(key.shape[1])
        self._query_bias, _, self._value_bias = bias.view(3, head_count, 1, -1)

    def __call__(self, normed: Tensor) -> Tensor:
        query = normed[:, 0] @ self._query.mT + self._query_bias  # (heads, batch, head width)
        scores = (query @ self._key).transpose(0, 1) @ normed.mT  # (batch, heads, tokens)
        gathered = (scores.softmax(dim=2) @ normed).transpose(0, 1)  # (heads, batch, width)
        return (gathered @ self._value.mT + self._value_bias).transpose(0, 1).flatten(1)[:, None]


class Block:
    """Maps tokens (batch, tokens, width) to the outputs of those that its attention keeps, which lead.

    Each token's values must have mean zero, which they keep. Further arguments go to the attention.
    """

    def __init__(
        self,
        weights: Weights,
        attention: Callable[..., Tensor],
        linear: MakeLinear,
        quick_gelu: bool,
        norm_epsilon: float,
    ) -> None:
        self._attention, self._epsilon = attention, norm_epsilon
        # QuickGELU(x) is SiLU(1.702 x) / 1.702: one pass over the widest tensor instead of three.
        self._activation: Activation = "silu" if quick_gelu else "gelu"
        slope = _QUICK_GELU_SLOPE if quick_gelu else 1.0
        self._merge = linear(*_centred(*_pair(weights, "attn.out_proj")))
        weight, bias = _pair(weights, "mlp.c_fc")
        self._expand = linear(*_after_norm(_pair(weights, "ln_2"), weight * slope, bias * slope))
        weight, bias = _pair(weights, "mlp.c_proj")
        self._contract = linear(*_centred(weight / slope, bias))

    def __call__(self, tokens: Tensor, *arguments: Tensor) -> Tensor:
        gathered = self._attention(self._norm(tokens), *arguments)
        tokens = self._merge(gathered).add_(tokens[:, : gathered.shape[1]])
        return self._contract(self._expand(self._norm(tokens), self._activation)).add_(tokens)

    def _norm(self, tokens: Tensor) -> Tensor:
        # Every layer adds values of mean zero, so the two norms agree; each device has the faster one fused.
        if tokens.is_cuda:
            return functional.rms_norm(tokens, tokens.shape[-1:], eps=self._epsilon)
        ones = tokens.new_ones(tokens.shape[-1])  # without a scale and shift, the kernel is not vectorised
        return functional.layer_norm(tokens, ones.shape, ones, torch.zeros_like(ones), self._epsilon)


class InferenceViT:
    """Maps normalised images (batch, 3, size, size) to embeddings (batch, dim). No gradients."""

    def __init__(
        self,
        weights: Weights,
        shape: ViTShape,
        device: torch.device,
        dtype: torch.dtype,
        block_count: int | None = None,
        linear: MakeLinear | None = None,
    ) -> None:
        """Copy the state dict of open_clip's tower, or only its first `block_count` blocks, for `tokens`.

        `linear` makes the layers that take every token. They work in float32, and only attention in `dtype`.
        """
        self._epsilon = shape.norm_epsilon
        self._block_dtype = torch.float32 if linear else dtype
        # With its first layer in bfloat16 too, CLIP's features would have twice the error.
        self._outer_dtype = torch.float32 if dtype == torch.bfloat16 else self._block_dtype
        classes = {own: choose_linear(device, own) for own in {self._block_dtype, self._outer_dtype}}

        def placed(tensor: Tensor) -> Tensor:
            return tensor.to(device, self._outer_dtype, copy=True)

        def exact(weight: Tensor, bias: Tensor) -> Callable[..., Tensor]:
            own = self._block_dtype
            return classes[own](weight.to(device, own), bias.to(device, own))

        wide = linear or exact
        outer = classes[self._outer_dtype]
        self._patch_size = weights["conv1.weight"].shape[-1]
        self._patches = outer(placed(weights["conv1.weight"].flatten(1)), None)
        self._class_token = placed(weights["class_embedding"])
        self._positions = placed(weights["positional_embedding"])
        self._first_norm = placed(weights["ln_pre.weight"]), placed(weights["ln_pre.bias"])
        block = partial(Block, quick_gelu=shape.quick_gelu, norm_epsilon=shape.norm_epsilon)
        self._blocks = []
        for number in range(shape.block_count)[:block_count]:
            own = weights_under(f"transformer.resblocks.{number}.", weights)
            weight, bias = normed_qkv(own)
            if number < shape.block_count - 1:
                self._blocks.append(block(own, Attention(wide(weight, bias), shape.head_count, dtype), wide))
            else:  # only the class token is read after the last block
                qkv = weight.to(device, self._block_dtype), bias.to(device, self._block_dtype)
                self._blocks.append(block(own, _ClassAttention(*qkv, shape.head_count), exact))
        projection = weights["proj"].T
        self._projection = outer(
            *map(placed, _after_norm(_pair(weights, "ln_post"), projection, torch.zeros(len(projection))))
        )

    def __call__(self, images: Tensor) -> Tensor:
        summary = self.tokens(images)[:, 0].to(self._outer_dtype)
        return self._projection(functional.layer_norm(summary, summary.shape[-1:], eps=self._epsilon))

    def tokens(self, images: Tensor) -> Tensor:
        """Return (batch, tokens, width) after the blocks, each less its mean, which no layer sees."""
        size = self._patch_size
        patches = images.to(self._outer_dtype).unfold(2, size, size).unfold(3, size, size)
        tokens = self._patches(patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))
        class_tokens = self._class_token.expand(len(tokens), 1, -1)
        tokens = torch.cat([class_tokens, tokens], dim=1).add_(self._positions)
        tokens = functional.layer_norm(tokens, tokens.shape[-1:], *self._first_norm, eps=self._epsilon)
        tokens = tokens.sub_(tokens.mean(dim=-1, keepdim=True)).to(self._block_dtype)
        for block in self._blocks:
            tokens = block(tokens)
        return tokens
