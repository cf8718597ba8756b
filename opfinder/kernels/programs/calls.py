"""Writes calls of an operator from its signatures, guessing the arguments that have no default."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from opfinder.aten.names import PYTHON_PREFIX, aten_op
from opfinder.aten.python_api import Suggestion, suggested_by
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.functions import abbreviated, aten_base, method_name, operand_variable
from opfinder.kernels.protocol import CallParameter, FunctionDescription, Signature

OperandRole = Literal["value", "index", "mask", "count"]

LAST_DIMENSION = "x.shape[-1:]"
_ROLES: dict[Suggestion | None, OperandRole] = {Suggestion.INDEX: "index", Suggestion.MASK: "mask"}
# A kernel loops this many times, so a huge value would never return. The other names that suggest a
# count hold any values here, as `k` does in attention.
_LOOP_COUNT = "n"
# Type -> (argument names, a value that such arguments usually take). The first match wins.
_GUESSES: dict[str, tuple[tuple[str, str], ...]] = {
    "int": (
        ("dim0|source|offset|storage_offset", "0"),
        ("dim1|dim2|destination", "1"),
        ("dim|axis|dimension", "-1"),
        ("groups|stride|dilation|step|reduction", "1"),
        ("padding|start", "0"),
        ("steps|window_length", "67"),
        (".*", "2"),
    ),
    "List[int]": (
        ("dims?|axis", "[-1]"),
        ("normalized_shape", LAST_DIMENSION),
        ("stride|dilation", "[1]"),
        ("(output_)?padding", "[0]"),
        ("size|shape", "[67]"),
        (".*", "[2]"),
    ),
    "float": (("eps|epsilon", "1e-05"), (".*", "0.3")),
    "number": (("min|start", "0"), (".*", "3")),
    "List[number]": ((".*", "[3, 13]"),),
    "bool": ((".*", "False"),),
    "List[bool]": ((".*", "[True]"),),
    "ScalarType": ((".*", "torch.float32"),),
    "str": (("rounding_mode", "'floor'"), ("reduce", "'sum'")),
}
# Optional by the schema, but the call means little without them.
_BOUNDS = ("min", "max")
_WANTED = ("dim", "rounding_mode", *_BOUNDS)
# By type, values for an argument that has a default. None is for a tensor, which becomes an operand.
_UNUSUAL: dict[str, tuple[str | None, ...]] = {
    "number": ("0.3", "0"),
    "float": ("0.3",),
    "int": ("0", "2"),
    "bool": ("True", "False"),
    "Tensor": (None,),
}
# One that is undefined out of range, one that rounds, and one that wraps.
_CONVERSIONS = ("int32", "float16", "uint8")


class _NoGuessError(Exception):
    """An argument has neither a default nor a value that such arguments usually take."""


@dataclass(frozen=True)
class CallTemplate:
    """Code, and the tensors that it needs."""

    code: str
    operands: Mapping[str, OperandRole]
    aliases: Mapping[str, str] = field(default_factory=dict)  # name in the schema -> variable
    takes_dtype: bool = False  # a factory, whose code ends in `dtype=torch.float32)`
    converts: bool = False  # the call names the dtype of its result

    @property
    def callee(self) -> str:
        """The code before its arguments."""
        return self.code.partition("(")[0]

    def code_for(self, dtype: str) -> str:
        """The code for a run in `dtype`, which only a factory has to name."""
        return self.code.replace("torch.float32)", f"torch.{dtype})") if self.takes_dtype else self.code

    def variable(self, name: str) -> str:
        """The variable that the user means by `name`, which may be the schema's name for it."""
        return name if name in self.operands else self.aliases.get(name, name)


def _role(name: str) -> OperandRole:
    if name == _LOOP_COUNT:
        return "count"
    return _ROLES.get(suggested_by(name), "value")


def expression_template(code: str) -> CallTemplate:
    """The user's own code. Each name that it leaves undefined is a tensor."""
    return CallTemplate(code, {name: _role(name) for name in syntax.variables(code)})


def operator_templates(
    function: str, description: FunctionDescription, given: Collection[str]
) -> list[CallTemplate]:
    """A call per signature that can be guessed. Optional tensors are passed only if `given` names them."""
    callees = [function]
    if aten_base(function) and not function.startswith(PYTHON_PREFIX) and not method_name(function):
        # A binding may take fewer forms than its operator.
        callees.append(aten_op(aten_base(function)).python_packet)
    signatures = [s for s in description.signatures if not any(parameter.is_out for parameter in s)]
    signatures.sort(key=_arguments_to_guess)
    templates = [
        template
        for callee in callees
        for signature in signatures
        if (template := _CallWriter(given).write(callee, signature, description.is_property))
    ]
    conversions = [
        replace(template, code=template.code.replace("float32", dtype), converts=True)
        for template in templates
        if re.fullmatch(r"x\.\w+\(torch\.float32\)", template.code)
        for dtype in _CONVERSIONS
    ]
    return list({(t.code, *t.operands.values()): t for t in (*conversions, *templates)}.values())


def optional_argument_templates(
    function: str, description: FunctionDescription, given: Collection[str]
) -> list[CallTemplate]:
    """Calls that each pass one argument which has a default."""
    templates = [
        _CallWriter([*given, parameter.name], {parameter.name: value} if value else {}).write(
            function, signature, description.is_property
        )
        for signature in description.signatures
        if not any(parameter.is_out for parameter in signature)
        for parameter in signature
        if parameter.has_default
        for value in _UNUSUAL.get(parameter.type, ())
    ]
    return list({template.code: template for template in templates if template}.values())


def _arguments_to_guess(signature: Signature) -> int:
    return sum(parameter.type != "Tensor" and not parameter.has_default for parameter in signature)


class _CallWriter:
    """Writes one call, and collects its tensor operands on the way."""

    def __init__(self, given: Collection[str], values: Mapping[str, str] | None = None) -> None:
        self._given = given
        self._values = values or {}
        self._operands: dict[str, OperandRole] = {}
        self._aliases: dict[str, str] = {}

    def write(self, function: str, signature: Signature, is_property: bool) -> CallTemplate | None:
        member = method_name(function)
        if member:
            signature = tuple(sorted(signature, key=lambda parameter: parameter.name != "self"))
        try:
            arguments = list(self._arguments(signature))
        except _NoGuessError:
            return None
        takes_dtype = not self._operands and any(p.name == "dtype" and p.keyword_only for p in signature)
        if takes_dtype:
            arguments.append("dtype=torch.float32")
        if member:
            if arguments[:1] != ["x"]:
                return None
            function = f"{arguments.pop(0)}.{member}"
        code = function if is_property else f"{function}({', '.join(arguments)})"
        return CallTemplate(abbreviated(code), self._operands, self._aliases, takes_dtype=takes_dtype)

    def _arguments(self, signature: Signature) -> Iterator[str]:
        skipped = False
        for parameter in signature:
            is_bound = parameter.optional and parameter.name in _BOUNDS
            if parameter.has_default and parameter.name not in self._given and not is_bound:
                skipped = True
                continue
            value = self._value(parameter)
            yield f"{parameter.name}={value}" if skipped or parameter.keyword_only else value

    def _value(self, parameter: CallParameter) -> str:
        if parameter.name in self._values:
            return self._values[parameter.name]
        if parameter.optional and parameter.name not in (*_WANTED, *self._given):
            return "None"
        if parameter.type == "Tensor":
            return self._variable(parameter.name)
        if parameter.type == "List[Tensor]":
            return f"[{self._variable(parameter.name + '0')}, {self._variable(parameter.name + '1')}]"
        value = _guess(parameter)
        if parameter.length and value.startswith("["):
            return f"[{', '.join([value[1:-1]] * parameter.length)}]"
        return value

    def _variable(self, name: str) -> str:
        variable = operand_variable(len(self._operands))
        self._operands[variable] = _role(name)
        self._aliases[name] = variable
        if name == "self":
            self._aliases["input"] = variable
        return variable


def _guess(parameter: CallParameter) -> str:
    for names, value in _GUESSES.get(parameter.type, ()):
        if re.fullmatch(names, parameter.name):
            return value
    raise _NoGuessError
