"""Computes the known differences with nothing but torch, as a witness for the harness.

python plain_torch.py OUT.npz
"""

import sys

import numpy as np

VECTOR, ROWS, LONG = [(4096,)] * 2, [(64, 1024)], [(2**20,)] * 2
# Expression -> the shapes of x and y.
PROGRAMS = {
    "torch.sigmoid(x)": VECTOR,
    "F.silu(x)": VECTOR,
    "torch.sinh(x)": VECTOR,
    "torch.atan2(x, y)": VECTOR,
    "torch.pow(x.abs() + 0.5, y)": VECTOR,
    "torch.add(x, y, alpha=0.3)": VECTOR,
    "torch.lerp(x, y, 0.3)": VECTOR,
    "torch.softmax(x, -1)": ROWS,
    "torch.sum(x, [-1])": ROWS,
    "F.layer_norm(x, x.shape[-1:])": ROWS,
    "torch.sum(x)": LONG,
    "torch.dot(x, y)": LONG,
    "torch.linalg.vector_norm(x)": LONG,
    "torch.conv2d(x, y)": [(2, 16, 16, 16), (8, 16, 3, 3)],
    "torch.matmul(x, y)": [(64, 1024), (1024, 64)],
    "F.linear(x, y)": [(64, 256), (256, 256)],
    "torch.logit(x)": VECTOR,
}


def main(path):
    import torch

    def compute(code, threads=1, mkldnn=True, change=lambda name, tensor: tensor):
        torch.set_num_threads(threads)
        torch.backends.mkldnn.enabled = mkldnn
        operands = {
            name: change(name, torch.tensor(np.random.RandomState(seed).standard_normal(shape)).float())
            for seed, (name, shape) in enumerate(zip("xy", PROGRAMS[code]))  # noqa: B905 (Python 3.9)
        }
        return eval(code, {"torch": torch, "F": torch.nn.functional, **operands}).numpy()

    torch.manual_seed(0)
    results = {"randn": torch.randn(4096).numpy()}
    for code in PROGRAMS:
        results[f"{code} base"] = compute(code)
        results[f"{code} threads"] = compute(code, threads=2)
        results[f"{code} mkldnn"] = compute(code, mkldnn=False)
        results[f"{code} strided"] = compute(code, change=lambda _, t: t.repeat_interleave(2, -1)[..., ::2])
    for code in ("torch.matmul(x, y)", "F.linear(x, y)"):
        results[f"{code} row"] = compute(code, change=lambda name, t: t[:1] if name == "x" else t)
    x = torch.tensor(np.random.RandomState(0).standard_normal(4096)).float()
    results["torch.sigmoid(x) alone"] = torch.stack([element.sigmoid() for element in x]).numpy()
    np.savez(path, **results)


if __name__ == "__main__":
    main(sys.argv[1])
