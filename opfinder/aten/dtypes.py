"""PyTorch's dtypes: their names in Python and C++, their aliases, and the order in which they are listed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Final, Literal, NamedTuple

Category = Literal["bool", "integer", "floating", "complex", "quantized"]


class DType(NamedTuple):
    """One element type."""

    name: str  # as in `torch.float16`
    category: Category
    scalar_type: str  # as in `ScalarType::Half`, and in error messages
    aliases: tuple[str, ...] = ()


DTYPES: Final = (
    DType("bool", "bool", "Bool"),
    DType("uint8", "integer", "Byte"),
    DType("int8", "integer", "Char"),
    DType("int16", "integer", "Short", ("short",)),
    DType("int32", "integer", "Int", ("int",)),
    DType("int64", "integer", "Long", ("long",)),
    DType("uint16", "integer", "UInt16"),
    DType("uint32", "integer", "UInt32"),
    DType("uint64", "integer", "UInt64"),
    DType("float8", "floating", "Float8"),  # stands for all of its variants
    DType("float16", "floating", "Half", ("half", "fp16")),
    DType("bfloat16", "floating", "BFloat16", ("bf16",)),
    DType("float32", "floating", "Float", ("float", "fp32")),
    DType("float64", "floating", "Double", ("double", "fp64")),
    DType("complex32", "complex", "ComplexHalf", ("chalf",)),
    DType("complex64", "complex", "ComplexFloat", ("cfloat", "complex")),
    DType("complex128", "complex", "ComplexDouble", ("cdouble",)),
    DType("qint8", "quantized", "QInt8"),
    DType("quint8", "quantized", "QUInt8"),
    DType("qint32", "quantized", "QInt32"),
    DType("quint4x2", "quantized", "QUInt4x2"),
    DType("quint2x4", "quantized", "QUInt2x4"),
)
BY_SCALAR_TYPE: Final = {dtype.scalar_type: dtype for dtype in DTYPES}
_BY_SPELLING = {spelling: dtype for dtype in DTYPES for spelling in (dtype.name, *dtype.aliases)}
_ORDER = [dtype.name for dtype in DTYPES]


def find_dtype(text: str) -> DType | None:
    """The dtype that `bf16`, `Half` or `torch.float32` names."""
    return _BY_SPELLING.get(text.strip().lower().removeprefix("torch."))


def short_dtype(name: str) -> str:
    """A dtype as a shape shows it: `f32` for `float32`."""
    return re.sub(r"^(b?f|[iuc])[a-z]*(\d+)$", r"\1\2", name)


def dtype_names(*categories: Category) -> tuple[str, ...]:
    """The names of the dtypes of these categories, in order."""
    return tuple(dtype.name for dtype in DTYPES if dtype.category in categories)


def in_dtype_order(names: Iterable[str]) -> list[str]:
    """Sorts names from bool to the quantized dtypes, and drops repeats."""
    return sorted(set(names), key=_ORDER.index)
