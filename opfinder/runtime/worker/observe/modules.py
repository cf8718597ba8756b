"""Follows the calls of `nn.Module`s, and knows each module's path."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch

from opfinder.runtime.worker.observe.hiding import intercepted


class ModuleCall(NamedTuple):
    """A call of a module that is under way."""

    module: torch.nn.Module
    path: str | None  # below the outermost module, which is ""; None for one that is no part of that
    outer: ModuleCall | None

    @property
    def name(self) -> str:
        """The module's path. One that is made on the spot, or kept in a plain list, counts as its caller."""
        return self.path if self.path is not None else self.outer.name if self.outer else ""

    @property
    def root(self) -> torch.nn.Module:
        """The outermost module."""
        return self.outer.root if self.outer else self.module


class _ThreadState(threading.local):
    call: ModuleCall | None = None


class ModuleTracker:
    """Sends each call of a module to `around(call, proceed)`, inside `tracking`.

    Forward hooks would do, but a module that has some leaves its fused fast path.
    """

    def __init__(self, around: Callable[[ModuleCall, Callable[[], Any]], Any]) -> None:
        self.roots: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self._around = around
        self._thread = _ThreadState()
        # By the ids of a root and of a module. All threads share it, since a GPU's backward pass has its own.
        self._paths: dict[int, dict[int, str]] = {}

    def tracking(self) -> AbstractContextManager[None]:
        """Wraps the call of every module in this process."""
        return intercepted(torch.nn.Module, "_call_impl", self._call)

    @property
    def current(self) -> ModuleCall | None:
        """The innermost call of this thread."""
        return self._thread.call

    def _call(self, proceed: Callable[[], Any], module: torch.nn.Module, /, *_: Any, **__: Any) -> Any:
        outer = self._thread.call
        call = self._thread.call = ModuleCall(module, self._path_of(module, outer), outer)
        try:
            return self._around(call, proceed)
        finally:
            self._thread.call = outer

    def _path_of(self, module: torch.nn.Module, outer: ModuleCall | None) -> str | None:
        if torch._C._current_autograd_node() is not None:  # a checkpoint calls an inner module again
            known = (self._paths.get(root, {}).get(id(module)) for root in list(self.roots))
            if (path := next(filter(None, known), None)) or outer:
                return path
        elif outer:
            return self._paths.get(id(outer.root), {}).get(id(module))
        if id(module) not in self.roots:
            self.roots[id(module)] = module
            weakref.finalize(module, self._paths.pop, id(module), None)
        self._paths[id(module)] = {id(inner): plain_path(path) for path, inner in module.named_modules()}
        return ""


def plain_path(path: str) -> str:
    """The path of a module or weight without the levels that `torch.compile` and checkpointing add."""
    added = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
    return ".".join(part for part in path.split(".") if part not in added)
