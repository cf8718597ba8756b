"""Rewrites OpInfo samples as plain calls, so that a target needs no OpInfo and a user can paste them."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy
import torch
from torch.testing._internal.common_methods_invocations import op_db

from opfinder.kernels.programs.namespaces import OPS_PREFIX, TENSOR_PREFIX, aten_name
from opfinder.kernels.worker import catalog, tensors
from opfinder.runtime.wire import Header

_SAMPLES_READ = 200  # some entries yield thousands
_LARGEST_SAMPLE = 2**20


class _NotPlainError(Exception):
    """A sample holds something that has no literal, such as a function or a sparse tensor."""


def _function(name: str) -> str | None:
    for function in (
        f"torch.{name}",
        TENSOR_PREFIX + name,
        OPS_PREFIX + name.removeprefix("torch.ops.aten."),
    ):
        found = catalog.lookup(function)
        if callable(found) or (found is not None and function.startswith(TENSOR_PREFIX)):
            return function
    return None


def _operators(entry: Any) -> set[str]:
    """The ATen names that an entry tests."""
    names = [entry.name, *(alias.name for alias in entry.aliases)]
    return {aten_name(_function(name) or "") for name in names} - {""}


def _entries(function: str) -> list[Any]:
    exact = [entry for entry, own, _ in _INDEX if own == function]
    return exact or [entry for entry, _, operators in _INDEX if aten_name(function) in operators]


_INDEX: list[tuple[Any, str | None, set[str]]] = [
    (entry, _function(entry.name), _operators(entry)) for entry in op_db
]


def inventory(dtypes: list[str]) -> Header:
    """The OpInfo operators, and the ATen operators that OpInfo leaves out."""
    listed: dict[str, Header] = {}
    for entry, function, _ in _INDEX:
        item = listed.setdefault(entry.name, {"name": entry.name, "function": function, "supported": False})
        item["supported"] |= any(getattr(torch, dtype) in entry.supported_dtypes("cpu") for dtype in dtypes)
    covered = {name for _, _, operators in _INDEX for name in operators}
    # An in-place form is tried as a spelling of its operator.
    others = [name for name in catalog.aten_overloads() if not {name, name.removesuffix("_")} & covered]
    return {"opinfo": list(listed.values()), "others": others}


def draw(function: str, dtype: str, seed: int, limit: int) -> tuple[Header, list[memoryview]]:
    """Up to `limit` samples of each entry for `function`, spread over those that it offers."""
    samples, blobs = [], []
    for entry in _entries(function):
        calls = list(_plain_calls(entry, getattr(torch, dtype), seed))
        # The first samples of an entry tend to be alike, and its empty ones show nothing.
        calls = [call for call in calls if all(t.numel() for t in call[1].values())] or calls
        random.Random(seed).shuffle(calls)
        for code, inputs in calls[:limit]:
            packed = {name: tensors.to_bytes(tensor) for name, tensor in inputs.items()}
            samples.append({"code": code, "inputs": {name: spec for name, (spec, _) in packed.items()}})
            blobs += [blob for _, blob in packed.values()]
    return {"samples": samples}, blobs


def _plain_calls(entry: Any, dtype: torch.dtype, seed: int) -> Iterator[tuple[str, dict[str, torch.Tensor]]]:
    function = _function(entry.name)
    if not function or dtype not in entry.supported_dtypes("cpu") | entry.supported_dtypes("cuda"):
        return
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed)
    with suppress(Exception):  # a generator that fails midway has still given its earlier samples
        # `sample_inputs` would reseed before every sample and inspect the stack for a running test.
        samples = itertools.islice(entry.sample_inputs_func(entry, "cpu", dtype, False), _SAMPLES_READ)
        swapped = None
        for sample in samples:
            arguments = [sample.input, *sample.args]
            if swapped is None:
                swapped = _is_swapped(entry, function, arguments, sample.kwargs)
            with suppress(_NotPlainError):
                yield _Writer().call(function, _swap(arguments) if swapped else arguments, sample.kwargs)


def _is_swapped(entry: Any, function: str, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """OpInfo puts the differentiable operand first, and wraps a function that wants it second."""

    def works(arguments: list[Any]) -> bool:
        with suppress(Exception):
            catalog.lookup(function)(*arguments, **keywords)
            return True
        return False

    is_wrapped = getattr(entry.op, "__name__", "") == "<lambda>"
    return is_wrapped and not works(arguments) and works(_swap(arguments))


def _swap(arguments: list[Any]) -> list[Any]:
    return [*reversed(arguments[:2]), *arguments[2:]]


class _Writer:
    def __init__(self) -> None:
        self._inputs: dict[str, torch.Tensor] = {}

    def call(
        self, function: str, positional: list[Any], keywords: dict[str, Any]
    ) -> tuple[str, dict[str, torch.Tensor]]:
        arguments = [self._literal(value) for value in positional]
        for key, value in keywords.items():
            if key != "requires_grad":
                arguments.append(f"{key}={self._literal(value)}")
        if function.startswith(TENSOR_PREFIX):
            member = f"{arguments.pop(0)}.{function.removeprefix(TENSOR_PREFIX)}"
            is_method = callable(catalog.lookup(function))
            return f"{member}({', '.join(arguments)})" if is_method else member, self._inputs
        return f"{function}({', '.join(arguments)})", self._inputs

    def _literal(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._variable(value)
        if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
            return "device"
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return str(value)
        if isinstance(value, numpy.generic):
            return self._literal(value.item())
        if isinstance(value, (list, range)):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self._literal, value))}{',' * (len(value) == 1)})"
        if isinstance(value, slice):
            return f"slice{self._literal((value.start, value.stop, value.step))}"
        if isinstance(value, complex):
            return f"complex({value.real!r}, {value.imag!r})"
        if value is None or value is ... or isinstance(value, (bool, int, float, str)):
            return "..." if value is ... else repr(value)
        raise _NotPlainError

    def _variable(self, tensor: torch.Tensor) -> str:
        if tensor.layout != torch.strided or tensor.numel() > _LARGEST_SAMPLE:
            raise _NotPlainError
        position = len(self._inputs)
        name = "xyz"[position] if position < 3 else f"t{position}"
        self._inputs[name] = tensors.plain(tensor)
        return name
