"""The definitions of fused operators, as the separate calls that people write in their place."""

from __future__ import annotations

import ast
import re

from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.syntax import Operation

_SCALED = "beta=1, alpha=1"
# By operator: its Python parameters, and what it is defined to compute.
_DEFINITIONS = {
    "add": ("input, other, alpha", "input + alpha * other"),
    "sub": ("input, other, alpha", "input - alpha * other"),
    "addcmul": ("input, tensor1, tensor2, value=1", "input + value * tensor1 * tensor2"),
    "addcdiv": ("input, tensor1, tensor2, value=1", "input + value * tensor1 / tensor2"),
    "addmm": (f"input, mat1, mat2, {_SCALED}", "beta * input + alpha * torch.mm(mat1, mat2)"),
    "addmv": (f"input, mat, vec, {_SCALED}", "beta * input + alpha * torch.mv(mat, vec)"),
    "addr": (f"input, vec1, vec2, {_SCALED}", "beta * input + alpha * torch.outer(vec1, vec2)"),
    "baddbmm": (f"input, batch1, batch2, {_SCALED}", "beta * input + alpha * torch.bmm(batch1, batch2)"),
    "addbmm": (
        f"input, batch1, batch2, {_SCALED}",
        "beta * input + alpha * torch.bmm(batch1, batch2).sum(0)",
    ),
    "linear": ("input, weight, bias", "input @ weight.t() + bias"),
    "lerp": ("input, end, weight", "input + weight * (end - input)"),
    "rsqrt": ("input", "1 / input.sqrt()"),
    "silu": ("input", "input * input.sigmoid()"),
    "mish": ("input", "input * F.softplus(input).tanh()"),
    "glu": ("input, dim=-1", "input.chunk(2, dim)[0] * input.chunk(2, dim)[1].sigmoid()"),
    "log_softmax": ("input, dim", "input.softmax(dim).log()"),
    "logsumexp": ("input, dim, keepdim=False", "input.exp().sum(dim, keepdim).log()"),
    "logaddexp": ("input, other", "(input.exp() + other.exp()).log()"),
    "xlogy": ("input, other", "input * torch.log(other)"),
    "hypot": ("input, other", "(input * input + other * other).sqrt()"),
    "dot": ("input, tensor", "(input * tensor).sum()"),
    "cross_entropy": ("input, target", "F.nll_loss(input.log_softmax(-1), target)"),
    "scaled_dot_product_attention": (
        "query, key, value",
        "(query @ key.mT / query.shape[-1] ** 0.5).softmax(-1) @ value",
    ),
}
_TIMES_ONE = re.compile(r"(?<![\w.])1 \* ")


def unfused(operation: Operation) -> str | None:
    """The operation's definition with its arguments put in; None if it has none for these arguments."""
    if operation.name not in _DEFINITIONS:
        return None
    signature, formula = _DEFINITIONS[operation.name]
    declared = [parameter.partition("=") for parameter in signature.split(", ")]
    names = [name for name, _, _ in declared]
    arguments = {name: default for name, _, default in declared if default}
    arguments.update(zip(names, map(ast.unparse, operation.operands), strict=False))
    arguments.update((str(keyword.arg), ast.unparse(keyword.value)) for keyword in operation.keywords)
    if set(arguments) != set(names) or len(operation.operands) > len(names):
        return None
    return _TIMES_ONE.sub("", syntax.substitute(formula, arguments))
