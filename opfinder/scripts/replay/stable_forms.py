"""Recognises formulas that have a numerically stable equivalent in torch, in a tape's graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx

from opfinder.scripts.replay.tape import Values, operator_of

# A pattern is an operator with patterns for its leading arguments, a number, or "x" for the formula's input.
Pattern = Any
_EXP: Pattern = ("exp", "x")
_SQUARES: list[Pattern] = [("pow", "x", 2), ("mul", "x", "x")]
_MEAN: Pattern = ("mean", "x")
_RESHAPES = ("view", "unsqueeze", "expand", "_unsafe_view", "alias", "clone")
_F = torch.nn.functional

# The function to use, the formula that it replaces, and the function of x and the reduced dimensions.
_FORMS: list[tuple[str, Pattern, Callable[[torch.Tensor, Any], torch.Tensor]]] = [
    ("torch.logsumexp", ("log", ("sum", _EXP)), lambda x, dims: x.logsumexp(dims)),
    ("torch.log_softmax", ("log", ("_softmax", "x")), lambda x, dims: x.log_softmax(*dims)),
    ("torch.log_softmax", ("log", ("div", _EXP, ("sum", _EXP))), lambda x, dims: x.log_softmax(*dims)),
    ("torch.softmax", ("div", _EXP, ("sum", _EXP)), lambda x, dims: x.softmax(*dims)),
    ("F.logsigmoid", ("log", ("sigmoid", "x")), lambda x, _: _F.logsigmoid(x)),
    ("F.logsigmoid(-x)", ("log", ("rsub", ("sigmoid", "x"), 1)), lambda x, _: _F.logsigmoid(-x)),
    ("F.softplus", ("log", ("add", _EXP, 1)), lambda x, _: _F.softplus(x)),
    ("F.softplus", ("log1p", _EXP), lambda x, _: _F.softplus(x)),
    ("torch.sigmoid", ("div", _EXP, ("add", _EXP, 1)), lambda x, _: x.sigmoid()),
    ("torch.expm1", ("sub", _EXP, 1), lambda x, _: x.expm1()),
    ("-torch.expm1", ("rsub", _EXP, 1), lambda x, _: -x.expm1()),
    ("torch.log1p", ("log", ("add", "x", 1)), lambda x, _: x.log1p()),
    *(
        (
            "torch.var(correction=0)",
            ("sub", ("mean", square), squared_mean),
            lambda x, dims: x.var(dims, correction=0),
        )
        for square in _SQUARES
        for squared_mean in (("pow", _MEAN, 2), ("mul", _MEAN, _MEAN))
    ),
    *(
        (
            "torch.linalg.vector_norm",
            ("sqrt", ("sum", square)),
            lambda x, dims: torch.linalg.vector_norm(x, dim=dims),
        )
        for square in _SQUARES
    ),
]


def stable_forms(node: fx.Node) -> Iterator[tuple[str, Callable[[Values], torch.Tensor]]]:
    """The stable functions that compute the same as a node, each with a way to compute it from the values."""
    for name, pattern, function in _FORMS:
        found: dict[str, Any] = {}
        if _matches(node, pattern, found):
            yield f"`{name}`", _computation(function, found["x"], found.get("dims"))


def _computation(
    function: Callable[[torch.Tensor, Any], torch.Tensor], x: fx.Node, dims: Any
) -> Callable[[Values], torch.Tensor]:
    return lambda values: function(values[x], dims or list(range(values[x].dim())))


def _matches(value: Any, pattern: Pattern, found: dict[str, Any]) -> bool:
    if pattern == "x":
        return isinstance(value, fx.Node) and found.setdefault("x", value) is value
    if not isinstance(pattern, tuple):
        return not isinstance(value, fx.Node) and value == pattern
    while operator_of(value) in _RESHAPES:
        value = value.args[0]
    operator, *operands = pattern
    if operator_of(value) != operator or value.kwargs.get("alpha", 1) != 1:
        return False
    if operator in ("sum", "mean", "_softmax") and len(value.args) > 1:
        found["dims"] = [value.args[1]] if isinstance(value.args[1], int) else list(value.args[1] or ())
    return all(_matches(given, wanted, found) for given, wanted in zip(value.args, operands, strict=False))
