"""Finds the names that a snippet reads before anything binds them."""

import __future__

import ast
import builtins
import dis
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType

IN_SCOPE = ("torch", "nn", "F", "np")
_MODULES = sys.stdlib_module_names | {"numpy", "optim", "autograd", "linalg", "torchvision"}
# PyTorch's documentation calls nearly every first argument `input`.
_BUILTINS = frozenset(dir(builtins)) - {"input"}


def undefined_names(statements: Sequence[ast.stmt]) -> dict[str, int]:
    """Each name that could stand for a value, with the index of the first statement that needs it."""
    programs = [_compile(statement) for statement in statements]
    bound = set(IN_SCOPE) | {
        name for program in programs for code in _nested(program) for name in _names(code, "STORE_GLOBAL")
    }
    ever_bound = bound | {name for program in programs for name in _names(program, "STORE_NAME")}
    needed: dict[str, int] = {}
    for index, program in enumerate(programs):
        # Bytecode lists reads and stores in the order in which they run; the syntax tree does not.
        for instruction in dis.get_instructions(program):
            if instruction.opname == "STORE_NAME":
                bound.add(instruction.argval)
            elif instruction.opname == "LOAD_NAME" and instruction.argval not in bound:
                needed.setdefault(instruction.argval, index)
        for code in _nested(program):
            for name in _names(code, "LOAD_GLOBAL"):
                if name not in ever_bound:
                    needed.setdefault(name, index)
    excluded = _BUILTINS | _never_tensors(statements)
    return {name: index for name, index in needed.items() if name not in excluded and name[:2] != "__"}


def _compile(statement: ast.stmt) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Annotations are left unevaluated: a type is not a tensor.
        code: CodeType = compile(
            ast.Module([statement], []), "", "exec", __future__.annotations.compiler_flag
        )
        return code


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names(code: CodeType, opname: str) -> list[str]:
    return [instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == opname]


def _never_tensors(statements: Sequence[ast.stmt]) -> set[str]:
    """Functions, classes and modules: a made-up tensor would only hide the NameError."""
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Call(func=ast.Name(id=name)):
                names.add(name)
            case ast.Attribute(value=ast.Name(id=name)) if name in _MODULES:
                names.add(name)
            case ast.Attribute(value=ast.Name(id=name), attr="step" | "zero_grad" | "parameters" | "eval"):
                names.add(name)
            case ast.ClassDef(bases=bases):
                names.update(base.id for base in bases if isinstance(base, ast.Name))
    return names
