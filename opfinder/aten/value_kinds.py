"""The kinds of value that tell overloads apart, and the C++ and schema types that hold them."""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache
from typing import Final


class ValueKind(str, Enum):
    """Stored as one letter, since an index holds hundreds of thousands of them."""

    UNKNOWN = ""
    TENSOR = "t"
    TENSORS = "a"
    SCALAR = "s"
    INT = "i"
    INTS = "l"
    FLOAT = "f"
    BOOL = "b"
    STRING = "c"
    DTYPE = "d"
    NONE = "n"
    LIST = "x"  # a braced list whose elements are unknown


# A `ValueKind`, or else the name of a class such as `TensorIterator`.
Kind = str

UNKNOWN: Final[Kind] = ValueKind.UNKNOWN
TENSOR: Final[Kind] = ValueKind.TENSOR
TENSORS: Final[Kind] = ValueKind.TENSORS
SCALAR: Final[Kind] = ValueKind.SCALAR
INT: Final[Kind] = ValueKind.INT
INTS: Final[Kind] = ValueKind.INTS
FLOAT: Final[Kind] = ValueKind.FLOAT
BOOL: Final[Kind] = ValueKind.BOOL
STRING: Final[Kind] = ValueKind.STRING
DTYPE: Final[Kind] = ValueKind.DTYPE
NONE: Final[Kind] = ValueKind.NONE
LIST: Final[Kind] = ValueKind.LIST
TUPLE: Final[Kind] = "tuple"  # several results, with tensors among them

ELEMENT_KINDS: Final[dict[object, Kind]] = {TENSORS: TENSOR, INTS: INT, TENSOR: TENSOR, TUPLE: TENSOR}

_VALUE_KINDS = frozenset(ValueKind)
_TYPE_NAMES = {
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
_KIND_OF_TYPE = {name: kind for kind, names in _TYPE_NAMES.items() for name in names.split()}
_WRAPPERS = frozenset(
    "optional MaybeOwned ExclusivelyOwned unique_ptr shared_ptr intrusive_ptr OptionalRef".split()
)
_SEQUENCES = frozenset("vector ArrayRef OptionalArrayRef List SmallVector array initializer_list".split())
_QUALIFIERS = re.compile(r"\b(?:const|volatile|typename|struct|class|static|inline)\b|\w*::|[&\s]")


def is_class(kind: Kind) -> bool:
    """Whether a kind is the name of a class, and not one of `ValueKind`."""
    return kind not in _VALUE_KINDS


def list_of(kind: Kind) -> Kind:
    """The kind of a sequence whose elements are of `kind`."""
    if kind == TENSOR:
        return TENSORS
    if kind == INT:
        return INTS
    return f"{kind}List" if is_class(kind) else "ArrayRef"


def schema_kind(type_name: str) -> Kind:
    """The kind of value that a schema's type holds, given without `[]` or `?`."""
    return _KIND_OF_TYPE.get(type_name, type_name.rpartition(".")[2])


@lru_cache(maxsize=8192)
def cpp_kind(type_name: str) -> Kind:
    """The kind of value that a C++ type holds, or else its class name."""
    name, _, inner = _QUALIFIERS.sub("", type_name).partition("<")
    if name in _WRAPPERS:
        return cpp_kind(inner[:-1])
    if name in _SEQUENCES:
        return list_of(cpp_kind(re.sub(r",\w+$", "", inner[:-1])))
    if name in ("tuple", "pair"):
        return TUPLE if "Tensor" in inner else UNKNOWN
    name = name.rstrip("*")
    if name in _KIND_OF_TYPE:
        return _KIND_OF_TYPE[name]
    # A name of one or two letters is a template's parameter.
    return name if len(name) > 2 and name[0].isupper() and name.isidentifier() else UNKNOWN
