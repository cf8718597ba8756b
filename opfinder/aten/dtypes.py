"""The names of dtypes, and the order in which they are listed."""

from collections.abc import Iterable

TORCH_ALIASES = {
    "half": "float16", "float": "float32", "double": "float64", "cfloat": "complex64",
    "cdouble": "complex128", "short": "int16", "int": "int32", "long": "int64",
}  # fmt: skip
_ORDER = """bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float8 float16 bfloat16 float32
    float64 complex32 complex64 complex128 qint8 quint8 qint32 quint4x2 quint2x4""".split()


def in_dtype_order(dtypes: Iterable[str]) -> list[str]:
    return sorted(set(dtypes), key=_ORDER.index)
