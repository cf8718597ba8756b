"""Operator schemas, such as `add_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)`.

Parsed by hand, since torchgen's parser belongs to one release and refuses what it does not know.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.aten.value_kinds import TUPLE, UNKNOWN, Kind, list_of, schema_kind

_SCHEMA = re.compile(r"[^(]*\((.*?)\)\s*->\s*(.*)", re.S)
_ITEM = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\([^)]*\)|\[[^\]]*\]|[^,])+""")
_LENGTH = re.compile(r"\[(\d)\]")
_PARAMETER = re.compile(r"\s*([\w.]+)(?:\(([^)]*)\))?(\S*)\s*(\w*)\s*(?:=(.*))?", re.S)


class Parameter(NamedTuple):
    """One argument or result of a schema."""

    name: str
    kind: Kind
    alias: str = ""  # `a!` if written, `a` if shared with the result
    default: str | None = None  # as the schema spells it
    keyword_only: bool = False
    optional: bool = False
    length: int = 0  # of a list such as `int[2]`, for which one number may stand

    @property
    def has_default(self) -> bool:
        return self.default is not None

    @property
    def written(self) -> bool:
        return "!" in self.alias

    @property
    def is_out(self) -> bool:
        return self.written and self.keyword_only


class Schema(NamedTuple):
    """One overload's name, arguments and results."""

    name: OpName
    parameters: tuple[Parameter, ...] = ()  # in the order in which the dispatcher passes them
    inputs: tuple[Parameter, ...] = ()  # the parameters that are no `out=`
    outs: tuple[Parameter, ...] = ()
    returns: tuple[Parameter, ...] = ()

    @property
    def result(self) -> Kind:
        """The kind of what a call returns."""
        if len(self.returns) > 1:
            return TUPLE
        return self.returns[0].kind if self.returns else UNKNOWN

    @property
    def returns_view(self) -> bool:
        """Whether a result can share the memory of an argument that the call leaves unchanged."""
        return any(result.alias and not result.written for result in self.returns)

    @property
    def returns_alias(self) -> bool:
        """Whether a result is a view of an argument, or the written argument itself."""
        return any(result.alias for result in self.returns)


@lru_cache(maxsize=8192)
def parse_schema(text: str) -> Schema:
    """Reads a schema. One without a readable argument list gives its name alone."""
    name = OpName.parse(text.partition("(")[0].strip())
    match = _SCHEMA.match(text)
    if not match:
        return Schema(name)
    parameters, returns = _parameters(match[1]), match[2].strip()
    return Schema(
        name,
        parameters,
        inputs=tuple(parameter for parameter in parameters if not parameter.is_out),
        outs=tuple(parameter for parameter in parameters if parameter.is_out),
        returns=_parameters(returns[1:-1] if returns.startswith("(") else returns),
    )


def _parameters(text: str) -> tuple[Parameter, ...]:
    parameters = []
    keyword_only = False
    for item in _ITEM.findall(text):
        if item.strip() == "*":
            keyword_only = True
        elif item.strip() != "..." and (match := _PARAMETER.match(item)):
            type_name, alias, suffix, name, default = match.groups()
            kind = schema_kind(type_name)
            parameters.append(
                Parameter(
                    name,
                    kind=list_of(kind) if "[" in suffix else kind,
                    alias=alias or ("!" if "!" in suffix else ""),
                    default=default and default.strip(),
                    keyword_only=keyword_only,
                    optional="?" in suffix,
                    length=int(length[1]) if (length := _LENGTH.search(suffix)) else 0,
                )
            )
    return tuple(parameters)
