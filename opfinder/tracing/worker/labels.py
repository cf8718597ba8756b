"""Opens ranges in the recordings, by which the parent groups ops and recognises variables."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import torch

from opfinder.tracing.protocol import MODULE
from opfinder.tracing.results import FORMATTING
from opfinder.tracing.worker.variables import is_dense

_autograd: Any = torch.autograd


@contextmanager
def _labelled(label: str, arguments: Iterable[object] = ()) -> Iterator[None]:
    """A range in both recordings. Unlike `record_function`, it dispatches no op of its own."""
    handle = _autograd._record_function_with_args_enter(label, *arguments)
    try:
        yield
    finally:
        _autograd._record_function_with_args_exit(handle)


def mark_variables(label: str, values: Mapping[str, object]) -> None:
    """Shows each tensor to the recording under its name, which tells the parent the ids it has there."""
    named = (item for name, value in values.items() if is_dense(value) for item in (quote(name), value))
    with _labelled(label, named):
        pass


def label_formatting() -> None:
    """Groups the hundred or so ops that printing a tensor runs, which would bury the snippet's own."""
    torch._tensor_str._str = _labelled(FORMATTING)(torch._tensor_str._str)


class ModuleLabels(threading.local):
    """Opens a labelled range around each call of an nn.Module.

    Forward hooks would do, but a module that has some leaves its fused fast path.
    """

    def __init__(self, namespace: Callable[[], dict[str, Any]]) -> None:
        self._namespace = namespace
        self._paths: dict[int, str] = {}
        self._depth = 0

    def install(self) -> None:
        """Wraps the call of every module in this process."""
        original: Any = torch.nn.Module._call_impl

        def _call_impl(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(module, *args, **kwargs)
            label = f"{MODULE} {quote(type(module).__name__)} {quote(self._path(module))}"
            self._depth += 1
            try:
                with _labelled(label):
                    return original(module, *args, **kwargs)
            finally:
                self._depth -= 1

        torch.nn.Module._call_impl = _call_impl  # type: ignore[method-assign, assignment]

    def _path(self, module: torch.nn.Module) -> str:
        """A path such as `model.layers.0`. It starts with a dot if no variable holds the outermost module."""
        if not self._depth:
            roots = [(name, value) for name, value in self._namespace().items() if value is module]
            self._paths = {}
            for name, root in roots[:1] or [("", module)]:
                for path, child in root.named_modules():
                    self._paths[id(child)] = f"{name}.{path}" if path else name
        return self._paths.get(id(module), "")
