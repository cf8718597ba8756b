"""Operator schemas, such as `add_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)`, and C++ types."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from opfinder.indexers.facts import (
    BOOL,
    DTYPE,
    FLOAT,
    INT,
    INTS,
    SCALAR,
    STRING,
    TENSOR,
    TENSORS,
    UNKNOWN,
    Value,
)

_SCHEMA = re.compile(r"[^(]*\((.*?)\)\s*->\s*(.*)", re.S)
_ITEM = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\([^)]*\)|\[[^\]]*\]|[^,])+""")
_ARGUMENT = re.compile(r"\s*([\w.]+)(?:\(([^)]*)\))?(\S*)\s*(\w*)\s*(=.*)?", re.S)

_KINDS = {
    TENSOR: "Tensor TensorBase Variable TensorArg OptionalTensorRef SparseTensor SparseCsrTensor",
    TENSORS: "TensorList ITensorListRef IOptTensorListRef MaterializedITensorListRef variable_list",
    SCALAR: "Scalar OptionalScalarRef",
    INT: "int int64_t int32_t uint64_t uint32_t size_t long unsigned SymInt DeviceIndex index_t ssize_t",
    INTS: "IntArrayRef SymIntArrayRef OptionalIntArrayRef OptionalSymIntArrayRef DimVector SymDimVector",
    FLOAT: "float double",
    BOOL: "bool SymBool",
    STRING: "str string string_view",
    DTYPE: "ScalarType",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_TRANSPARENT = {
    "optional",
    "MaybeOwned",
    "ExclusivelyOwned",
    "unique_ptr",
    "shared_ptr",
    "intrusive_ptr",
    "OptionalRef",
}
_SEQUENCES = {"vector", "ArrayRef", "OptionalArrayRef", "List", "SmallVector", "array", "initializer_list"}
_NOISE = re.compile(r"\b(?:const|volatile|typename|struct|class|static|inline)\b|\w*::|[&\s]")
TUPLE = "tuple"
ELEMENT_KINDS: dict[Value, str] = {TENSORS: TENSOR, INTS: INT, TENSOR: TENSOR, TUPLE: TENSOR}


def base_name(op: str) -> str:
    """`aten::add_.Tensor` gives `add_`."""
    return op.rpartition("::")[2].partition(".")[0]


def _list_of(kind: str) -> str:
    return {TENSOR: TENSORS, INT: INTS}.get(kind) or (kind + "List" if len(kind) > 1 else "ArrayRef")


@lru_cache(maxsize=8192)
def cpp_kind(type_name: str) -> str:
    """The kind of value that a C++ type holds, or else its class name."""
    name, _, inner = _NOISE.sub("", type_name).partition("<")
    if name in _TRANSPARENT:
        return cpp_kind(inner[:-1])
    if name in _SEQUENCES:
        return _list_of(cpp_kind(re.sub(r",\w+$", "", inner[:-1])))
    if name in ("tuple", "pair"):
        return TUPLE if "Tensor" in inner else UNKNOWN
    name = name.rstrip("*")
    return _KIND_OF.get(name) or (
        name if len(name) > 2 and name[0].isupper() and name.isidentifier() else UNKNOWN
    )


class Argument(NamedTuple):
    name: str
    kind: str
    alias: str  # `a!` if written, `a` if shared with the result
    has_default: bool
    keyword_only: bool
    optional: bool

    @property
    def written(self) -> bool:
        return "!" in self.alias

    @property
    def is_out(self) -> bool:
        return self.written and self.keyword_only


class Schema(NamedTuple):
    inputs: tuple[Argument, ...]
    outs: tuple[Argument, ...]
    returns: tuple[Argument, ...]

    @property
    def result(self) -> str:
        return TUPLE if len(self.returns) > 1 else self.returns[0].kind if self.returns else UNKNOWN

    @property
    def returns_view(self) -> bool:
        return any(result.alias and not result.written for result in self.returns)


def _arguments(text: str) -> tuple[Argument, ...]:
    found, keyword_only = [], False
    for item in _ITEM.findall(text):
        if item.strip() == "*":
            keyword_only = True
        elif match := _ARGUMENT.match(item):
            base, alias, suffix, name, default = match.groups()
            kind = _KIND_OF.get(base, base.rpartition(".")[2])
            kind = _list_of(kind) if "[" in suffix else kind
            alias = alias or ("!" if "!" in suffix else "")
            found.append(Argument(name, kind, alias, bool(default), keyword_only, "?" in suffix))
    return tuple(found)


@lru_cache(maxsize=8192)
def parse_schema(text: str) -> Schema:
    """Never fails: what cannot be read has no arguments."""
    if not (match := _SCHEMA.match(text)):
        return Schema((), (), ())
    arguments, returns = _arguments(match[1]), match[2].strip()
    return Schema(
        tuple(argument for argument in arguments if not argument.is_out),
        tuple(argument for argument in arguments if argument.is_out),
        _arguments(returns[1:-1] if returns.startswith("(") else returns),
    )
