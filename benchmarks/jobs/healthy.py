"""Healthy jobs, each of which does something that looks like a fault."""

import io

import torch
import torch.nn.functional as F
from common import descend, mlp
from torch import nn


def job_beam_search():
    head, scores = mlp(8, 20), torch.tensor([0.0, -torch.inf, -torch.inf])
    with torch.no_grad():
        for _ in range(4):
            steps = head(torch.randn(3, 8)).log_softmax(-1)
            steps[:, 0] = -torch.inf
            scores, _ = (scores[:, None] + steps).flatten().topk(3)
    print(scores.tolist())


def job_padded_encoder():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
    x, padding = torch.randn(4, 9, 16), torch.arange(9) >= torch.tensor([9, 4, 6, 2])[:, None]
    optimizer = torch.optim.AdamW(encoder.parameters())
    for _ in range(3):
        descend(optimizer, encoder(x, src_key_padding_mask=padding)[:, 0, 0].square().mean())
    with torch.no_grad():
        print(encoder.eval()(x, src_key_padding_mask=padding).mean().item())


def job_speech_alignment():
    model = nn.GRU(8, 6)
    optimizer = torch.optim.Adam(model.parameters())
    targets, lengths = torch.randint(1, 6, (3, 4)), torch.tensor([12, 10, 3])
    for _ in range(3):
        scores = model(torch.randn(12, 3, 8))[0].log_softmax(-1)
        descend(optimizer, F.ctc_loss(scores, targets, lengths, torch.full((3,), 4), zero_infinity=True))


def job_shortest_paths():
    distances = torch.where(torch.rand(12, 12) < 0.15, torch.rand(12, 12), torch.inf).fill_diagonal_(0)
    for via in range(12):
        distances = torch.minimum(distances, distances[:, via, None] + distances[via])
    print(distances[distances.isfinite()].mean().item())


def job_entropy_with_zeros():
    counts = torch.bincount(torch.randint(0, 5, (40,)), minlength=8)
    shares = counts / counts.sum()
    print(-torch.where(shares > 0, shares * shares.log2(), 0).sum().item())


def job_quantisation_aware():
    class Quantise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            step = x.abs().amax() / 127
            return (x / step).to(torch.int8).float() * step

        @staticmethod
        def backward(ctx, upstream):
            return upstream

    layer = nn.Linear(8, 2)
    optimizer = torch.optim.SGD(layer.parameters(), 0.05)
    for _ in range(5):
        x = torch.randn(16, 8)
        descend(optimizer, F.mse_loss(F.linear(x, Quantise.apply(layer.weight), layer.bias), x[:, :2]))


def job_gradient_penalty():
    critic = mlp(4, 1)
    optimizer = torch.optim.RMSprop(critic.parameters(), 1e-3)
    for _ in range(8):
        x = torch.randn(32, 4, requires_grad=True)
        [slope] = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
        gap = critic(torch.randn(32, 4)).mean() - critic(torch.randn(32, 4) + 1).mean()
        descend(optimizer, gap + 10 * (slope.norm(dim=1) - 1).square().mean())


def job_converged_fit():
    x, line = torch.linspace(-1, 1, 64)[:, None], nn.Linear(1, 1)
    optimizer = torch.optim.SGD(line.parameters(), 0.5)
    for _ in range(80):
        descend(optimizer, F.mse_loss(line(x), 3 * x + 1))


def job_hashed_features():
    table, ids = nn.EmbeddingBag(101, 4), torch.randint(0, 2**31 - 1, (8, 5), dtype=torch.int32)
    mixed = ids * 73856093 + ids.roll(1, 1) * 19349663
    print(table(mixed.long().abs() % 101).sum().item())


def job_checkpoint_with_a_mask():
    model = nn.MultiheadAttention(8, 2)
    model.register_buffer("causal", nn.Transformer.generate_square_subsequent_mask(5))
    file, x = io.BytesIO(), torch.randn(5, 2, 8)
    torch.save({"model": model.state_dict(), "best": torch.tensor(float("inf"))}, file)
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue()))["model"])
    output, weights = model(x, x, x, attn_mask=model.causal)
    print(output.sum().item(), weights.detach().numpy().max())
    torch.save(model.state_dict(), io.BytesIO())
