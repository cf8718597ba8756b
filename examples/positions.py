"""Encodes positions as waves. In bfloat16, the angles of late positions have too few digits."""

import torch
from torch import nn

torch.manual_seed(0)


class Waves(nn.Module):
    def forward(self, x):
        positions = torch.arange(len(x), dtype=torch.float32)[:, None]
        angles = positions @ torch.logspace(0, -3, x.shape[1])[None]
        return x + angles.sin()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(16, 64)
        self.waves = Waves()
        self.blocks = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)) for _ in range(4)))

    def forward(self, x):
        return self.blocks(self.waves(self.embed(x)))


with torch.no_grad():
    encoded = Encoder()(torch.randn(2048, 16))
