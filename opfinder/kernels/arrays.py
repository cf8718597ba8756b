"""Tensors as the main process holds them: a dtype's name and its bytes, in NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Shape = tuple[int, ...]


class FloatFormat(NamedTuple):
    largest: float
    smallest_normal: float
    epsilon: float


FLOATS = {
    "float16": FloatFormat(65504.0, 2.0**-14, 2.0**-10),
    "bfloat16": FloatFormat(2.0**127 * (2 - 2.0**-7), 2.0**-126, 2.0**-7),
    "float32": FloatFormat(2.0**127 * (2 - 2.0**-23), 2.0**-126, 2.0**-23),
    "float64": FloatFormat(2.0**1023 * (2 - 2.0**-52), 2.0**-1022, 2.0**-52),
}
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *COMPLEX_PARTS, *INTEGERS, "bool")
WIDER = {"float16": "float64", "bfloat16": "float64", "float32": "float64", "complex64": "complex128"}


def is_inexact(dtype: str) -> bool:
    return dtype in FLOATS or dtype in COMPLEX_PARTS


def storage(dtype: str) -> np.dtype[Any]:
    """NumPy has no bfloat16, so its bits are kept as integers."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


@dataclass(frozen=True, eq=False)
class Array:
    dtype: str
    data: Values  # row-major, in `storage(dtype)`
    recipe: str | None = None  # code that makes this tensor, for one too large to spell out

    @classmethod
    def of(cls, values: Any, dtype: str, recipe: str | None = None) -> Array:
        """`values`, each rounded once to the nearest in `dtype`."""
        with np.errstate(all="ignore"):
            if dtype == "bfloat16":
                return cls(dtype, _to_bfloat16(np.asarray(values, np.float64)), recipe)
            return cls(dtype, np.asarray(values).astype(dtype, order="C"), recipe)

    @classmethod
    def from_bytes(cls, spec: Mapping[str, Any], blob: bytes | bytearray, recipe: str | None = None) -> Array:
        return cls(spec["dtype"], np.frombuffer(blob, storage(spec["dtype"])).reshape(spec["shape"]), recipe)

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def spec(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "shape": list(self.shape)}

    @property
    def bytes(self) -> memoryview:
        return self.data.reshape(-1).view(np.uint8).data

    def values(self) -> Values:
        return exact_values(self.data, self.dtype)

    def holding(self, data: Any, recipe: str | None = None) -> Array:
        """An array of this dtype with other stored data, such as a slice of this one's."""
        return Array(self.dtype, np.array(data, self.data.dtype, order="C"), recipe)


def exact_values(data: Values, dtype: str) -> Values:
    """Stored data as numbers; floats are widened, which loses nothing."""
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        if dtype == "bfloat16":
            data = np.asarray(data.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return data.astype(WIDER.get(dtype, dtype))


def _to_bfloat16(values: Values) -> Values:
    flat = values.reshape(-1)
    single = flat.astype(np.float32)
    # Rounding to odd on the way through float32 keeps two roundings equal to one.
    bits = single.view(np.uint32) - (np.abs(single) > np.abs(flat))
    bits |= single != flat
    nearest_even = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return (
        np.where(np.isnan(flat), 0x7FC0 | bits >> 16 & 0x8000, nearest_even)
        .astype(np.uint16)
        .reshape(values.shape)
    )


def unpack(specs: Mapping[str, Mapping[str, Any]], blobs: Sequence[bytearray]) -> dict[str, Array]:
    return {name: Array.from_bytes(specs[name], blob) for name, blob in zip(specs, blobs, strict=True)}


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "0-d"
