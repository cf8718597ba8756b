"""Jobs with one fault each."""

import numpy as np
import torch
import torch.nn.functional as F
from common import descend, mlp
from torch import nn


def job_angular_margin():
    features = F.normalize(torch.randn(256, 32, requires_grad=True), dim=1)
    cosines = features @ features.detach().T
    angles = torch.acos(cosines)  # blame: domain
    F.cross_entropy(16 * torch.cos(angles + 0.2), torch.arange(256)).backward()


def job_gaussian_likelihood():
    points, centres = torch.randn(64, 40) * 4, nn.Parameter(torch.randn(3, 40))
    densities = torch.exp(-((points[:, None] - centres) ** 2).sum(-1) / 2)
    loss = -torch.log(densities.sum(1)).mean()  # blame: underflow
    descend(torch.optim.Adam([centres]), loss)


def job_half_token_count():
    losses = torch.rand(40, 4096).half() * 3
    total = losses.sum()  # blame: overflow
    print((total / losses.numel()).item())


def job_image_difference():
    before, after = torch.randint(0, 256, (2, 3, 8, 8), dtype=torch.uint8)
    change = after - before  # blame: wrap
    print(change.abs().float().mean().item())


def job_recurrent_divergence():
    cell = nn.Linear(16, 16)
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.3, momentum=0.9)
    for _ in range(20):
        state = start = torch.randn(8, 16) * 2
        for _ in range(2):
            state = cell(state)  # blame: grow
        descend(optimizer, (state - start).square().sum(1).mean())  # blame: grow


def job_scaled_activation():
    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            gate = torch.sigmoid(1.7 * x)
            ctx.save_for_backward(x, gate)
            return x * gate

        @staticmethod
        def backward(ctx, upstream):
            x, gate = ctx.saved_tensors
            return upstream * (gate + x * gate * (1 - gate))

    first, last = nn.Linear(8, 16), nn.Linear(16, 1)
    last(Swish.apply(first(torch.randn(32, 8)))).square().mean().backward()  # blame: derivative


def job_half_fine_tuning():
    model = nn.Sequential(nn.LayerNorm(16), mlp(16, 4)).half()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(30):
        x = torch.randn(32, 16).half()
        loss = F.cross_entropy(model(x).float(), x[:, :4].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # blame: master weights


def job_table_with_gaps():
    table = np.random.default_rng(0).normal(size=(64, 6))
    table[17, 2] = np.nan
    rows = torch.tensor(table, dtype=torch.float32)  # blame: loaded
    model = mlp(5, 1)
    for batch in rows.split(16):
        descend(torch.optim.Adam(model.parameters()), F.mse_loss(model(batch[:, :5]), batch[:, 5:]))


def job_one_based_labels():
    labels = torch.randint(1, 11, (64,))
    F.cross_entropy(mlp(8, 10)(torch.randn(64, 8)), labels)  # blame: 10 classes


def job_normalised_in_place():
    embedding = torch.tanh(mlp(8, 4)(torch.randn(16, 8)))
    embedding /= embedding.detach().norm(dim=1, keepdim=True)  # blame: tanh
    embedding.sum().backward()
