"""A network cut in two for finetuning: a frozen front, and a tail that trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..accel.attention import attend_with_gradients
from ..weights.checkpoints import WeightsError


@dataclass(frozen=True)
class SplitNetwork:
    """An encoder that is ready to be finetuned."""

    front: Callable[[Tensor], Tensor] | None
    """Normalised inputs to what the tail takes, without gradients. None if the tail takes the inputs."""
    tail: nn.Module
    """It stays in eval mode, so batch norms keep their statistics and two passes give the same values."""
    checkpoint: Callable[[], dict[str, Tensor]]
    """The whole network, with the tail's present weights, as the loaders read it."""


def trainable(module: nn.Module, device: torch.device) -> nn.Module:
    """Make `module` a tail of which every weight trains."""
    return module.to(device).eval().requires_grad_(True)


def train_last_blocks(
    network: nn.Module, blocks: Sequence[nn.Module], count: int | None, run: Callable[[], Tensor], name: str
) -> None:
    """Leave gradients on only for the last `count` blocks and what follows them, or with None for all.

    One trial `run` shows the order of the layers, and which weights the features do not depend on. Those
    are frozen too, as DistributedDataParallel would wait for their gradients.
    """
    order, used = _trace(network, run)
    if not used:
        raise WeightsError(f"{name} has no weights that can train; leave out --finetune")
    training = used
    if count is not None:
        listed = set(blocks)
        counted = [layer for layer in order if layer in listed and not used.isdisjoint(layer.parameters())]
        if not counted:
            raise WeightsError(f"{name} has no blocks to count; use --blocks all")
        if count <= len(counted):
            first = counted[-count]
            later = order[order.index(first) :]
            training = used & {weight for layer in later for weight in layer.parameters()}
            training |= _later_loose_weights(network, first, run)
    for weight in network.parameters():
        weight.requires_grad_(weight in training)


def _later_loose_weights(
    network: nn.Module, first: nn.Module, run: Callable[[], Tensor]
) -> set[nn.Parameter]:
    """Find the weights that the modules around `first` hold themselves and use after it."""
    around = [module for module in network.modules() if first in module.modules()]
    loose = {weight for module in around for weight in module.parameters(recurse=False)}
    if not loose:
        return set()

    def cut(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(value.detach() if isinstance(value, Tensor) else value for value in inputs)

    with first.register_forward_pre_hook(cut):
        return loose & _trace(network, run)[1]


def _trace(network: nn.Module, run: Callable[[], Tensor]) -> tuple[list[nn.Module], set[nn.Parameter]]:
    """Return the layers in the order in which they first run, and the weights that get gradients."""
    order: dict[nn.Module, None] = {}
    weights = [weight for weight in network.parameters() if weight.is_floating_point()]
    for weight in weights:
        weight.requires_grad_(True)
    hooks = [
        layer.register_forward_pre_hook(lambda layer, _: order.setdefault(layer))
        for layer in network.modules()
    ]
    with torch.enable_grad():
        total = run().sum()
    for hook in hooks:
        hook.remove()
    if not total.requires_grad:
        return list(order), set()
    gradients = torch.autograd.grad(total, weights, allow_unused=True)
    used = {weight for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None}
    return list(order), used


class ViTTail(nn.Module):
    """The last blocks of open_clip's vision transformer: tokens (batch, tokens, width) to (batch, dim)."""

    def __init__(self, visual: Any, block_count: int) -> None:
        super().__init__()
        *earlier, self.last = visual.transformer.resblocks[-block_count:]
        self.earlier = nn.Sequential(*earlier)
        self.norm, self.projection = visual.ln_post, visual.proj

    def forward(self, tokens: Tensor) -> Tensor:
        for block in self.earlier:
            tokens = _run_block(block, tokens, kept_count=tokens.shape[1])
        # Only the class token is read after the last block, so only it needs a query and the wide layers.
        return self.norm(_run_block(self.last, tokens, kept_count=1)[:, 0]) @ self.projection


class WholeViT(nn.Module):
    """All of open_clip's vision transformer: images (batch, 3, size, size) to (batch, dim)."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        visual = self.visual
        patches = visual.conv1(images).flatten(2).mT
        tokens = torch.cat([visual.class_embedding.expand(len(images), 1, -1), patches], dim=1)
        blocks = ViTTail(visual, len(visual.transformer.resblocks))
        return blocks(visual.ln_pre(tokens + visual.positional_embedding))


def _run_block(block: Any, tokens: Tensor, kept_count: int) -> Tensor:
    """Map tokens (batch, tokens, width) to the outputs of the first `kept_count` of them."""
    attention, width = block.attn, tokens.shape[2]
    normed = block.ln_1(tokens)
    weights, biases = attention.in_proj_weight.split(width), attention.in_proj_bias.split(width)
    query, key, value = (
        functional.linear(inputs, weight, bias).unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
        for inputs, weight, bias in zip(
            (normed[:, :kept_count], normed, normed), weights, biases, strict=True
        )
    )
    gathered = attend_with_gradients(query, key, value).transpose(1, 2).flatten(2)
    kept = tokens[:, :kept_count] + attention.out_proj(gathered)
    return kept + block.mlp(block.ln_2(kept))


class ChannelsLast(nn.Sequential):
    """Layers that get their clips channels-last, the layout in which convolutions need no copies."""

    def forward(self, inputs: Tensor) -> Tensor:
        is_clips = inputs.ndim == 5
        return super().forward(
            inputs.contiguous(memory_format=torch.channels_last_3d) if is_clips else inputs
        )
