"""Notes each dispatch key that a call passes, and what put it there.

A release build cannot print its dispatch trace. But under the Python dispatcher, torch asks each operator's
Python object what to do at every key, and that object can answer with the C++ kernel itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import _get_current_dispatch_mode

from opfinder.aten.dispatch_keys import is_device
from opfinder.tracing.protocol import MAX_KEY_PASSES
from opfinder.tracing.results import KeyPass

_C: Any = torch._C
_ALWAYS_ON = {
    "BackendSelect": "always on, for operators that take a device",
    "ADInplaceOrView": "always on, for views and writes in place",
}
_MODES = {
    "Autocast": "torch.autocast",
    "FuncTorchDynamicLayer": "a torch.func transform",
    "FuncTorchVmapMode": "torch.vmap",
    "Functionalize": "functionalization",
    "Tracer": "torch.jit.trace",
}


class KeyRecorder:
    """Collects the passes of one statement. Calls that a backend's kernel makes are left out."""

    def __init__(self, variables: Mapping[str, object]) -> None:
        self.passes: list[KeyPass] = []
        self._names = {id(value): name for name, value in reversed(list(variables.items()))}
        self._depth = 0
        self._in_kernel = False

    @contextmanager
    def recording(self) -> Iterator[None]:
        def get_dispatch(op: Any, key: Any) -> Any:
            is_wanted = not self._in_kernel and len(self.passes) < MAX_KEY_PASSES
            is_ours = key.name == "PythonTLSSnapshot" or torch.compiler.is_compiling()
            registered = torch._ops.resolve_key(op, key)
            return self._passing(op, key, registered) if is_wanted and not is_ours else registered

        base = torch._ops.OperatorBase
        with (
            patch.object(torch._ops.OpOverload, "_get_dispatch", get_dispatch),
            # Python has kernels of its own for tracing, which eager code never runs.
            patch.object(base, "has_kernel_for_dispatch_key", lambda *_: False),
            patch.object(base, "has_kernel_for_any_dispatch_key", lambda *_: False),
            enable_python_dispatcher(),
        ):
            yield

    def _passing(self, op: Any, key: Any, registered: Any) -> Callable[..., Any]:
        """`registered` is the key, or the alias of it, under which the kernel for `key` stands."""

        def call(*args: Any, **kwargs: Any) -> Any:
            calls_others = registered.name.startswith("CompositeImplicit")
            # A factory's BackendSelect kernel calls the backend's without asking Python.
            ends_unseen = key.name == "BackendSelect" and not any(map(torch.is_tensor, args))
            is_backend = is_device(key.name) or ends_unseen
            self._in_kernel = True  # our own look at the arguments is no part of the call
            because = self._reason(op, key, args, kwargs)
            self.passes.append(KeyPass(op.name(), key.name, because, self._depth, calls_others))
            self._depth, self._in_kernel = self._depth + 1, is_backend and not calls_others
            try:
                result = op._op_dk(registered, *args, **kwargs)
                if ends_unseen and isinstance(result, torch.Tensor):
                    backend = _C._dispatch_key_for_device(result.device.type)
                    self.passes.append(KeyPass(op.name(), backend, "the result's device", self._depth, False))
                return result
            finally:
                self._depth, self._in_kernel = self._depth - 1, False

        return call

    def _reason(self, op: Any, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if mode := next((mode for start, mode in _MODES.items() if key.name.startswith(start)), None):
            return mode
        if key.name in _ALWAYS_ON:
            return _ALWAYS_ON[key.name]
        if key.name == "Python" and (current := _get_current_dispatch_mode()):
            return f"the mode {type(current).__name__}"
        given = {
            **dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)),
            **kwargs,
        }
        carriers = {
            self._names.get(id(tensor), name): tensor
            for name, value in given.items()
            for tensor in (value if isinstance(value, list | tuple) else [value])
            if isinstance(tensor, torch.Tensor) and _C._dispatch_keys(tensor).has(key)
        }
        if not carriers:
            return (
                "a mode of this thread"
                if _C._dispatch_tls_local_include_set().has(key)
                else "the device asked for"
            )
        if key.name.startswith("Autograd"):
            wanting = [name for name, tensor in carriers.items() if tensor.requires_grad]
            if not wanting:
                return "every tensor has it; none requires grad"
            return f"{', '.join(wanting)} {'requires' if len(wanting) == 1 else 'require'} grad"
        return ", ".join(carriers)
