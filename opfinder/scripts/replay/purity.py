"""Decides whether an operator may be run again, which a custom one with a side effect may not."""

from __future__ import annotations

import dis
import math
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import torch

from opfinder.runtime.worker.observe.calls import Call

_PYTORCHS_OWN = frozenset(
    "aten prims quantized _quantized mkldnn mkl onednn fsdp torchvision torchaudio".split()
)
_HARMLESS_BUILTINS = frozenset(
    "abs bool enumerate float int len list max min range round sum tuple zip".split()
)
_HARMLESS_MODULES = (torch, torch.nn.functional, math)
_CONSTANTS = (bool, int, float, str, type(None), torch.dtype, torch.device)
_WRITES = ("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR", "IMPORT_NAME")
# The parts of torch that reach beyond the tensors of a call, or that draw.
_IMPURE_NAMES = tuple(
    """save load distributed ops hub utils cuda backends random manual_seed seed set_ use_ rand normal
    bernoulli multinomial poisson dropout uniform_ exponential_ numpy _""".split()
)


def may_run_again(call: Call, trusted: Sequence[str]) -> bool:
    """Whether a replay is free of side effects.

    `trusted` are patterns of operators that the user vouches for.
    """
    if call.traits.communicates:
        return False
    name = call.traits.schema.name
    return name.namespace in _PYTORCHS_OWN or _is_pure(name.packet, tuple(trusted))


@cache
def _is_pure(operator: str, trusted: tuple[str, ...]) -> bool:
    if any(fnmatchcase(operator, pattern) for pattern in trusted):
        return True
    definition: Any = getattr(torch._library.custom_ops, "OPDEFS", {}).get(operator)
    # `register_kernel` adds a body that is out of our reach.
    return bool(definition) and len(definition._backend_fns) == 1 and _only_computes(definition._init_fn, ())


def _only_computes(function: object, callers: tuple[object, ...]) -> bool:
    """Whether a function's code names nothing but torch, math, constants and other such functions."""
    if not isinstance(function, FunctionType) or function.__closure__ or function in callers:
        return False
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    if not all(isinstance(value, _CONSTANTS) for value in defaults):
        return False
    for instruction in _instructions(function.__code__):
        name = instruction.argval
        if instruction.opname in _WRITES:
            return False
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and name.startswith(_IMPURE_NAMES):
            return False
        if instruction.opname == "LOAD_GLOBAL" and not _is_harmless(name, function, callers):
            return False
    return True


def _is_harmless(name: str, function: FunctionType, callers: tuple[object, ...]) -> bool:
    if name not in function.__globals__:
        return name in _HARMLESS_BUILTINS
    value = function.__globals__[name]
    is_plain = isinstance(value, _CONSTANTS) or any(value is module for module in _HARMLESS_MODULES)
    return is_plain or _only_computes(value, (*callers, function))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
