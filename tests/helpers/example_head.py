"""A head of one's own: a small network whose highest scores in a video must give the video's label."""

from torch import nn
from torch.nn import functional

from lasvad.models import Head, HeadConfig, Scores, register_head


@register_head("topk")
class TopK(Head):
    class Config(HeadConfig):  # the `topk:` section of a config file
        width: int = 64
        k: int = 3

    learning_rate = 1e-3

    def __init__(self, config, inputs):
        super().__init__(config, inputs)
        self.layers = nn.Sequential(
            nn.Linear(inputs.dim, config.width), nn.ReLU(), nn.Dropout(0.3), nn.Linear(config.width, 1)
        )

    def forward(self, features, mask):  # (videos, steps, dim), and (videos, steps): False on padding
        logits = self.layers(self.standardised(features, mask))
        return Scores(anomaly=logits[..., 0].sigmoid())

    def training_step(self, features, mask, labels):  # labels: (videos, classes), `normal` first
        scores = self(features, mask).anomaly * mask
        top = scores.topk(min(self.config.k, scores.shape[1]), dim=1).values
        video_scores = top.sum(dim=1) / mask.sum(dim=1).clamp_max(self.config.k)
        return {"loss": functional.binary_cross_entropy(video_scores, 1 - labels[:, 0])}
