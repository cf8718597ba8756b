"""Runs code right after a module is imported, without importing that module."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class ImportWatcher:
    """A finder for `sys.meta_path` that calls `after` once a module has been imported."""

    def __init__(self, name: str, after: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._after = after
        self._is_finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Lets the other finders find the module, and wraps the way in which its loader runs it."""
        if name != self._name or self._is_finding:
            return None
        from importlib.util import find_spec

        self._is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._after(module)

            loader.exec_module = execute_and_tell
        return spec


def when_imported(name: str, act: Callable[[Any], object]) -> ImportWatcher:
    """Calls `act` with the module: at once if it is loaded, and else once it is."""
    watcher = ImportWatcher(name, act)
    if name in sys.modules:
        act(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher)
    return watcher


@contextmanager
def on_import(name: str, act: Callable[[Any], object]) -> Iterator[None]:
    """Like `when_imported`, but only until the block ends."""
    watcher = when_imported(name, act)
    try:
        yield
    finally:
        if watcher in sys.meta_path:
            sys.meta_path.remove(watcher)
