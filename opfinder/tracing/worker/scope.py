"""Chooses the variables to look at around a statement, so that a long script is not quadratic in them."""

import ast
import bisect
import re
import sys
import types
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opfinder.tracing.protocol import Variable
from opfinder.tracing.worker.variables import is_memory

_FEW = 200  # up to this many names and tensors, every statement is held against all
_ALLOWANCE = 50_000  # further looks at a name or a tensor, for the statements that may reach any
_LIBRARIES = ("torch", "numpy", "math")
_HARMLESS_BUILTINS = frozenset("print len range int float bool str abs min max sum list tuple slice".split())
_RUNS_OTHER_CODE = ("backward", "autograd")
_ROOT = re.compile(r"\w+")


class Scope(NamedTuple):
    """The names of the namespace to look at; None for all."""

    names: list[str] | None
    is_complete: bool = True  # the statement cannot reach any other

    def within(self, namespace: Mapping[str, object]) -> Mapping[str, object]:
        if self.names is None:
            return namespace
        return {name: namespace[name] for name in self.names if name in namespace}


class ScopeChooser:
    """Beyond a few variables, it gives a statement those that it names, and those that share their memory."""

    def __init__(self) -> None:
        self._allowance = _ALLOWANCE
        self._has_seen_all = False
        self._storages: dict[str, list[range]] = {}  # by name, of all that the name holds
        self._by_address: list[tuple[int, int, str]] = []  # each storage's start and stop, with a name

    def choose(self, statement: ast.stmt, namespace: Mapping[str, object]) -> Scope:
        size = len(namespace) + len(self._by_address)
        if size <= _FEW or not self._has_seen_all:
            return Scope(None)
        nodes = list(_running_nodes(statement))
        is_complete = all(_reaches_only_its_names(node, namespace) for node in nodes)
        if not is_complete and size <= self._allowance:
            self._allowance -= size
            return Scope(None)
        named = [getattr(node, "id", None) or getattr(node, "name", None) for node in nodes]
        names = [name for name in named if isinstance(name, str)]
        sharers = [other for name in names for other in self._sharers(name)]
        return Scope(list(dict.fromkeys(names + sharers)), is_complete)

    def note(self, scope: Scope, variables: Mapping[str, Variable]) -> None:
        """Takes in what the scope's names hold now."""
        if scope.names is None:
            self._has_seen_all, self._storages, self._by_address = True, {}, []
        for name in scope.names or ():
            for storage in self._storages.pop(name, ()):
                del self._by_address[
                    bisect.bisect_left(self._by_address, (storage.start, storage.stop, name))
                ]
        for path, variable in variables.items():
            if variable.storage and (root := _ROOT.match(path)):
                self._storages.setdefault(root[0], []).append(variable.storage)
                bisect.insort(self._by_address, (variable.storage.start, variable.storage.stop, root[0]))

    def _sharers(self, name: str) -> Iterator[str]:
        for storage in self._storages.get(name, ()):
            position = bisect.bisect_left(self._by_address, (storage.stop,)) - 1
            while position >= 0 and self._by_address[position][1] > storage.start:
                yield self._by_address[position][2]
                position -= 1


def _running_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a statement that run with it, which the bodies of its functions do not."""
    yield node
    is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for child in ast.iter_child_nodes(node):
        if not (is_definition and isinstance(child, ast.stmt)):
            yield from _running_nodes(child)


def _reaches_only_its_names(node: ast.AST, namespace: Mapping[str, object]) -> bool:
    match node:
        case ast.ImportFrom() | ast.Import():
            return False
        case ast.Attribute(attr=attribute):
            return attribute not in _RUNS_OTHER_CODE
        case ast.Name(id=name, ctx=ast.Load()) if name in namespace:
            return _is_plain(namespace[name])
        case ast.Name(id=name, ctx=ast.Load()):
            return name in _HARMLESS_BUILTINS or not hasattr(sys.modules["builtins"], name)
    return True


def _is_plain(value: object) -> bool:
    if issubclass(type(value), types.ModuleType):
        return str(getattr(value, "__name__", "")).partition(".")[0] in _LIBRARIES
    return is_memory(value) or type(value) in (int, float, bool, complex, str, type(None))
