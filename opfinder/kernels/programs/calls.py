"""Writes calls of an operator from its signatures, guessing the arguments that have no default."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.namespaces import OPS_PREFIX, TENSOR_PREFIX, aten_name

Kind = Literal["value", "index", "mask", "count"]

LAST_DIMENSION = "x.shape[-1:]"
_KINDS: dict[Kind, str] = {
    "index": r"(.*_)?(index|indices|idx|ids)",
    "mask": r"(.*_)?(mask|cond|condition)",
    "count": r"n",  # a kernel loops this many times, so a huge value would never return
}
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
_CONVERSIONS = (
    "int32",
    "float16",
    "uint8",
)  # one that is undefined out of range, one that rounds, one that wraps


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    optional: bool = False
    has_default: bool = False
    keyword: bool = False
    length: int | None = None
    out: bool = False


@dataclass(frozen=True)
class Template:
    """Code, and the tensors that it needs."""

    code: str
    operands: Mapping[str, Kind]
    aliases: Mapping[str, str] = field(default_factory=dict)  # name in the schema -> variable
    takes_dtype: bool = False  # a factory, whose code ends in `dtype=torch.float32)`

    converts: bool = False  # the call names the dtype of its result

    def code_for(self, dtype: str) -> str:
        return self.code.replace("torch.float32)", f"torch.{dtype})") if self.takes_dtype else self.code


def _kind(name: str) -> Kind:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), "value")


def expression_template(code: str) -> Template:
    return Template(code, {name: _kind(name) for name in syntax.variables(code)})


def operator_templates(
    function: str, description: Mapping[str, Any], given: Collection[str]
) -> list[Template]:
    """A call per signature that can be guessed. Optional tensors are passed only if `given` names them."""
    signatures = [[Parameter(**fields) for fields in signature] for signature in description["signatures"]]
    callees = [function]
    if aten_name(function) and not function.startswith((OPS_PREFIX, TENSOR_PREFIX)):
        callees.append(OPS_PREFIX + aten_name(function))  # a binding may take fewer forms than its operator
    # The plainest overload comes first: the one with the fewest arguments to guess.
    signatures.sort(key=lambda signature: sum(p.type != "Tensor" and not p.has_default for p in signature))
    templates = [
        template
        for callee in callees
        for signature in signatures
        if not any(parameter.out for parameter in signature)
        and (template := _CallWriter(given).write(callee, signature, description["property"]))
    ]
    conversions = [
        replace(template, code=template.code.replace("float32", dtype), converts=True)
        for template in templates
        if re.fullmatch(r"x\.\w+\(torch\.float32\)", template.code)
        for dtype in _CONVERSIONS
    ]
    return list({(t.code, *t.operands.values()): t for t in (*conversions, *templates)}.values())


class _CallWriter:
    def __init__(self, given: Collection[str]) -> None:
        self._given = given
        self._operands: dict[str, Kind] = {}
        self._aliases: dict[str, str] = {}

    def write(self, function: str, signature: Sequence[Parameter], is_property: bool) -> Template | None:
        if function.startswith(TENSOR_PREFIX):
            signature = sorted(signature, key=lambda parameter: parameter.name != "self")
        try:
            arguments = list(self._arguments(signature))
        except KeyError:  # an argument that has no guess
            return None
        takes_dtype = not self._operands and any(p.name == "dtype" and p.keyword for p in signature)
        arguments += ["dtype=torch.float32"] * takes_dtype
        if function.startswith(TENSOR_PREFIX):
            if arguments[:1] != ["x"]:
                return None
            function = f"{arguments.pop(0)}.{function.removeprefix(TENSOR_PREFIX)}"
        code = function if is_property else f"{function}({', '.join(arguments)})"
        return Template(short_call(code), self._operands, self._aliases, takes_dtype)

    def _arguments(self, signature: Sequence[Parameter]) -> Iterator[str]:
        skipped = False
        for parameter in signature:
            is_bound = parameter.optional and parameter.name in _BOUNDS
            if parameter.has_default and parameter.name not in self._given and not is_bound:
                skipped = True
                continue
            value = self._value(parameter)
            yield f"{parameter.name}={value}" if skipped or parameter.keyword else value

    def _value(self, parameter: Parameter) -> str:
        if parameter.optional and parameter.name not in (*_WANTED, *self._given):
            return "None"
        if parameter.type == "Tensor":
            return self._variable(parameter.name)
        if parameter.type == "List[Tensor]":
            return f"[{self._variable(parameter.name + '0')}, {self._variable(parameter.name + '1')}]"
        guesses = (value for names, value in _GUESSES[parameter.type] if re.fullmatch(names, parameter.name))
        if (value := next(guesses, None)) is None:
            raise KeyError(parameter.name)
        if parameter.length and value.startswith("["):
            return f"[{', '.join([value[1:-1]] * parameter.length)}]"
        return value

    def _variable(self, name: str) -> str:
        position = len(self._operands)
        variable = "xyz"[position] if position < 3 else f"t{position}"
        self._operands[variable] = _kind(name)
        self._aliases[name] = variable
        if name == "self":
            self._aliases["input"] = variable
        return variable


def short_call(code: str) -> str:
    return re.sub(r"^torch\.nn\.functional\.", "F.", code)
