"""Writes a call that was made on real objects as code and inputs, which any target can run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from opfinder.kernels.programs.functions import method_name, operand_variable
from opfinder.kernels.worker import catalog
from opfinder.runtime.worker import tensors


class NotPlainError(Exception):
    """An argument has no literal, such as a function or a sparse tensor, or is too large."""


class PlainCall(NamedTuple):
    """Code, and the tensors behind its variables."""

    code: str
    inputs: dict[str, torch.Tensor]


class PlainCallWriter:
    """Writes one call as code, with a variable for each tensor and a literal for all else."""

    def __init__(self, most_elements: int) -> None:
        self._most_elements = most_elements
        self._inputs: dict[str, torch.Tensor] = {}

    def call(self, function: str, positional: Sequence[Any], keywords: dict[str, Any]) -> PlainCall:
        """Raises NotPlainError."""
        arguments = [self._literal(value) for value in positional]
        for key, value in keywords.items():
            if key != "requires_grad":
                arguments.append(f"{key}={self._literal(value)}")
        member = method_name(function)
        code = f"{arguments.pop(0)}.{member}" if member else function
        if callable(catalog.lookup(function)):
            code += f"({', '.join(arguments)})"
        return PlainCall(code, self._inputs)

    def _literal(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._variable(value)
        if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
            return "device"
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return str(value)
        if type(value).__module__ == "numpy" and value.shape == ():  # the worker may have no NumPy
            return self._literal(value.item())
        if isinstance(value, (list, range)):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, tuple):
            items = ", ".join(map(self._literal, value))
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, slice):
            return f"slice{self._literal((value.start, value.stop, value.step))}"
        if isinstance(value, complex):
            return f"complex({value.real!r}, {value.imag!r})"
        if value is ...:
            return "..."
        if value is None or isinstance(value, (bool, int, float, str)):
            return repr(value)
        raise NotPlainError

    def _variable(self, tensor: torch.Tensor) -> str:
        if tensor.layout != torch.strided or tensor.numel() > self._most_elements:
            raise NotPlainError
        name = operand_variable(len(self._inputs))
        self._inputs[name] = tensors.plain(tensor)
        return name
