"""Trains embeddings by their distances. The gradient of a distance of zero is NaN."""

import torch
from torch import nn

torch.manual_seed(0)


class Distances(nn.Module):
    def forward(self, points):
        gaps = points[:, None] - points[None]
        return gaps.square().sum(-1).sqrt()


model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8), Distances())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(10, 16)).mean().backward()
    optimizer.step()
