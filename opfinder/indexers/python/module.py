"""The names that a Python module defines: functions, classes, imports, aliases and values."""

import ast
from collections.abc import Iterator, Sequence

from opfinder.aten.python_syntax import dotted
from opfinder.indexers.corpus import Depth, depth_of
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import (
    DEFINITIONS,
    CallSite,
    Definition,
    DefinitionKind,
    Use,
    last_name,
)
from opfinder.indexers.python.body import FunctionNode, assigned_targets, read_body
from opfinder.indexers.python.library import index_library
from opfinder.indexers.python.messages import index_messages
from opfinder.indexers.python.overrides import index_overrides
from opfinder.indexers.python.parameters import annotated_kind, parameter_kinds
from opfinder.indexers.python.parsing import parse_module
from opfinder.indexers.python.rule_tables import index_rule_tables
from opfinder.indexers.python.values import SELF
from opfinder.indexers.python.wrappers import aliased, flag_dispatch

_STUB_DECORATORS = ("overload", "_overload", "_overload_method", "setter", "deleter")
_EAGER_KEY = "CompositeExplicitAutograd"


def index_module(path: str, text: str, found: Extraction) -> None:
    if not (module := parse_module(text, found)):
        return
    for definition in _ModuleReader(path).definitions(module):
        found.add(DEFINITIONS, definition.name, definition)
    index_messages(module, found)
    index_rule_tables(path, text, module, found)
    if "library" in text:
        # PyTorch's own Python adds kernels to other files' operators only at run time, in special modes.
        index_library(module, found, only_own_operators=path.startswith("torch/"))
    if path.startswith("torch/_native/"):
        index_overrides(module, found)


class _ModuleReader:
    def __init__(self, path: str) -> None:
        self._depth = depth_of(path) if path.startswith("torch/") else Depth.CORE
        # No package is known for an extension's.
        path = path.rpartition("/")[2] if path.startswith("/") else path
        self._name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        self._package = path.split("/")[:-1]
        self._definitions: dict[str, Definition] = {}
        self._star_imports: list[str] = []

    def definitions(self, module: ast.Module) -> list[Definition]:
        self._read(module.body, self._name)
        self._define(Definition(self._name, kind="module", line=1, targets=self._star_imports))
        return list(self._definitions.values())

    def _define(self, definition: Definition) -> None:
        """The last definition of a name wins, unless it only wraps, changes or declares the one before."""
        if definition.kind == "value":
            self._definitions.setdefault(definition.name, definition)
        elif definition.kind != "alias" or last_name(definition.name) not in definition.targets:
            self._definitions[definition.name] = definition

    def _read(self, statements: Sequence[ast.stmt], owner: str) -> None:
        for node in statements:
            if isinstance(node, FunctionNode):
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

    def _function(self, node: FunctionNode, owner: str) -> None:
        if any(last_name(dotted(decorator)) in _STUB_DECORATORS for decorator in node.decorator_list):
            return
        definition = _spanning(node, f"{owner}.{node.name}", "function")
        definition = definition._replace(returns=annotated_kind(node.returns), is_abstract=_is_abstract(node))
        if self._depth > Depth.DEFINITIONS:
            body = read_body(node, self_is_tensor=owner.endswith(".Tensor"), imports=self._imports)
            definition = definition._replace(calls=body.calls, terms=body.terms, result=body.result)
            if owner != self._name:
                self._attributes(node, owner)
        self._define(definition)
        self._eager_kernel(node, owner)

    def _eager_kernel(self, node: FunctionNode, owner: str) -> None:
        """Makes a higher-order operator, such as `cond`, a function that calls its eager kernel."""
        for decorator in node.decorator_list:
            if not isinstance(decorator, ast.Call) or not decorator.args:
                continue
            variable, _, method = dotted(decorator.func).rpartition(".")
            operator = self._definitions.get(f"{owner}.{variable}")
            if operator and method == "py_impl" and last_name(dotted(decorator.args[0])) == _EAGER_KEY:
                call = CallSite(node.name, decorator.lineno, flags=Use.PASSED | Use.RETURNED)
                self._define(operator._replace(kind="function", calls=[call], returns=""))

    def _attributes(self, method: FunctionNode, owner: str) -> None:
        """What a constructor stores in `self`, and the objects that other methods make and store there."""
        parameters = parameter_kinds(method.args)
        for node in _assignments(method.body):
            made_by = _made_by(node) or parameters.get(dotted(node.value) if node.value else "", "")
            for target in assigned_targets(node):
                is_own = isinstance(target, ast.Attribute) and dotted(target.value) == SELF
                if is_own and (method.name == "__init__" or last_name(made_by).lstrip("_")[:1].isupper()):
                    name = f"{owner}.{last_name(dotted(target))}"
                    known = self._definitions.get(name)
                    if known and known.kind == "value" and not known.returns:
                        self._definitions[name] = known._replace(returns=made_by)
                    self._define(_spanning(node, name, "value")._replace(returns=made_by))

    def _class(self, node: ast.ClassDef, owner: str) -> None:
        name = f"{owner}.{node.name}"
        bases = [dotted(base.value if isinstance(base, ast.Subscript) else base) for base in node.bases]
        self._define(_spanning(node, name, "class", targets=[base for base in bases if base]))
        self._read(node.body, name)

    def _import(self, node: ast.Import | ast.ImportFrom, owner: str) -> None:
        for name, target in self._imports(node).items():
            if name == "*":
                self._star_imports.append(target.removesuffix(".*"))
            elif target.startswith(("torch", *self._package[:1])) and target not in (name, f"{owner}.{name}"):
                self._define(Definition(f"{owner}.{name}", kind="import", line=node.lineno, targets=[target]))

    def _assignment(self, node: ast.Assign | ast.AnnAssign, owner: str) -> None:
        targets = assigned_targets(node)
        if isinstance(targets[0], ast.Subscript) and dotted(targets[0].value) == "sys.modules":
            self._star_imports.append(_made_by(node))  # the module is replaced by an instance of that class
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        for name in names:
            definition = _spanning(node, f"{owner}.{name}", "value")
            if node.value and (body := flag_dispatch(node.value)):
                self._define(definition._replace(kind="function", calls=body.calls, terms=body.terms))
            elif node.value and (target := aliased(node.value)):
                self._define(definition._replace(kind="alias", targets=[target]))
            elif not node.value and owner == self._name:
                continue  # only declared, for a type checker
            elif self._depth > Depth.DEFINITIONS or not name.startswith("_"):
                self._define(definition._replace(returns=_made_by(node), calls=_passed_names(node.value)))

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


def _is_abstract(function: FunctionNode) -> bool:
    statements = [node for node in function.body if not isinstance(node, ast.Expr | ast.Pass)]
    has_calls = any(isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) for node in function.body)
    return not has_calls and all(isinstance(node, ast.Raise) for node in statements)


def _assignments(statements: Sequence[ast.stmt]) -> Iterator[ast.Assign | ast.AnnAssign]:
    for node in statements:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            yield node
        elif isinstance(node, ast.If):
            yield from _assignments([*node.body, *node.orelse])
        elif isinstance(node, ast.With | ast.Try | ast.For):
            yield from _assignments(node.body)


def _made_by(node: ast.Assign | ast.AnnAssign) -> str:
    """The class or function whose call an assignment stores, or else the class that it is annotated with."""
    if isinstance(node.value, ast.Call) and (name := dotted(node.value.func)):
        return name
    return annotated_kind(node.annotation) if isinstance(node, ast.AnnAssign) else ""


def _passed_names(value: ast.expr | None) -> list[CallSite]:
    """The functions that a value is made from, as a property is from its getter and setter."""
    args = value.args if isinstance(value, ast.Call) else []
    return [
        CallSite(name, arg.lineno, flags=Use.PASSED | Use.RETURNED) for arg in args if (name := dotted(arg))
    ]
