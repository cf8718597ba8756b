"""A classifier that was written for larger images than it gets."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 5), nn.MaxPool2d(2))
        self.head = nn.Linear(4 * 14 * 14, 10)

    def forward(self, images):
        features = self.body(images).flatten(1)
        return self.head(features)


Net()(torch.randn(8, 1, 28, 28))
