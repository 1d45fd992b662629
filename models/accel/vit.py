"""open_clip's vision transformer, rearranged to compute the same function with less work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
        quick_gelu = type(blocks[0].mlp.gelu).__name__ == "QuickGELU"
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


class _Block:
    def __init__(
        self,
        weights: Weights,
        shape: ViTShape,
        attention_dtype: torch.dtype,
        before_attention: MakeLinear,
        after_attention: MakeLinear,
    ) -> None:
        self._shape, self._attention_dtype = shape, attention_dtype
        # QuickGELU(x) is SiLU(1.702 x) / 1.702: one pass over the widest tensor instead of three.
        self._activation: Activation = "silu" if shape.quick_gelu else "gelu"
        slope = _QUICK_GELU_SLOPE if shape.quick_gelu else 1.0
        qkv = weights["attn.in_proj_weight"], weights["attn.in_proj_bias"]
        self._qkv = before_attention(*_after_norm(_pair(weights, "ln_1"), *qkv))
        self._merge = after_attention(*_centred(*_pair(weights, "attn.out_proj")))
        weight, bias = _pair(weights, "mlp.c_fc")
        self._expand = after_attention(*_after_norm(_pair(weights, "ln_2"), weight * slope, bias * slope))
        weight, bias = _pair(weights, "mlp.c_proj")
        self._contract = after_attention(*_centred(weight / slope, bias))

    def __call__(self, tokens: Tensor, kept: int) -> Tensor:
        """Map (batch, tokens, width) to the first `kept` tokens' outputs, (batch, kept, width)."""
        batch, count, _ = tokens.shape
        qkv = self._qkv(self._norm(tokens)).to(self._attention_dtype)
        query, key, value = qkv.view(batch, count, 3, self._shape.head_count, -1).permute(2, 0, 3, 1, 4)
        mixed = attend(query[:, :, :kept], key, value).transpose(1, 2).flatten(2)
        tokens = self._merge(mixed.to(tokens.dtype)).add_(tokens[:, :kept])
        return self._contract(self._expand(self._norm(tokens), self._activation)).add_(tokens)

    def _norm(self, tokens: Tensor) -> Tensor:
        # Every layer adds values of mean zero, so the two norms agree; each device has the faster one fused.
        norm = functional.rms_norm if tokens.is_cuda else functional.layer_norm
        return norm(tokens, tokens.shape[-1:], eps=self._shape.norm_epsilon)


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

        outer = classes[self._outer_dtype]
        self._patch_size = weights["conv1.weight"].shape[-1]
        self._patches = outer(placed(weights["conv1.weight"].flatten(1)), None)
        self._class_token = placed(weights["class_embedding"])
        self._positions = placed(weights["positional_embedding"])
        self._first_norm = placed(weights["ln_pre.weight"]), placed(weights["ln_pre.bias"])
        self._blocks = []
        for number in range(shape.block_count)[:block_count]:
            own = weights_under(f"transformer.resblocks.{number}.", weights)
            is_last = number == shape.block_count - 1
            self._blocks.append(
                _Block(own, shape, dtype, linear or exact, exact if is_last else linear or exact)
            )
        projection = weights["proj"].T
        self._projection = outer(
            *map(placed, _after_norm(_pair(weights, "ln_post"), projection, torch.zeros(len(projection))))
        )

    def __call__(self, images: Tensor) -> Tensor:
        tokens = self.tokens(images, len(self._blocks) - 1)
        summary = self._blocks[-1](tokens, kept=1)[:, 0]  # only the class token is read after the last block
        summary = summary.to(self._outer_dtype)
        return self._projection(functional.layer_norm(summary, summary.shape[-1:], eps=self._epsilon))

    def tokens(self, images: Tensor, block_count: int | None = None) -> Tensor:
        """Return (batch, tokens, width) after that many blocks, each less its mean, which no layer sees."""
        size = self._patch_size
        patches = images.to(self._outer_dtype).unfold(2, size, size).unfold(3, size, size)
        tokens = self._patches(patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))
        class_tokens = self._class_token.expand(len(tokens), 1, -1)
        tokens = torch.cat([class_tokens, tokens], dim=1).add_(self._positions)
        tokens = functional.layer_norm(tokens, tokens.shape[-1:], *self._first_norm, eps=self._epsilon)
        tokens = tokens.sub_(tokens.mean(dim=-1, keepdim=True)).to(self._block_dtype)
        for block in self._blocks[:block_count]:
            tokens = block(tokens, kept=tokens.shape[1])
        return tokens
