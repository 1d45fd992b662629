"""Local and global temporal context (section 3.1). Both modules start as the identity."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import cosines


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Set a layer's weights and bias to zero, and return it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def zeroed_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """Make a linear layer whose output starts at zero."""
    return zeroed(nn.Linear(inputs, outputs, bias))


class WindowTransformer(nn.Module):
    """Encodes each window of steps alone. Windows overlap by half, and a step gets the mean of its two."""

    def __init__(self, dim: int, width: int, layers: int, attention_heads: int, window_steps: int) -> None:
        super().__init__()
        self.window_steps = window_steps
        self.narrow = nn.Linear(dim, width)
        self.positions = nn.Parameter(0.02 * torch.randn(window_steps, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, attention_heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.widen = zeroed_linear(width, dim)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        """Turn the steps into X_h, both (B, T, D)."""
        batch, length, _ = steps.shape
        hop = self.window_steps // 2
        # Half a window before the start puts every step in exactly two windows, however long the padding.
        margins = (hop, hop + -length % hop)
        windows = functional.pad(self.narrow(steps), (0, 0, *margins)).unfold(1, self.window_steps, hop).mT
        visible = functional.pad(mask, margins).unfold(1, self.window_steps, hop)
        occupied = visible.any(dim=2).flatten()
        # A CPU skips the windows of pure padding. A GPU needs fixed shapes, so there they attend to padding.
        chosen = slice(None) if steps.is_cuda else occupied
        hidden = windows.flatten(0, 1)[chosen] + self.positions
        absent = (~visible.flatten(0, 1) & occupied[:, None])[chosen]
        for layer in self.layers:
            hidden = layer(hidden, src_key_padding_mask=absent)
        encoded = hidden.new_zeros(windows.shape)
        encoded.flatten(0, 1)[chosen] = hidden
        mean = (encoded[:, :-1, hop:] + encoded[:, 1:, :hop]) / 2
        return steps + self.widen(mean.reshape(batch, -1, mean.shape[-1])[:, :length])


class SimilarityGraph(nn.Module):
    """Mixes each step with those that resemble it (Eq. 1).

    Without the residual path, every step of a video would get nearly the same feature.
    """

    def __init__(self, dim: int, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.weight = zeroed_linear(dim, dim, bias=False)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        """Turn X_h into X_f, both (B, T, D)."""
        adjacency = (cosines(steps, steps) / self.temperature).masked_fill(~mask[:, None], -torch.inf)
        return steps + functional.gelu(self.weight(adjacency.softmax(dim=2) @ steps))


def smoothing_weights(mask: Tensor, sigma_steps: float) -> Tensor:
    """Make matrices, (B, T, T), whose row t takes a Gaussian mean of the video's own steps around t.

    Sigma is at most a twentieth of the video, so that a short one is not blurred into its mean.
    """
    number = torch.arange(mask.shape[1], device=mask.device)
    sigmas = (mask.sum(dim=1) / 20).clamp_max(max(sigma_steps, 1e-3))
    closeness = -((number[:, None] - number) / sigmas[:, None, None]).square() / 2
    weights = closeness.clamp_min(-8).exp() * ((closeness > -8) & mask[:, None])  # denormal numbers are slow
    return weights / weights.sum(dim=2, keepdim=True).clamp_min(1e-6)
