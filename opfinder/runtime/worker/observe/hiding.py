"""Keeps the observer's own work out of the program's sight, and out of its own."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType
from typing import Any, cast

import torch
from torch.utils._python_dispatch import _disable_current_modes

from opfinder.runtime.worker.imports import when_imported

_C: Any = torch._C
set_eval_frame = _C._dynamo.eval_frame.set_eval_frame


def _key_set(names: list[str]) -> Any:
    first, *others = (getattr(_C.DispatchKey, name) for name in names)
    return functools.reduce(lambda keys, key: keys.add(key), others, _C.DispatchKeySet(first))


# A new thread has these dispatch keys switched on and off. Autocast, vmap and tracers change them.
_USUALLY_ON = _key_set(["BackendSelect", "ADInplaceOrView"])
_USUALLY_OFF = _key_set([name for name in dir(_C.DispatchKey) if name.startswith("Autocast")])
_ALL_BUT_KERNELS = _USUALLY_OFF | _key_set(
    ["Python", "PythonTLSSnapshot", "AutogradFunctionality", "AutogradOther", "ADInplaceOrView"]
)


class _ThreadState(threading.local):
    is_hidden = False


_thread = _ThreadState()


def is_hidden() -> bool:
    """Whether this thread is doing the observer's own work."""
    return _thread.is_hidden


class unobserved:
    """Inside it, a call goes straight to its kernel.

    No mode, subclass, tracer, autocast or autograd sees it. This is a class since it runs for every call.
    """

    __slots__ = ("_functions", "_keys", "_tracing", "_was_hidden")

    def __enter__(self) -> None:
        self._was_hidden, _thread.is_hidden = _thread.is_hidden, True
        self._keys = _C._ForceDispatchKeyGuard(_USUALLY_ON, _ALL_BUT_KERNELS)
        self._keys.__enter__()
        self._functions = _C.DisableTorchFunction()
        self._functions.__enter__()
        self._tracing = _C._get_tracing_state()
        if self._tracing:
            _C._set_tracing_state(None)

    def __exit__(self, *error: object) -> None:
        if self._tracing:
            _C._set_tracing_state(self._tracing)
        self._functions.__exit__(*error)
        self._keys.__exit__(*error)
        _thread.is_hidden = self._was_hidden


@contextmanager
def experimenting() -> Iterator[None]:
    """Like `unobserved`, but autograd and `torch.compile` work, and the program's random numbers stay."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    with (
        unobserved(),
        _disable_current_modes(),
        torch.inference_mode(False),
        _C._ForceDispatchKeyGuard(_USUALLY_ON, _USUALLY_OFF),
        torch.enable_grad(),
        torch.random.fork_rng(devices),
        ExitStack() as stack,
    ):
        # The program's hooks, such as those of a checkpoint, would take our saved tensors for its own.
        if getattr(_C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)(False):
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda kept: kept))
        yield


@contextmanager
def intercepted(owner: object, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Sends the program's calls of `owner.name` to `around(proceed, *args, **kwargs)`.

    `proceed()` makes the real call. `torch.compile` neither traces nor compiles `around`.
    """
    original = getattr(owner, name)
    is_inherited = name not in vars(owner)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or _thread.is_hidden:
            return original(*args, **kwargs)
        compiler = set_eval_frame(None)

        def proceed() -> Any:
            set_eval_frame(compiler)
            try:
                return original(*args, **kwargs)
            finally:
                set_eval_frame(None)

        try:
            return around(proceed, *args, **kwargs)
        finally:
            set_eval_frame(compiler)

    _keep_from_dynamo(cast(FunctionType, wrapper).__code__)
    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@functools.cache
def _keep_from_dynamo(code: CodeType) -> None:
    """Makes `torch.compile` run the frames of some code as they are, from the time that it is imported."""
    when_imported("torch._dynamo.eval_frame", lambda dynamo: dynamo.skip_code(code))
