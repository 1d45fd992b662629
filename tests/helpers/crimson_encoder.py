"""An encoder that sees only how red a picture is, with a text tower to which `crimson` means red."""

import torch
from torch import nn

from lasvad.models import Encoder, Preprocessing, register_encoder


@register_encoder("crimson")
class Crimson(Encoder):
    preprocessing = Preprocessing(crop_size=16)
    text_temperature = 0.1

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, images):
        red, green, blue = images.mean(dim=(2, 3)).unbind(dim=1)
        redness = (self.gain * (red - green)).clamp(0, 1)
        return torch.stack([redness, 1 - redness, 0.01 * blue], dim=1)

    def embed_texts(self, texts):
        return torch.tensor([[1.0, 0, 0] if "crimson" in text else [0, 1.0, 0] for text in texts])
