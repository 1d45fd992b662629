"""PyTorch's prepacked, fused oneDNN kernels for x86 CPUs. They are private, so each is tried before use."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product

import torch
from torch import Tensor

from .kernels import ACTIVATIONS, Activation, Conv, Int8Product, Linear, SignedInt8Product
from .precision import has_native_bfloat16
from .probe import trial_failure

log = logging.getLogger(__name__)

_USUAL_ROWS = 1024  # a hint for the layout of a packed weight
_POST_OPERATIONS: dict[Activation | None, tuple[str, str]] = {  # oneDNN's name, and its algorithm
    None: ("none", ""),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
    "gelu": ("gelu", "none"),
    "tanh-gelu": ("gelu", "tanh"),
}

_Pairs = Iterator[tuple[Tensor, Tensor]]


class OneDnnLinear(Linear):
    """A linear layer and its activation in one pass. On AMD processors it doubles the rate of float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _USUAL_ROWS)

    def __call__(self, inputs: Tensor, activation: Activation | None = None) -> Tensor:
        name, algorithm = _POST_OPERATIONS[activation]
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, name, [], algorithm)


class OneDnnConv(Conv):
    """A convolution, its sum and its ReLU in one pass."""

    @cached_property
    def _packed(self) -> dict[torch.Size, Tensor]:
        """The weight as oneDNN wants it, for each size of input."""
        return {}

    def __call__(self, clips: Tensor, onto: Tensor | None = None) -> Tensor:
        ops, clips = torch.ops.mkldnn, self._prepared(clips)
        geometry = self._padding, self._stride, [1] * len(self._stride), self._groups
        # The best layout depends on the input's size. Threads that race here store equal tensors.
        if (size := clips.shape[2:]) not in self._packed:
            self._packed[size] = ops._reorder_convolution_weight(self._weight, *geometry, list(clips.shape))
        operands = clips, self._packed[size], self._bias, *geometry
        if onto is None:
            return ops._convolution_pointwise(*operands, "relu" if self._relu else "none", [], "")
        activation = "relu" if self._relu else None
        return ops._convolution_pointwise_.binary(onto, *operands, "add", 1.0, activation, [], None)


class OneDnnInt8Product(Int8Product):
    """The product in real 8-bit arithmetic."""

    def __init__(self, weight: Tensor, scales: Tensor, usual_shape: Sequence[int]) -> None:
        packed = torch.ops.onednn.qlinear_prepack(weight, list(usual_shape))
        self._operands = packed, scales, weight.new_zeros(len(weight), dtype=torch.long)

    def __call__(self, rows: Tensor, zero: int) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, zero, *self._operands, None, 1.0, 0, torch.float32, "none", [], ""
        )


def choose_linear(device: torch.device, dtype: torch.dtype) -> type[Linear]:
    """Return oneDNN's linear layer where it works, and otherwise the plain one."""
    return OneDnnLinear if _works(_linear_trial, "linear layers", device, dtype) else Linear


def choose_conv(device: torch.device, dtype: torch.dtype) -> type[Conv]:
    """Return oneDNN's convolution where it works, and otherwise the plain one."""
    return OneDnnConv if _works(_conv_trial, "convolutions", device, dtype) else Conv


def choose_int8_product(device: torch.device) -> type[Int8Product]:
    """Return the device's integer product where it works, and otherwise the plain one."""
    if device.type == "cuda" and not trial_failure(partial(_int8_trial, SignedInt8Product, device)):
        return SignedInt8Product
    if obstacle := fast_obstacle(device):
        log.warning("fast features are slower than exact ones here, as %s; they keep their values", obstacle)
        return Int8Product
    return OneDnnInt8Product


def fast_obstacle(device: torch.device) -> str | None:
    """Say why oneDNN's 8-bit kernels cannot run on `device`, as a clause, or return None if they can."""
    if obstacle := _onednn_obstacle(device):
        return obstacle
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return "PyTorch finds no AVX2 on this CPU"
    if failure := trial_failure(partial(_int8_trial, OneDnnInt8Product, device)):
        return f"the 8-bit kernels of PyTorch {torch.__version__} do not work ({failure})"
    return None


def _onednn_obstacle(device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"{device} is not a CPU"
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return f"this CPU is {platform.machine()}, not x86"
    if not torch.backends.mkldnn.is_available():
        return "this PyTorch was built without oneDNN"
    return None


def _works(
    trial: Callable[[torch.dtype], _Pairs], layers: str, device: torch.device, dtype: torch.dtype
) -> bool:
    is_native = dtype == torch.float32 or (dtype == torch.bfloat16 and has_native_bfloat16())
    if not is_native or _onednn_obstacle(device):
        return False
    if failure := trial_failure(partial(trial, dtype), dtype):
        log.warning("oneDNN's %s do not work (%s); using plain ones, which are slower", layers, failure)
    return failure is None


def _noise(*shape: int) -> Tensor:
    """Draw values from -1 to 1, and leave the program's own random numbers alone."""
    values = torch.empty(shape, dtype=torch.float32, device="cpu")
    return values.uniform_(-1, 1, generator=torch.Generator().manual_seed(values.numel()))


# The plain results are in float64, which neither autocast nor a lowered matmul precision touches.


def _linear_trial(dtype: torch.dtype) -> _Pairs:
    inputs, weight, bias = (_noise(*shape).to(dtype) for shape in [(2, 5, 32), (16, 32), (16,)])
    yield OneDnnLinear(weight, None)(inputs), Linear(weight.double(), None)(inputs.double())
    fused, plain = OneDnnLinear(weight, bias), Linear(weight.double(), bias.double())
    for activation in ACTIVATIONS:
        yield fused(inputs, activation), plain(inputs.double(), activation)


def _conv_trial(dtype: torch.dtype) -> _Pairs:
    clips, weight, bias = (_noise(*shape).to(dtype) for shape in [(2, 8, 3, 6, 5), (16, 8, 3, 3, 3), (16,)])
    for relu, is_residual in product((False, True), repeat=2):
        settings = (1, 2, 1), (0, 1, 1), relu
        fused, plain = OneDnnConv(weight, bias, *settings), Conv(weight.double(), bias.double(), *settings)
        if is_residual:
            onto = _noise(2, 16, 1, 3, 5).to(dtype, memory_format=torch.channels_last_3d)
            yield fused(clips, onto.clone()), plain(clips.double(), onto.double())
        else:
            yield fused(clips), plain(clips.double())


def _int8_trial(kernel: type[Int8Product], device: torch.device) -> _Pairs:
    rows = (127 * _noise(21, 32) + 128).to(torch.uint8)
    weight = (63 * _noise(16, 32)).to(torch.int8)  # larger pairs would saturate without VNNI
    scales, zero = _noise(16).abs(), 100
    expected = (rows.double() - zero) @ weight.double().T * scales
    yield kernel(weight.to(device), scales.to(device), rows.shape)(rows.to(device), zero).cpu(), expected
