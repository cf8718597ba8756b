"""Rewrites OpInfo samples as plain calls, so that a target needs no OpInfo and a user can paste them."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy
import torch
from torch.testing._internal.common_methods_invocations import op_db

from opfinder.aten.names import OpName, aten_op
from opfinder.kernels.programs.functions import aten_base, method, method_name
from opfinder.kernels.protocol import DrawSamples, OperatorInventory, OpInfoEntry, OpInfoSample
from opfinder.kernels.worker import catalog
from opfinder.kernels.worker.plain_calls import NotPlainError, PlainCall, PlainCallWriter
from opfinder.runtime.worker import tensors

_SAMPLES_READ = 200  # some entries yield thousands
_LARGEST_SAMPLE = 2**20


class _IndexedEntry(NamedTuple):
    entry: Any  # an OpInfo
    function: str | None
    operators: set[str]  # the base names of the ATen operators that it tests


def _function(name: str) -> str | None:
    """The Python function or property that the name of an OpInfo entry stands for."""
    operator = OpName.parse(name)
    in_torch_ops = operator.python if operator.overload else operator.python_packet
    for function in (f"torch.{name}", method(name), in_torch_ops):
        found = catalog.lookup(function)
        if callable(found) or (found is not None and method_name(function)):
            return function
    return None


def _indexed(entry: Any) -> _IndexedEntry:
    names = [entry.name, *(alias.name for alias in entry.aliases)]
    operators = {aten_base(function) for function in map(_function, names) if function}
    return _IndexedEntry(entry, _function(entry.name), operators - {""})


_INDEX = [_indexed(entry) for entry in op_db]


def _entries(function: str) -> list[_IndexedEntry]:
    """The entries for this very function, or else those for its operator."""
    exact = [indexed for indexed in _INDEX if indexed.function == function]
    return exact or [indexed for indexed in _INDEX if aten_base(function) in indexed.operators]


def inventory(dtypes: Sequence[str]) -> OperatorInventory:
    """The OpInfo operators, and the ATen operators that OpInfo leaves out."""
    wanted = {getattr(torch, dtype) for dtype in dtypes}
    # One name may have several entries.
    functions = {indexed.entry.name: indexed.function for indexed in _INDEX}
    supported = {each.entry.name for each in _INDEX if wanted & set(each.entry.supported_dtypes("cpu"))}
    covered = {name for indexed in _INDEX for name in indexed.operators}
    return OperatorInventory(
        opinfo=tuple(OpInfoEntry(name, function, name in supported) for name, function in functions.items()),
        others=tuple(name for name in catalog.aten_overloads() if not _is_covered(aten_op(name), covered)),
    )


def _is_covered(operator: OpName, covered: set[str]) -> bool:
    # An in-place form is tried as a spelling of its operator, though not that of a special method.
    return operator.base in covered or (
        not operator.is_special_method and operator.functional.base in covered
    )


def draw(request: DrawSamples) -> list[OpInfoSample]:
    """Some samples of each entry for a function, spread over those that the entry offers."""
    samples = []
    for indexed in _entries(request.function):
        calls = list(_plain_calls(indexed, getattr(torch, request.dtype), request.seed))
        # The first samples of an entry tend to be alike, and its empty ones show nothing.
        calls = [call for call in calls if all(t.numel() for t in call.inputs.values())] or calls
        random.Random(request.seed).shuffle(calls)
        for call in calls[: request.limit]:
            inputs = {name: tensors.to_raw(tensor) for name, tensor in call.inputs.items()}
            samples.append(OpInfoSample(call.code, inputs))
    return samples


def _plain_calls(indexed: _IndexedEntry, dtype: torch.dtype, seed: int) -> Iterator[PlainCall]:
    entry, function = indexed.entry, indexed.function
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
            with suppress(NotPlainError):
                yield PlainCallWriter(_LARGEST_SAMPLE).call(
                    function, _swap(arguments) if swapped else arguments, sample.kwargs
                )


def _is_swapped(entry: Any, function: str, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """Whether OpInfo put the differentiable operand first, for a function that wants it second."""

    def works(arguments: list[Any]) -> bool:
        with suppress(Exception):
            catalog.lookup(function)(*arguments, **keywords)
            return True
        return False

    is_wrapped = getattr(entry.op, "__name__", "") == "<lambda>"
    return is_wrapped and not works(arguments) and works(_swap(arguments))


def _swap(arguments: list[Any]) -> list[Any]:
    return [*reversed(arguments[:2]), *arguments[2:]]
