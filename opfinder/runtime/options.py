"""Reads the shapes and dtypes that `trace` and `run` take, from the command line or the Python API."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

from opfinder.aten.dtypes import dtype_names, find_dtype
from opfinder.errors import UsageError

if TYPE_CHECKING:
    from typing import TypeAlias

Shape = tuple[int, ...]
Names: TypeAlias = "str | Sequence[str]"  # one text with commas, or several texts
Shapes: TypeAlias = "str | Sequence[int] | Sequence[str | Sequence[int]]"  # one shape, or several

# torch cannot draw random values of the others.
OPERAND_DTYPES: Final = tuple(
    name
    for name in dtype_names("floating", "complex", "integer", "bool")
    if name not in ("float8", "complex32")
)
# What `all` stands for: one of each kind and width that kernels treat apart.
COMMON_DTYPES: Final = (
    "float32", "float64", "float16", "bfloat16", "complex64", "int64", "int32", "uint8", "bool",
)  # fmt: skip

_SEPARATOR = re.compile("[,xX\N{MULTIPLICATION SIGN}]")
_SIZE = re.compile(r"[0-9]{1,18}")  # fits an int64


class NamedShape(NamedTuple):
    """One `--shape`. `name` is None if it names no operand."""

    name: str | None
    shape: Shape


class NamedDType(NamedTuple):
    """One dtype of a `--dtype`, as in `float16`. `name` is None if it names no operand."""

    name: str | None
    dtype: str


def parse_shape(given: str | Sequence[int]) -> NamedShape:
    """Reads `64x1024`, `(64, 1024)`, `torch.Size([64])` or `y=1024,64`. `()` is the shape of a 0-d tensor."""
    text = given if isinstance(given, str) else ",".join(map(str, given))
    name, value = _split_name(text)
    bare = value.removeprefix("torch.Size").strip("()[] ,")
    sizes = [size.strip() for size in _SEPARATOR.split(bare)] if bare else []
    if not all(map(_SIZE.fullmatch, sizes)):
        raise UsageError(
            f"--shape {text!r} is not a shape; write 4096, 64x1024 or, for one operand, y=1024x64"
        )
    return NamedShape(name, tuple(map(int, sizes)))


def parse_shapes(given: Shapes) -> tuple[NamedShape, ...]:
    """Reads one shape, such as `"2x3"` or `(2, 3)`, or a sequence of them."""
    if isinstance(given, str):
        return (parse_shape(given),)
    sizes = [item for item in given if isinstance(item, int)]
    shapes = [item for item in given if not isinstance(item, int)]
    if sizes and shapes:
        raise UsageError(f"{given!r} mixes sizes and shapes; write (2, 3) or [(2, 3), (3, 4)]")
    return (parse_shape(sizes),) if sizes else tuple(map(parse_shape, shapes))


def parse_dtypes(given: Names) -> tuple[NamedDType, ...]:
    """Reads `bf16`, `half,torch.float32`, `y=int64` or `all`, in order and with any repeats."""
    dtypes = []
    for item in split_names(given):
        name, value = _split_name(item)
        known = find_dtype(value)
        if value.lower() == "all":
            dtypes += [NamedDType(name, dtype) for dtype in COMMON_DTYPES]
        elif known and known.name in OPERAND_DTYPES:
            dtypes.append(NamedDType(name, known.name))
        else:
            raise UsageError(
                f"{value!r} is not a dtype that --dtype knows; use one of {', '.join(OPERAND_DTYPES)}"
            )
    return tuple(dtypes)


def split_names(given: Names) -> list[str]:
    """The items of `"a, b"` or `["a,b", "c"]`. Other objects, such as torch's dtypes, count as their text."""
    texts = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    items = (item.strip() for text in texts for item in str(text).split(","))
    return [item for item in items if item]


def _split_name(option: str) -> tuple[str | None, str]:
    name, _, value = option.rpartition("=")
    return name.strip() or None, value.strip()
