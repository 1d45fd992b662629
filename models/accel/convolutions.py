"""A video network, rearranged to compute the same function with less work."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..encoders.layers import SamePad
from .attention import attend
from .conv_forms import quickest_conv
from .fusing import with_norm
from .kernels import Conv
from .onednn import OneDnnConv, choose_conv, choose_linear
from .pooling import max_pool

Operation = Callable[[Tensor], Tensor]


class _Call(nn.Module):
    """Lets an operation take a layer's place in a module whose `forward` is kept."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self.forward = operation


class _Fuser:
    """Turns modules into operations, with their own copy of the weights on one device."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._conv_class = choose_conv(device, dtype)

    def chain(self, modules: Iterable[nn.Module]) -> Operation:
        pending = [layer for module in modules for layer in in_order(module)]

        def take(kind: type) -> Any:
            return pending.pop(0) if pending and isinstance(pending[0], kind) else None

        operations: list[Operation] = []
        while pending:
            if conv := take(nn.Conv3d):
                operations.append(
                    self._conv_operation(conv, take(nn.BatchNorm3d), relu=take(nn.ReLU) is not None)
                )
            elif pool := take(nn.MaxPool3d):
                operations.append(self._pool(pool, None))
            elif same := take(SamePad):
                operations.append(self._pool(pool, same) if (pool := take(nn.MaxPool3d)) else same)
            else:
                operations.append(self._block(pending.pop(0)))

        def run(clips: Tensor) -> Tensor:
            for operation in operations:
                clips = operation(clips)
            return clips

        return run

    def _block(self, module: Any) -> Operation:
        match type(module).__name__:  # by name, since their modules are imported late, or import this one
            case "ResBlock":
                return self._residual(module)
            case "NonLocal":
                return self._non_local(module)
            case "Linear":
                return choose_linear(self._device, self._dtype)(*self._folded(module, None))
            case "Mixed":
                swaps = {id(unit): _Call(self.chain([unit])) for unit in module.children()}
                return copy.deepcopy(module, swaps)
        return copy.deepcopy(module).to(self._device, self._dtype).eval()

    def _folded(self, conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
        """Return the weight and bias, with the batch norm folded in before any rounding to half precision."""
        weight, bias = (conv.weight, conv.bias) if norm is None else with_norm(conv, norm)
        weight, bias = (part.detach().to(self._device, self._dtype, copy=True) for part in (weight, bias))
        return weight, bias

    def _conv(self, conv: Any, norm: Any = None, *, relu: bool = False) -> Conv:
        return self._conv_class(*self._folded(conv, norm), conv.stride, conv.padding, relu)

    def _conv_operation(self, conv: Any, norm: Any, *, relu: bool) -> Operation:
        if self._conv_class is OneDnnConv and relu:
            return quickest_conv(*self._folded(conv, norm), conv.stride, conv.padding, OneDnnConv)
        return self._conv(conv, norm, relu=relu)

    def _pool(self, pool: Any, same: SamePad | None) -> Operation:
        if self._device.type != "cpu" or pool.ceil_mode:
            return pool if same is None else nn.Sequential(same, pool)
        kernel, stride = _per_axis(pool.kernel_size), _per_axis(pool.stride)
        fixed = [(amount, amount) for amount in _per_axis(pool.padding)]
        # Every pool follows a ReLU, so leaving the zeros of `same` out of a window changes nothing.
        return lambda clips: max_pool(clips, kernel, stride, fixed if same is None else same.amounts(clips))

    def _residual(self, block: Any) -> Operation:
        main = block.branch2
        inner = self.chain([main.conv_a, main.norm_a, main.act_a, main.conv_b, main.norm_b, main.act_b])
        last = self._conv(main.conv_c, main.norm_c, relu=True)
        shortcut = self.chain([] if block.branch1_conv is None else [block.branch1_conv, block.branch1_norm])
        return lambda clips: last(inner(clips), onto=shortcut(clips))

    def _non_local(self, block: Any) -> Operation:
        theta, phi, g = (self._conv(conv) for conv in (block.conv_theta, block.conv_phi, block.conv_g))
        pool, out = self._pool(block.pool, None), self._conv(block.conv_out, block.norm)

        def run(clips: Tensor) -> Tensor:
            pooled = pool(clips)
            # Each is (batch, one head, positions, channels).
            query, key, value = (
                x.movedim(1, -1).flatten(1, 3)[:, None] for x in (theta(clips), phi(pooled), g(pooled))
            )
            mixed = attend(query, key, value)[:, 0]
            return out(mixed.unflatten(1, clips.shape[2:]).movedim(-1, 1), onto=clips)

        return run


def _per_axis(setting: int | tuple[int, ...]) -> tuple[int, ...]:
    return (setting,) * 3 if isinstance(setting, int) else setting


def in_order(module: Any) -> list[nn.Module]:
    """List the layers of nested containers that only run one after another."""
    if type(module).__name__ == "ResNetBasicStem":
        return [module.conv, module.norm, module.activation, module.pool]
    if type(module).__name__ == "ResStage":
        module = nn.Sequential(*module.res_blocks)
    if isinstance(module, nn.Sequential):
        return [layer for child in module for layer in in_order(child)]
    return [module]


def fuse(layers: nn.Sequential, device: torch.device, dtype: torch.dtype) -> Operation:
    """Return the eval-mode function of `layers`, with its own copy of the weights. Threads may share it.

    It moves clips to `device` and `dtype`. Its operations overwrite their own results, but never the clips.
    """
    with torch.no_grad():
        run = _Fuser(device, dtype).chain(layers)

    @torch.inference_mode()
    def encode(clips: Tensor) -> Tensor:
        return run(clips.to(device, dtype, memory_format=torch.channels_last_3d))

    return encode
