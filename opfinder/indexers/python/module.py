"""The names that a Python module defines: functions, classes, imports and aliases."""

import ast
from collections.abc import Iterator, Sequence

from opfinder.aten.python_syntax import dotted
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import DEFINITIONS, OVERRIDES, Definition, Registration, last_name
from opfinder.indexers.python.body import PythonReader

_STUB_DECORATORS = ("overload", "_overload", "_overload_method", "setter", "deleter")


class ModuleReader:
    def __init__(self, path: str, module: ast.Module, found: Extraction) -> None:
        self._name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        self._package = path.split("/")[:-1]
        self._found, self._definitions = found, dict[str, Definition]()
        self._stars: list[str] = []
        self._read(module.body, self._name)
        self._define(Definition(self._name, "module", 1, targets=self._stars))
        for definition in self._definitions.values():
            found.add(DEFINITIONS, definition.name, definition)
        if path.startswith("torch/_native/"):
            self._overrides(module, {})

    def _define(self, definition: Definition) -> None:
        """The last definition of a name wins, unless it only wraps the one before."""
        if definition.kind != "alias" or last_name(definition.name) not in definition.targets:
            self._definitions[definition.name] = definition

    def _read(self, statements: Sequence[ast.stmt], owner: str) -> None:
        for node in statements:
            if isinstance(node, ast.FunctionDef):
                self._function(node, owner)
            elif isinstance(node, ast.ClassDef):
                bases = [
                    dotted(base.value if isinstance(base, ast.Subscript) else base) for base in node.bases
                ]
                name = f"{owner}.{node.name}"
                self._define(
                    Definition(name, "class", node.lineno, node.end_lineno or 0, [*filter(None, bases)])
                )
                self._read(node.body, name)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for name, target in self._imports(node).items():
                    if name == "*":
                        self._stars.append(target.removesuffix(".*"))
                    elif target.startswith("torch") and target not in (name, f"{owner}.{name}"):
                        self._define(Definition(f"{owner}.{name}", "import", node.lineno, targets=[target]))
            elif (
                isinstance(node, ast.Assign | ast.AnnAssign)
                and node.value
                and (targets := _aliased(node.value))
            ):
                for name in map(dotted, node.targets if isinstance(node, ast.Assign) else [node.target]):
                    if name.isidentifier():
                        self._define(
                            Definition(f"{owner}.{name}", "alias", node.lineno, node.end_lineno or 0, targets)
                        )
            elif isinstance(node, ast.If):
                self._read(
                    node.orelse if dotted(node.test).endswith("TYPE_CHECKING") else node.orelse + node.body,
                    owner,
                )
            elif isinstance(node, ast.Try | ast.With):
                self._read(node.body, owner)

    def _function(self, node: ast.FunctionDef, owner: str) -> None:
        if not any(last_name(dotted(decorator)) in _STUB_DECORATORS for decorator in node.decorator_list):
            calls = PythonReader(node, owner.endswith(".Tensor"), self._imports).log.calls()
            self._define(
                Definition(f"{owner}.{node.name}", "function", node.lineno, node.end_lineno or 0, (), calls)
            )

    def _imports(self, node: ast.Import | ast.ImportFrom) -> dict[str, str]:
        if isinstance(node, ast.Import):
            return {alias.asname: alias.name for alias in node.names if alias.asname}
        parent = self._package[: len(self._package) - node.level + 1] if node.level else []
        module = ".".join([*parent, *filter(None, [node.module])])
        return {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}

    def _overrides(self, node: ast.AST, looped: dict[str, list[str]]) -> None:
        """`register_op_override("aten", op, key)`, where the op may come from a loop over literals."""
        if isinstance(node, ast.For):
            looped = looped | _loop_literals(node)
        elif isinstance(node, ast.Call) and dotted(node.func).endswith("register_op_override"):
            args = [_literals(arg, looped) for arg in node.args]
            if ["aten"] in args and len(after := args[args.index(["aten"]) + 1 :]) > 1:
                for op in after[0]:
                    fact = Registration(f"aten::{op}", after[1][0] if after[1] else "", "", node.lineno)
                    self._found.add(OVERRIDES, fact.target, fact)
        for child in ast.iter_child_nodes(node):
            self._overrides(child, looped)


def _literals(node: ast.expr, looped: dict[str, list[str]]) -> list[str]:
    return [str(node.value)] if isinstance(node, ast.Constant) else looped.get(dotted(node), [])


def _loop_literals(loop: ast.For) -> dict[str, list[str]]:
    def parts(node: ast.expr) -> list[ast.expr]:
        return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]

    values: dict[str, list[str]] = {}
    for row in parts(loop.iter):
        for name, value in zip(parts(loop.target), parts(row), strict=False):
            values.setdefault(dotted(name), []).extend(_literals(value, {}))
    return values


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
    if any(word in dotted(call.func) for word in ("docstr", "wrap", "cast", "method", "deprecate")):
        for arg in reversed(call.args) if dotted(call.func).endswith("cast") else call.args:
            yield from _aliased(arg)
