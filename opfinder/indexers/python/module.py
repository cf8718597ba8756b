"""The names that a Python module defines: functions, classes, imports and aliases."""

import ast
from collections.abc import Iterator, Sequence

from opfinder.aten.python_syntax import dotted
from opfinder.indexers.corpus import Depth, depth_of
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import (
    DEFINITIONS,
    Definition,
    DefinitionKind,
    last_name,
)
from opfinder.indexers.python.body import FunctionReader, assigned_targets
from opfinder.indexers.python.overrides import index_overrides
from opfinder.indexers.python.parsing import parse_module

_STUB_DECORATORS = ("overload", "_overload", "_overload_method", "setter", "deleter")


def index_module(path: str, text: str, found: Extraction) -> None:
    if not (module := parse_module(text, found)):
        return
    for definition in _ModuleReader(path).definitions(module):
        found.add(DEFINITIONS, definition.name, definition)
    if path.startswith("torch/_native/"):
        index_overrides(module, found)


class _ModuleReader:
    def __init__(self, path: str) -> None:
        self._name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        self._depth = depth_of(path)
        self._package = path.split("/")[:-1]
        self._definitions: dict[str, Definition] = {}
        self._star_imports: list[str] = []

    def definitions(self, module: ast.Module) -> list[Definition]:
        self._read(module.body, self._name)
        self._define(Definition(self._name, kind="module", line=1, targets=self._star_imports))
        return list(self._definitions.values())

    def _define(self, definition: Definition) -> None:
        """The last definition of a name wins, unless it only wraps the one before."""
        if definition.kind != "alias" or last_name(definition.name) not in definition.targets:
            self._definitions[definition.name] = definition

    def _read(self, statements: Sequence[ast.stmt], owner: str) -> None:
        for node in statements:
            if isinstance(node, ast.FunctionDef):
                self._function(node, owner)
            elif isinstance(node, ast.ClassDef):
                self._class(node, owner)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._import(node, owner)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                self._assignment(node, owner)
            elif isinstance(node, ast.If):
                self._read(node.orelse, owner)  # first, so that a definition in the `if` wins
                if not dotted(node.test).endswith("TYPE_CHECKING"):
                    self._read(node.body, owner)
            elif isinstance(node, ast.Try | ast.With):
                self._read(node.body, owner)

    def _function(self, node: ast.FunctionDef, owner: str) -> None:
        if any(last_name(dotted(decorator)) in _STUB_DECORATORS for decorator in node.decorator_list):
            return
        definition = _spanning(node, f"{owner}.{node.name}", "function")
        if self._depth > Depth.DEFINITIONS:
            reader = FunctionReader(node, self_is_tensor=owner.endswith(".Tensor"), imports=self._imports)
            definition = definition._replace(calls=reader.log.calls())
        self._define(definition)

    def _class(self, node: ast.ClassDef, owner: str) -> None:
        name = f"{owner}.{node.name}"
        bases = [dotted(base.value if isinstance(base, ast.Subscript) else base) for base in node.bases]
        self._define(_spanning(node, name, "class", targets=[base for base in bases if base]))
        self._read(node.body, name)

    def _import(self, node: ast.Import | ast.ImportFrom, owner: str) -> None:
        for name, target in self._imports(node).items():
            if name == "*":
                self._star_imports.append(target.removesuffix(".*"))
            elif target.startswith("torch") and target not in (name, f"{owner}.{name}"):
                self._define(Definition(f"{owner}.{name}", kind="import", line=node.lineno, targets=[target]))

    def _assignment(self, node: ast.Assign | ast.AnnAssign, owner: str) -> None:
        if not node.value or not (aliased := _aliased(node.value)):
            return
        for target in assigned_targets(node):
            if isinstance(target, ast.Name):
                self._define(_spanning(node, f"{owner}.{target.id}", "alias", targets=aliased))

    def _imports(self, node: ast.Import | ast.ImportFrom) -> dict[str, str]:
        """The absolute name behind each name that a statement binds."""
        if isinstance(node, ast.Import):
            return {alias.asname: alias.name for alias in node.names if alias.asname}
        parent = self._package[: len(self._package) - node.level + 1] if node.level else []
        module = ".".join([*parent, *filter(None, [node.module])])
        return {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}


def _spanning(node: ast.stmt, name: str, kind: DefinitionKind, targets: Sequence[str] = ()) -> Definition:
    """A definition that covers the lines of a statement."""
    return Definition(name, kind=kind, line=node.lineno, end_line=node.end_lineno or 0, targets=targets)


def _aliased(value: ast.expr) -> list[str]:
    """What `name = value` stands for: a name, perhaps in a wrapper, or two that a flag picks from."""
    if name := dotted(value):
        return [name]
    if not isinstance(value, ast.Call):
        return []
    choices = {keyword.arg: dotted(keyword.value) for keyword in value.keywords}
    if "if_false" in choices and "if_true" in choices:
        return [choices["if_false"], choices["if_true"]]
    return list(_wrapped(value))[:1]


def _wrapped(call: ast.Call) -> Iterator[str]:
    """The names that a wrapper such as `_add_docstr(f, ...)` or `cast(T, f)` may stand for."""
    wrapper = dotted(call.func)
    if any(word in wrapper for word in ("docstr", "wrap", "cast", "method", "deprecate")):
        args = call.args[::-1] if wrapper.endswith("cast") else call.args
        for arg in args:
            yield from _aliased(arg)
