"""The operands of a call that raised, in the words that `run` and `trace` share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opfinder.aten.dtypes import short_dtype
from opfinder.runtime.places import Operand

_LONGEST_LABEL = 9


class OperandRow(NamedTuple):
    """One operand: `input`, `f32[4, 1800]`, and `made by flatten at net.py:12`."""

    label: str
    kind: str
    origin: str


def operand_rows(operands: Sequence[Operand]) -> list[OperandRow]:
    """A row for each operand, with the weights last. The device is named unless all are on the CPU."""
    shows_device = any(operand.device != "cpu" for operand in operands)
    has_weights = any(operand.name for operand in operands)
    ordered = sorted(operands, key=lambda operand: (bool(operand.name), _label(operand, True) == "bias"))
    return [OperandRow(_label(one, has_weights), _kind(one, shows_device), _origin(one)) for one in ordered]


def _label(operand: Operand, beside_weights: bool) -> str:
    label = (operand.name or operand.argument).rpartition(".")[2]
    is_input = label == "self" or (label == "mat1" and beside_weights)
    return "input" if is_input else label[:_LONGEST_LABEL]


def _kind(operand: Operand, shows_device: bool) -> str:
    kind = f"{short_dtype(operand.dtype)}[{', '.join(map(str, operand.shape))}]"
    return f"{kind} on {operand.device}" if shows_device else kind


def _origin(operand: Operand) -> str:
    made = f"made by {operand.function}" if operand.function else "made" if operand.path else ""
    origin = operand.name or made + _at(operand.path, operand.line)
    if not operand.inherits:
        return origin
    return (
        f"{origin}; {operand.inherits} since "
        f"{operand.inherited_from}{_at(operand.inherited_path, operand.inherited_line)}"
    )


def _at(path: str | None, line: int | None) -> str:
    return f" at {path}:{line}" if path else ""
