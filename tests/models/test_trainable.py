import torch
from torch import nn

from lasvad.models.encoders.trainable import train_last_blocks


class Loose(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset, self.projection = nn.Parameter(torch.ones(2)), nn.Parameter(torch.eye(2))
        self.layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))

    def forward(self, inputs):
        return self.layers(inputs + self.offset) @ self.projection


def test_a_weight_without_a_layer_trains_if_it_comes_after_the_blocks():
    network = Loose()
    train_last_blocks(network, list(network.layers), 1, lambda: network(torch.ones(1, 2)), "loose")
    training = {name for name, weight in network.named_parameters() if weight.requires_grad}
    assert training == {"layers.1.weight", "projection"}
