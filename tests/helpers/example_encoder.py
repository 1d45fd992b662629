"""An encoder of your own: `lasvad extract videos/ -o store --plugin example_encoder.py --recipe motion`."""

from torch import nn

from lasvad.models import Encoder, Preprocessing, register_encoder


@register_encoder("motion")
class Motion(Encoder):
    """A small network over the differences between a clip's frames."""

    preprocessing = Preprocessing(crop_size=64, clip_frames=4, frame_step=4)

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv3d(3, 16, (1, 4, 4), stride=(1, 4, 4), bias=False),
            nn.ReLU(),
            nn.Conv3d(16, 32, 3, padding=1, bias=False),
            nn.ReLU(),
        )

    def forward(self, clips):
        """Map clips (batch, 3, frames, height, width), from 0 to 1, to features (batch, 32)."""
        return self.layers(clips.diff(dim=2).abs()).mean(dim=(2, 3, 4))

    def blocks(self):
        """List what `--blocks` counts in finetuning. Without this, only `--blocks all` works."""
        return [self.layers[0], self.layers[2]]
