"""Operators that Python code defines, and gives kernels, with `torch.library`."""

import ast

from opfinder.aten.names import OpName
from opfinder.aten.python_syntax import dotted
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import ENTRIES, OP_KERNELS, OperatorEntry, Registration, last_name

_DEFINING_DECORATORS = ("custom_op", "triton_op")
_ANY_DEVICE = "CompositeExplicitAutograd"


def index_library(module: ast.Module, found: Extraction, only_own_operators: bool) -> None:
    """With `only_own_operators`, a kernel counts only if this module also defines its operator."""
    reader = _LibraryReader(found)
    for node in ast.walk(module):  # breadth first, so a library is made before a function uses it
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            reader.assignment(dotted(node.targets[0]), node.value)
        elif isinstance(node, ast.FunctionDef):
            for decorator in node.decorator_list:
                if isinstance(decorator, ast.Call):
                    reader.decorator(decorator, node)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            reader.statement(node.value)
    for kernel in reader.kernels:
        if kernel.target in reader.defined or not only_own_operators:
            found.add(OP_KERNELS, kernel.target, kernel, last_name(kernel.kernel))


class _LibraryReader:
    def __init__(self, found: Extraction) -> None:
        self.defined: set[str] = set()
        self.kernels: list[Registration] = []
        self._found = found
        self._libraries: dict[str, list[str]] = {}  # each variable's namespace, kind and any dispatch key
        self._operators: dict[str, OpName] = {}  # by the name of the function that defines each

    def assignment(self, variable: str, call: ast.Call) -> None:
        if last_name(dotted(call.func)) == "Library" and (strings := _strings(call)):
            self._libraries[variable] = strings

    def decorator(self, call: ast.Call, function: ast.FunctionDef) -> None:
        owner, _, method = dotted(call.func).rpartition(".")
        strings = _strings(call)
        if method in _DEFINING_DECORATORS and strings and "::" in strings[0]:
            op = self._operators[function.name] = OpName.parse(strings[0])
            self._define(op, str(op), call.lineno)
            self._register(op, _keyword(call, "device_types"), function.name, call.lineno)
        elif method == "register_kernel" and owner in self._operators:
            self._register(self._operators[owner], "".join(strings[:1]), function.name, call.lineno)
        elif method in ("impl", "register_kernel"):
            self._implement(call, dotted(call.args[0]) if call.args else "", function.name)

    def statement(self, call: ast.Call) -> None:
        owner, _, method = dotted(call.func).rpartition(".")
        strings = _strings(call)
        if (
            method == "define"
            and strings
            and (op := self._named(strings[0].partition("(")[0].strip(), owner))
        ):
            schema = "".join(strings[: 1 if "(" in strings[0] else 2])
            self._define(op, " ".join(schema.split()), call.lineno)
        elif method in ("impl", "register_kernel") and (names := [*filter(None, map(dotted, call.args))]):
            self._implement(call, owner, names[-1])

    def _implement(self, call: ast.Call, library: str, kernel: str) -> None:
        strings = _strings(call)
        if strings and (op := self._named(strings[0], library)):
            keys = strings[1:] or self._libraries.get(library, [])[2:]
            self._register(op, _keyword(call, "dispatch_key") or "".join(keys[:1]), kernel, call.lineno)

    def _named(self, written: str, library: str) -> OpName | None:
        if "::" in written:
            return OpName.parse(written)
        return (
            OpName.parse(f"{self._libraries[library][0]}::{written}") if library in self._libraries else None
        )

    def _define(self, op: OpName, schema: str, line: int) -> None:
        self.defined.add(str(op))
        self._found.add(ENTRIES, op.packet, OperatorEntry(op=str(op), schema=schema, line=line))

    def _register(self, op: OpName, key: str, kernel: str, line: int) -> None:
        key = _ANY_DEVICE if key in ("", "default") else key.upper() if key.islower() else key
        self.kernels.append(Registration(str(op), key, kernel, line))


def _strings(call: ast.Call) -> list[str]:
    return [arg.value for arg in call.args if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]


def _keyword(call: ast.Call, name: str) -> str:
    values = (keyword.value for keyword in call.keywords if keyword.arg == name)
    return next((str(value.value) for value in values if isinstance(value, ast.Constant) and value.value), "")
