"""open_clip's vision transformer, rearranged to compute the same function with less work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .kernels import Linear
from .onednn import choose_linear

_QUICK_GELU_SLOPE = 1.702
MakeLinear = Callable[[Tensor, Tensor], Callable[..., Tensor]]
"""From a weight and a bias, a layer that is called like `Linear`. It may overwrite its input."""


def _after_norm(norm: Any, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Fold the scale and shift of a layer norm into the linear layer that follows it."""
    return weight * norm.weight, bias + weight @ norm.bias


def _centred(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Shift a linear layer so that its outputs have mean zero."""
    return weight - weight.mean(dim=0), bias - bias.mean()


class _Block:
    def __init__(self, block: Any, before_attention: MakeLinear, after_attention: MakeLinear) -> None:
        attention, mlp = block.attn, block.mlp
        self._head_count = attention.num_heads
        self._eps = block.ln_1.eps
        self._quick_gelu = type(mlp.gelu).__name__ == "QuickGELU"
        # QuickGELU(x) is SiLU(1.702 x) / 1.702: one pass over the widest tensor instead of three.
        slope = _QUICK_GELU_SLOPE if self._quick_gelu else 1.0
        self._qkv = before_attention(
            *_after_norm(block.ln_1, attention.in_proj_weight, attention.in_proj_bias)
        )
        layers = [
            _centred(attention.out_proj.weight, attention.out_proj.bias),
            _after_norm(block.ln_2, mlp.c_fc.weight * slope, mlp.c_fc.bias * slope),
            _centred(mlp.c_proj.weight / slope, mlp.c_proj.bias),
        ]
        self._merge, self._expand, self._contract = (after_attention(*layer) for layer in layers)

    def __call__(self, tokens: Tensor, kept: int) -> Tensor:
        """Map (batch, tokens, width) to the first `kept` tokens' outputs, (batch, kept, width)."""
        batch, count, _ = tokens.shape
        qkv = self._qkv(self._norm(tokens)).view(batch, count, 3, self._head_count, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query[:, :, :kept], key, value)
        tokens = self._merge(mixed.transpose(1, 2).flatten(2)).add_(tokens[:, :kept])
        hidden = self._expand(self._norm(tokens), silu=self._quick_gelu)
        return self._contract(hidden if self._quick_gelu else functional.gelu(hidden)).add_(tokens)

    def _norm(self, tokens: Tensor) -> Tensor:
        # Every layer adds values of mean zero, so the two norms agree; each device has the faster one fused.
        norm = functional.rms_norm if tokens.is_cuda else functional.layer_norm
        return norm(tokens, tokens.shape[-1:], eps=self._eps)


class InferenceViT:
    """Maps normalised images (batch, 3, size, size) to embeddings (batch, dim). No gradients."""

    def __init__(
        self,
        visual: Any,
        device: torch.device,
        dtype: torch.dtype,
        block_count: int | None = None,
        linear: MakeLinear | None = None,
    ) -> None:
        """Copy the weights of open_clip's tower, or of only its first `block_count` blocks, for `tokens`.

        `linear` makes the layers that take every token.
        """

        def placed(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype)

        linear_class = choose_linear(device, dtype)

        def exact(weight: Tensor, bias: Tensor | None) -> Linear:
            return linear_class(placed(weight), None if bias is None else placed(bias))

        self.image_size: int = visual.image_size[0]
        self._patch_size = visual.conv1.kernel_size[0]
        self._patches = exact(visual.conv1.weight.flatten(1), None)
        self._class_token = placed(visual.class_embedding)
        self._positions = placed(visual.positional_embedding)
        self._first_norm = placed(visual.ln_pre.weight), placed(visual.ln_pre.bias), visual.ln_pre.eps
        blocks = visual.transformer.resblocks
        linear = linear or exact
        self._blocks = [
            _Block(block, linear, exact if block is blocks[-1] else linear) for block in blocks[:block_count]
        ]
        self._last_eps = visual.ln_post.eps
        projection = _after_norm(visual.ln_post, visual.proj.T, torch.zeros(visual.proj.shape[1]))
        self._projection = exact(*projection)

    def __call__(self, images: Tensor) -> Tensor:
        tokens = self.tokens(images, len(self._blocks) - 1)
        summary = self._blocks[-1](tokens, kept=1)[:, 0]  # only the class token is read after the last block
        return self._projection(functional.layer_norm(summary, summary.shape[-1:], eps=self._last_eps))

    def tokens(self, images: Tensor, block_count: int | None = None) -> Tensor:
        """Return (batch, tokens, width) after that many blocks, each less its mean, which no layer sees."""
        size = self._patch_size
        patches = (
            images.to(self._positions.dtype)
            .unfold(2, size, size)
            .unfold(3, size, size)
            .permute(0, 2, 3, 1, 4, 5)
        )
        tokens = self._patches(patches.flatten(3).flatten(1, 2))
        class_tokens = self._class_token.expand(len(tokens), 1, -1)
        tokens = torch.cat([class_tokens, tokens], dim=1).add_(self._positions)
        tokens = functional.layer_norm(tokens, tokens.shape[-1:], *self._first_norm)
        tokens -= tokens.mean(dim=-1, keepdim=True)
        for block in self._blocks[:block_count]:
            tokens = block(tokens, kept=tokens.shape[1])
        return tokens
