"""Opens ranges in the recordings, by which the parent groups ops and recognises variables."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import quote

import torch

from opfinder.runtime.worker.observe.modules import ModuleCall, ModuleTracker
from opfinder.tracing.protocol import MODULE
from opfinder.tracing.results import FORMATTING
from opfinder.tracing.worker.variables import has_strides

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
    named = (item for name, value in values.items() if has_strides(value) for item in (quote(name), value))
    with _labelled(label, named):
        pass


def label_formatting() -> None:
    """Groups the hundred or so ops that printing a tensor runs, which would bury the snippet's own."""
    torch._tensor_str._str = _labelled(FORMATTING)(torch._tensor_str._str)


class ModuleLabels:
    """Opens a labelled range around each call of an nn.Module."""

    def __init__(self, namespace: Callable[[], dict[str, Any]]) -> None:
        self._namespace = namespace
        self._variable = threading.local()  # its `name` is that of the outermost module
        self._installed = ExitStack()
        self.tracker = ModuleTracker(self._label)

    def install(self) -> None:
        """Wraps the call of every module in this process."""
        self._installed.enter_context(self.tracker.tracking())

    def _label(self, call: ModuleCall, proceed: Callable[[], Any]) -> Any:
        with _labelled(f"{MODULE} {quote(type(call.module).__name__)} {quote(self._path(call))}"):
            return proceed()

    def _path(self, call: ModuleCall) -> str:
        """A path such as `model.layers.0`. It starts with a dot if no variable holds the outermost module."""
        if call.outer is None and not call.path:
            names = (name for name, value in self._namespace().items() if value is call.module)
            self._variable.name = next(names, "")
        variable: str = getattr(self._variable, "name", "")
        return "" if call.path is None else f"{variable}.{call.path}" if call.path else variable
