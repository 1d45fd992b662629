"""A transformer's linear layers in 8-bit integers."""

import torch
from torch import Tensor

from .kernels import ACTIVATIONS, Activation, Int8Product

_REMAINDER_STEPS = 32
_TINY = 1e-12  # keeps a constant token or a dead channel from dividing by zero


def _quantised_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Round a weight (outputs, inputs) to int8, and return it with its scales (outputs,)."""
    # Without VNNI, two neighbouring products are added in 16 bits. While two neighbouring weights add up to
    # 128 at most, that cannot saturate; it costs half a bit where 7-bit weights would cost a whole one.
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    scales = torch.maximum(weight.abs().amax(dim=1), pairs.abs_().amax(dim=1)) / 127 + _TINY
    return (weight / scales[:, None]).round_().to(torch.int8), scales


class Int8Linear:
    """A linear layer that multiplies in 8 bits.

    It maps (batch, tokens, inputs), which it overwrites, to (batch, tokens, outputs). The class token leads.
    The first call calibrates the layer. After it, a token's output depends on that token alone.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, product: type[Int8Product], device: torch.device
    ) -> None:
        self._weight, self._bias, self._product_class = weight.to(device), bias.to(device), product
        self._calibrated = False

    def _calibrate(self, tokens: Tensor) -> None:
        """From (tokens, inputs), learn each channel's usual value and spread."""
        mean = tokens.mean(dim=0)
        self._bias = self._bias + self._weight @ mean
        centred = tokens - mean
        spread, reach = (values.square().mean(dim=0).sqrt() + _TINY for values in (centred, self._weight))
        # A few channels are far larger than the rest. Scaled so, tokens and weights share that range evenly.
        self._gain = (reach / (spread + 0.1 * spread.median())).sqrt()
        self._shift = -mean * self._gain
        self._product = self._product_class(*_quantised_weight(self._weight / self._gain), tokens.shape)
        del self._weight  # four times the size of the integers
        # After a GELU, most of the range is above zero.
        low, high = centred.mul_(self._gain).amin(dim=1), centred.amax(dim=1)
        zero = (255 * low / (low - high - _TINY)).median().nan_to_num()
        self._zero = int(zero.clamp(_REMAINDER_STEPS, 255 - _REMAINDER_STEPS))
        self._calibrated = True

    def __call__(self, inputs: Tensor, activation: Activation | None = None) -> Tensor:
        batch, count, width = inputs.shape
        tokens = inputs.reshape(-1, width)
        if not self._calibrated:
            self._calibrate(tokens)
        zero = self._zero
        torch.addcmul(self._shift, tokens, self._gain, out=tokens)
        # Each token has its own step, so an outlier among them costs the others nothing.
        steps = torch.maximum(tokens.amax(1, True) / (255 - zero), tokens.amin(1, True) / -zero).add_(_TINY)
        tokens.mul_(1 / steps).add_(zero + 0.5)  # the half makes truncation round
        # Attention averages the patches' rounding errors, but the class token's go straight to the feature.
        # So what rounding takes from it is multiplied too, as one more row.
        remainders = (tokens[::count].frac() - 0.5) * _REMAINDER_STEPS + (zero + 0.5)
        # PyTorch converts to uint8 at half the rate of these two steps. Signed inputs would skip one, but
        # with packed weights they can reach a kernel that is thousands of times slower.
        integers = torch.empty(len(tokens) + batch, width, dtype=torch.uint8, device=tokens.device)
        integers[:-batch], integers[-batch:] = tokens.short(), remainders
        products = self._product(integers, zero)
        outputs = products[:-batch]
        outputs[::count] += products[-batch:] / _REMAINDER_STEPS
        outputs = torch.addcmul(self._bias, outputs, steps, out=outputs).view(batch, count, -1)
        return ACTIVATIONS[activation](outputs) if activation else outputs
