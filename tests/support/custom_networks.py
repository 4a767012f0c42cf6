"""Networks that a user might write, for `network=custom`."""

import torch
from torch import nn


class DataDependentNetwork(nn.Linear):
    """Branches on its input's values, so it can be neither traced nor vectorized with `vmap`."""

    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)

    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class FrozenLayerNetwork(nn.Module):
    """Has a frozen layer and a random buffer, which a checkpoint must both restore."""

    def __init__(self, shape, outputs, width=8):
        super().__init__()
        self.register_buffer("shift", torch.randn(width))
        self.frozen = nn.Linear(torch.Size(shape).numel(), width).requires_grad_(False)
        self.norm, self.head = nn.BatchNorm1d(width), nn.Linear(width, outputs)

    def forward(self, x):
        return self.head(self.norm(self.frozen(x.flatten(1)) + self.shift).tanh())
