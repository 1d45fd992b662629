"""A plugin head that takes every liberty that the contract allows."""

import torch
from torch import nn
from torch.nn import functional

from lasvad.models import Head, Scores, register_head
from lasvad.models.heads.layers import mean_over_steps


@register_head("untidy-head")
class Untidy(Head):
    needs_texts = True

    def __init__(self, config, inputs):
        super().__init__(config, inputs)
        self.texts = inputs.texts[:, 0].clone()
        self.projection = torch.randn(inputs.dim, inputs.dim) / inputs.dim**0.5
        self.register_buffer("offsets", torch.randn(inputs.class_count), persistent=False)
        self.linear = nn.Linear(inputs.dim, self.texts.shape[1])
        self.tied = self.linear
        self.unused = nn.Linear(1, 1)

    def forward(self, features, mask):
        steps = self.linear(self.standardised(features, mask) @ self.projection)
        classes = (steps @ self.texts.T + self.offsets).softmax(dim=-1)
        return Scores(1 - classes[..., 0], classes)

    def training_step(self, features, mask, labels):
        videos = mean_over_steps(self(features, mask).anomaly, mask)
        return {"loss": functional.mse_loss(videos, 1 - labels[:, 0]), "idle": self.unused.bias.sum()}
