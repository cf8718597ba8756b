"""Records each torch function that a program calls, for the controls of an experiment."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from opfinder.kernels.protocol import RecordedCall
from opfinder.runtime.worker.tensors import dtype_name, leaves, plain, to_raw

_BUILDING_METHODS = ("__init__", "reset_parameters")


class CallRecorder(TorchFunctionMode):
    """A dispatch mode would see more, but its first use imports the compiler, which takes seconds."""

    def __init__(self, generator_state: Callable[[], torch.Tensor]) -> None:
        super().__init__()
        self.calls: list[RecordedCall] = []
        self._generator_state = generator_state

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = self._generator_state()
        result = func(*args, **(kwargs or {}))
        name = resolve_name(func) or getattr(func, "__name__", "")
        outputs = _tensors(result)
        if outputs and "empty" not in name:  # its bits are whatever the memory held
            draws = not torch.equal(before, self._generator_state())
            self.calls.append(
                RecordedCall(
                    function=name.removesuffix(".__get__"),
                    dtype=dtype_name(outputs[0].dtype),
                    checksum=_checksum(outputs),
                    first_row_checksum=_checksum([one[:1] if one.dim() else one for one in outputs]),
                    rounds=_rounds(_tensors([args, kwargs]), outputs[0], draws),
                    draws=draws,
                    builds_module=_is_building_module(),
                )
            )
        return result


def _tensors(value: object) -> list[torch.Tensor]:
    return [tensor for _, tensor in leaves(value, numbers=False)]


def _checksum(tensors: list[torch.Tensor]) -> int:
    checksum = 0
    for tensor in tensors:
        checksum = zlib.crc32(to_raw(plain(tensor)).data, checksum)
    return checksum


def _rounds(inputs: list[torch.Tensor], output: torch.Tensor, draws: bool) -> bool:
    """Whether a call makes its result from inexact numbers. A factory, a draw and a view do not."""
    inexact = [one for one in inputs if one.is_floating_point() or one.is_complex()]
    with suppress(RuntimeError):  # a sparse tensor has no storage
        is_view = any(
            one is not output and one.untyped_storage() is output.untyped_storage() for one in inexact
        )
        return bool(inexact) and not draws and not is_view
    return True


def _is_building_module() -> bool:
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name in _BUILDING_METHODS and isinstance(
            frame.f_locals.get("self"), torch.nn.Module
        ):
            return True
        frame = frame.f_back
    return False
