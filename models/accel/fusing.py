"""Any network's linear layers and convolutions on oneDNN's kernels, each with the layers that follow it."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from .attention import OwnAttention
from .kernels import ACTIVATIONS, Activation
from .onednn import OneDnnConv, OneDnnLinear, choose_conv, choose_linear
from .probe import trial_failure

log = logging.getLogger(__name__)

Network = Callable[[Tensor], Tensor]

_CPU = torch.device("cpu")
_CONVS = (nn.Conv2d, nn.Conv3d)
_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class _Call:
    """One call of a layer in a trial run."""

    layer: Any
    source: nn.Module | None
    """The layer whose output this one was given, unchanged."""


def fused(
    module: nn.Module,
    run: Callable[[Any, Tensor], Tensor],
    inputs: Tensor,
    dtype: torch.dtype,
    float32_share: float = 0.0,
) -> Network | None:
    """Return a quicker `run(module, batch)` for the CPU, or None if it gives other values on `inputs`.

    `module` is left as it is. Its own code still runs, so only what its layers compute changes.
    Its first layer stays in float32, and so does the leading `float32_share` of them all.
    """
    networks: list[Network] = []

    def trial() -> Iterator[tuple[Tensor, Tensor]]:
        shared = {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())}
        twin = copy.deepcopy(module, shared)
        calls, expected = _observed(twin, lambda: run(twin, inputs.clone()))
        _swap_layers(calls, dtype, float32_share)

        @torch.inference_mode()
        def network(batch: Tensor) -> Tensor:
            is_half = dtype != torch.float32
            with torch.autocast("cpu", dtype, enabled=is_half), OwnAttention() if is_half else nullcontext():
                return run(twin, batch.contiguous())

        networks.append(network)
        yield network(inputs), expected

    if failure := trial_failure(trial, dtype):
        log.debug("the encoder's layers cannot be fused (%s); they run as they are", failure)
        return None
    return networks[0]


def _observed(module: nn.Module, run: Callable[[], Tensor]) -> tuple[list[_Call], Tensor]:
    """Run a network once, and return the calls of its layers, in order, with its result."""
    calls: list[_Call] = []
    latest: tuple[nn.Module, Tensor, int] | None = None  # a layer, its output, and that tensor's version

    def before(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        source = None
        if latest and len(arguments) == 1 and arguments[0] is latest[1] and latest[1]._version == latest[2]:
            source = latest[0]
        calls.append(_Call(layer, source))

    def after(layer: nn.Module, _: object, output: object) -> None:
        nonlocal latest
        latest = (layer, output, output._version) if isinstance(output, Tensor) else None

    with ExitStack() as hooks:
        for layer in module.modules():
            if not any(layer.children()) and not isinstance(layer, nn.Identity | nn.Dropout):
                hooks.enter_context(layer.register_forward_pre_hook(before))
                hooks.enter_context(layer.register_forward_hook(after))
        # Tensors that are made in inference mode do not count their changes.
        with torch.inference_mode(False), torch.no_grad():
            return calls, run()


def _swap_layers(calls: list[_Call], dtype: torch.dtype, float32_share: float) -> None:
    """Give each plain linear layer and convolution a new `forward`, which does its followers' work too."""
    counts = Counter(call.layer for call in calls)
    follower = {call.source: call.layer for call in calls if counts[call.layer] == counts[call.source] == 1}
    has_linear = choose_linear(_CPU, dtype) is OneDnnLinear
    has_conv = choose_conv(_CPU, dtype) is OneDnnConv
    weighted = [layer for layer in counts if isinstance(layer, (nn.Linear, *_CONVS))]
    for number, layer in enumerate(weighted):
        # Rounding in the first layers costs more accuracy than in all the others together.
        own_dtype = torch.float32 if number <= float32_share * len(weighted) else dtype
        if has_linear and type(layer) is nn.Linear:
            _swap_linear(layer, follower.get(layer), own_dtype)
        elif has_conv and type(layer) in _CONVS and _is_plain_conv(layer):
            _swap_conv(layer, follower, own_dtype)


def _is_plain_conv(conv: Any) -> bool:
    return conv.padding_mode == "zeros" and not isinstance(conv.padding, str) and set(conv.dilation) == {1}


def _swap_linear(linear: Any, follower: Any, dtype: torch.dtype) -> None:
    kernel = OneDnnLinear(linear.weight.to(dtype), None if linear.bias is None else linear.bias.to(dtype))
    if activation := _activation_of(follower):
        follower.forward = nn.Identity().forward
    linear.forward = lambda inputs: kernel(inputs.to(dtype), activation)


def _swap_conv(conv: Any, follower: dict[Any, Any], dtype: torch.dtype) -> None:
    weight, bias = conv.weight, conv.bias
    after: Any = follower.get(conv)
    if type(after) in _NORMS and after.track_running_stats:
        weight, bias = with_norm(conv, after)
        after.forward = nn.Identity().forward
        after = follower.get(after)
    if has_relu := _activation_of(after) == "relu":
        after.forward = nn.Identity().forward
    bias = None if bias is None else bias.to(dtype)
    conv.forward = OneDnnConv(weight.to(dtype), bias, conv.stride, conv.padding, has_relu, conv.groups)


def with_norm(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a convolution, with the batch norm that follows it folded in."""
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    return fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)


def _activation_of(layer: nn.Module | None) -> Activation | None:
    """Tell by its values which activation a layer is, as each library has classes of its own."""
    if layer is None or layer.state_dict():
        return None
    ramp = torch.linspace(-4, 4, 65, dtype=torch.float64).sinh()  # dense near zero, and beyond ReLU6's cap
    try:
        values = layer(ramp.clone())
    except Exception:  # a pool, say, which takes no vector
        return None
    for name, function in ACTIVATIONS.items():
        if (
            isinstance(values, Tensor)
            and values.shape == ramp.shape
            and torch.allclose(values, function(ramp.clone()))
        ):
            return name
    return None
