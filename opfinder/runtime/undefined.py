"""Finds the names that a snippet reads before anything binds them, and what each seems to hold."""

import __future__

import ast
import builtins
import dis
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from types import CodeType

from opfinder.aten.python_api import Suggestion, suggested_by
from opfinder.aten.python_syntax import SYMBOLS, TENSOR_ONLY_SYMBOLS
from opfinder.runtime.worker.namespace import PROVIDED

_MODULES = sys.stdlib_module_names | {"numpy", "optim", "autograd", "linalg", "torchvision"}
# PyTorch's documentation calls nearly every first argument `input`.
_BUILTINS = frozenset(dir(builtins)) - {"input"}
_NUMBERS = (Suggestion.DIM, Suggestion.COUNT, Suggestion.FACTOR)


def undefined_names(
    statements: Sequence[ast.stmt], also_provided: Collection[str] = (), modules: Collection[str] = _MODULES
) -> dict[str, int]:
    """Each name that could stand for a value, with the index of the first statement that needs it.

    They come in the order in which Python reads them. Raises SyntaxError for code that does not compile.
    One of `modules` before a dot is taken for a missing import, and left out.
    """
    programs = [_compile(statement) for statement in statements]
    bound = {*PROVIDED, *also_provided}
    for program in programs:
        bound.update(_names_at_any_depth(program, "STORE_GLOBAL"))
    ever_bound = bound | {name for program in programs for name in _names(program, "STORE_NAME")}
    needed: dict[str, int] = {}
    for index, program in enumerate(programs):
        # Bytecode lists reads and stores in the order in which they run; the syntax tree does not.
        for instruction in dis.get_instructions(program):
            if instruction.opname == "STORE_NAME":
                bound.add(instruction.argval)
            elif instruction.opname == "LOAD_NAME" and instruction.argval not in bound:
                needed.setdefault(instruction.argval, index)
        # A function's body may run after any later statement.
        for name in _names_at_any_depth(program, "LOAD_GLOBAL"):
            if name not in ever_bound:
                needed.setdefault(name, index)
    excluded = _BUILTINS | _never_tensors(statements, modules) | probed_names(statements)
    return {
        name: index for name, index in needed.items() if name not in excluded and not name.startswith("__")
    }


def probed_names(statements: Sequence[ast.stmt]) -> set[str]:
    """The names whose absence the code tests for, by catching a NameError or by looking in `globals()`."""
    names: set[str] = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Try(body=body, handlers=handlers) if any(
                _names_name_error(one.type) for one in handlers
            ):
                names.update(one.id for part in body for one in ast.walk(part) if isinstance(one, ast.Name))
            case ast.Try(body=body):  # a broad handler may be for any error, unless a name stands alone
                alone = [part.value for part in body if isinstance(part, ast.Expr)]
                names.update(value.id for value in alone if isinstance(value, ast.Name))
            case ast.With(items=items, body=body) if any(
                _names_name_error(one.context_expr) for one in items
            ):
                names.update(one.id for part in body for one in ast.walk(part) if isinstance(one, ast.Name))
            case ast.Compare(
                ast.Constant(str(name)), [ast.In() | ast.NotIn()], [ast.Call(ast.Name(function))]
            ):
                if function in ("globals", "locals", "vars", "dir"):
                    names.add(name)
    return names


def _names_name_error(node: ast.expr | None) -> bool:
    return node is not None and any(getattr(part, "id", None) == "NameError" for part in ast.walk(node))


def suggested_contents(statements: Sequence[ast.stmt]) -> dict[str, Suggestion | None]:
    """What each variable holds, going by its name unless its use says otherwise, as in `k @ q`."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    contents = {node.id: suggested_by(node.id) for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        match node:
            case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right):
                if SYMBOLS[type(op)] in TENSOR_ONLY_SYMBOLS:
                    names = [operand.id for operand in (left, right) if isinstance(operand, ast.Name)]
                    contents.update(dict.fromkeys(names, Suggestion.TENSOR))
            case ast.Attribute(ast.Name(name), attribute) if contents[name] in _NUMBERS:
                if not hasattr(int, attribute) and not hasattr(float, attribute):
                    contents[name] = Suggestion.TENSOR
            case ast.Subscript(ast.Name(name)) if contents[name] in _NUMBERS:
                contents[name] = Suggestion.TENSOR
    return contents


def _compile(statement: ast.stmt) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Annotations are left unevaluated: a type is not a tensor.
        code: CodeType = compile(
            ast.Module([statement], []), "", "exec", __future__.annotations.compiler_flag
        )
        return code


def _names_at_any_depth(code: CodeType, opname: str) -> Iterator[str]:
    yield from _names(code, opname)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_at_any_depth(constant, opname)


def _names(code: CodeType, opname: str) -> list[str]:
    return [instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == opname]


def _never_tensors(statements: Sequence[ast.stmt], modules: Collection[str]) -> set[str]:
    """The names used as functions, classes or modules, where a made-up tensor would hide the NameError."""
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Call(func=ast.Name(id=name)):
                names.add(name)
            case ast.Attribute(value=ast.Name(id=name)) if name in modules:
                names.add(name)
            case ast.Attribute(value=ast.Name(id=name), attr="step" | "zero_grad" | "parameters" | "eval"):
                names.add(name)
            case ast.ClassDef(bases=bases):
                names.update(base.id for base in bases if isinstance(base, ast.Name))
    return names
