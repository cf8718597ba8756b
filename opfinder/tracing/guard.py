"""Calls a hook before each op that stores to a tensor. Imports torch: for workers and users' own code.

A TorchDispatchMode would be simpler, but under one matmul, svdvals and others take another path. So
the hook sits on a dispatch key that torch leaves unused, and only on ops that write. All other ops
fall through that key without noticing it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakSet

import torch

from opfinder.aten.names import DEFAULT_OVERLOAD, OpName
from opfinder.aten.operator_roles import declared_stores, stores_of_call, undeclared_stores
from opfinder.aten.schema import Schema, parse_schema
from opfinder.errors import OpfinderError, UsageError
from opfinder.tracing.memory.mappings import can_read_mappings, overlapping, read_only_mappings

_C: Any = torch._C
_KEY_NAME = "TESTING_ONLY_GenericMode"
_KEY = _C._dispatch_key_parse(_KEY_NAME)


@dataclass(frozen=True)
class Write:
    """A store that is about to happen."""

    op: str  # aten::add_.Tensor
    argument: str  # self, out, running_mean, ...
    tensor: torch.Tensor


class ReadOnlyWriteError(OpfinderError):
    """An op was about to store to memory that is mapped read-only, which kills the process."""

    def __init__(self, op: str, mapping: str) -> None:
        super().__init__(op, mapping)
        self.op = op
        self.mapping = mapping

    def __str__(self) -> str:
        return f"{self.op} was stopped before it wrote to a read-only mapping of {self.mapping}"


WriteHook = Callable[[Write], object]


class _ThreadHooks(threading.local):
    active: tuple[WriteHook, ...] = ()


_hooks = _ThreadHooks()
_known_ops: set[str] = set()
_writable: WeakSet[torch.UntypedStorage] = WeakSet()  # reading the mappings takes milliseconds
_registration = threading.Lock()


@contextmanager
def before_writes(hook: WriteHook) -> Iterator[None]:
    """Calls `hook` for each tensor that an op of this thread is about to store to.

    An exception from the hook stops the op and reaches its caller.
    """
    intercept_writing_ops()
    with listening(hook):
        yield


def guard_read_only() -> AbstractContextManager[None]:
    """Raises ReadOnlyWriteError where a write to a read-only mapping would kill the process."""
    if not can_read_mappings():
        raise UsageError("the read-only guard needs Linux's /proc/self/maps; before_writes works without it")
    return before_writes(refuse_read_only)


def refuse_read_only(write: Write) -> None:
    """A hook that raises ReadOnlyWriteError if the tensor lies in a read-only mapping."""
    tensor = write.tensor
    if not (tensor.is_cpu and _C._has_storage(tensor)) or tensor.is_nested or not tensor.numel():
        return
    storage = tensor.untyped_storage()
    if storage.resizable() or storage in _writable:  # a resizable one comes from torch's own allocator
        return
    mappings = read_only_mappings()
    if not overlapping(mappings, storage.data_ptr(), storage.data_ptr() + storage.nbytes()):
        _writable.add(storage)
    start = tensor.data_ptr()
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    if mapping := overlapping(mappings, start, start + (last + 1) * tensor.element_size()):
        raise ReadOnlyWriteError(write.op, mapping.file or "anonymous memory")


@contextmanager
def listening(hook: WriteHook) -> Iterator[None]:
    """Passes intercepted writes to `hook`. Has no effect until `intercept_writing_ops` is called."""
    _let_other_ops_through()
    outer = _hooks.active
    _hooks.active = (*outer, hook)
    try:
        with _C._IncludeDispatchKeyGuard(_KEY):
            yield
    finally:
        _hooks.active = outer


def intercept_writing_ops() -> None:
    """Registers our kernel for each op that writes and has none yet, so later extensions are covered."""
    with _registration:
        for op in set(_C._dispatch_get_all_op_names()) - _known_ops:
            _known_ops.add(op)
            name = OpName.parse(op)
            try:
                schema = parse_schema(str(_C._get_schema(name.packet, name.overload)))
            except RuntimeError:
                continue  # a kernel was registered for an op that nobody defined
            if declared_stores(schema) or (undeclared_stores(schema) and not _is_composite(op)):
                _library(name.namespace).impl(op, _kernel(schema), _KEY_NAME)


def _is_composite(op: str) -> bool:
    """Whether an op only calls others, as batch_norm does. Then it is they that store, and are reported."""
    return bool(_C._dispatch_has_kernel_for_dispatch_key(op, "CompositeImplicitAutograd"))


@cache
def _library(namespace: str) -> Any:
    return torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call, unused-ignore]


@cache
def _let_other_ops_through() -> object:
    library = _C._dispatch_library("IMPL", "_", _KEY_NAME)
    library.fallback_fallthrough(_KEY_NAME)
    return library  # the registration lasts as long as this object


def _kernel(schema: Schema) -> Callable[..., object]:
    op = str(schema.name)

    def kernel(*args: Any, **kwargs: Any) -> object:
        values = [*args, *(kwargs.get(parameter.name) for parameter in schema.parameters[len(args) :])]
        # With our key off, neither the hook's own ops nor those inside this op come back here.
        with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_KEY)), _C.DisableTorchFunction():
            for position in stores_of_call(schema, values):
                value = values[position]
                for tensor in value if isinstance(value, list | tuple) else (value,):
                    if isinstance(tensor, torch.Tensor):
                        for hook in _hooks.active:
                            hook(Write(op, schema.parameters[position].name, tensor))
            return _overload(schema.name)(*args, **kwargs)

    return kernel


@cache
def _overload(op: OpName) -> Any:
    packet = getattr(getattr(torch.ops, op.namespace), op.base)
    return getattr(packet, op.overload or DEFAULT_OVERLOAD)
