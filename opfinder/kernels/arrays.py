"""Tensors as the main process holds them: a dtype's name and its bytes, in NumPy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opfinder.aten.dtypes import dtype_names
from opfinder.runtime.options import OPERAND_DTYPES, Shape
from opfinder.runtime.protocol import RawTensor

Values = NDArray[Any]


class FloatFormat(NamedTuple):
    """The limits of a floating-point dtype."""

    largest: float
    smallest_normal: float
    epsilon: float


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """NumPy's dtype for one of torch's."""
    scalar_type: type[np.generic] | str = dtype
    if dtype == "bfloat16":
        import ml_dtypes  # takes a third as long as importing torch, and most runs have no bfloat16

        scalar_type = ml_dtypes.bfloat16
    found: np.dtype[Any] = np.dtype(scalar_type)
    return found


def _float_format(dtype: str) -> FloatFormat:
    if dtype == "bfloat16":  # written out, so that ml_dtypes stays unloaded
        return FloatFormat(largest=(2 - 2**-7) * 2.0**127, smallest_normal=2**-126, epsilon=2**-7)
    limits = np.finfo(dtype)
    return FloatFormat(float(limits.max), float(limits.smallest_normal), float(limits.eps))


FLOATS = {dtype: _float_format(dtype) for dtype in OPERAND_DTYPES if dtype in dtype_names("floating")}
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
# The dtype in which the reference for each narrower one is computed.
WIDER = {"float16": "float64", "bfloat16": "float64", "float32": "float64", "complex64": "complex128"}


def is_inexact(dtype: str) -> bool:
    """Whether arithmetic in this dtype rounds."""
    return dtype in FLOATS or dtype in COMPLEX_PARTS


def real_dtype(dtype: str) -> str:
    """The dtype of a complex dtype's parts. Any other dtype is its own."""
    return COMPLEX_PARTS.get(dtype, dtype)


@dataclass(frozen=True, eq=False)
class Array:
    """A tensor's elements, and how to make them again."""

    dtype: str
    data: Values  # row-major, in `numpy_dtype(dtype)`
    recipe: str | None = None  # code that makes this tensor, for one too large to spell out

    @classmethod
    def of(cls, values: Any, dtype: str, recipe: str | None = None) -> Array:
        """`values`, each rounded once to the nearest in `dtype`."""
        with np.errstate(all="ignore"):
            if dtype == "bfloat16":
                values = _float32_rounded_to_odd(np.asarray(values, np.float64))
            return cls(dtype, np.asarray(values).astype(numpy_dtype(dtype), order="C"), recipe)

    @classmethod
    def from_raw(cls, raw: RawTensor, recipe: str | None = None) -> Array:
        """A view of the bytes. Raises ValueError if they do not fill the shape."""
        return cls(raw.dtype, np.frombuffer(raw.data, numpy_dtype(raw.dtype)).reshape(raw.shape), recipe)

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def has_nan(self) -> bool:
        return is_inexact(self.dtype) and bool(np.isnan(self.data).any())

    @property
    def is_all_nan(self) -> bool:
        """Whether it has elements, and each is NaN."""
        first = self.data.reshape(-1)[:1]  # spares most arrays a full pass
        return is_inexact(self.dtype) and bool(np.isnan(first).any() and np.isnan(self.data).all())

    @property
    def bytes(self) -> memoryview:
        return self.data.reshape(-1).view(np.uint8).data

    @property
    def raw(self) -> RawTensor:
        """The form in which it is sent to a worker."""
        return RawTensor(self.dtype, self.shape, self.bytes)

    def values(self) -> Values:
        """The elements in the widest dtype of their kind."""
        return exact_values(self.data, self.dtype)

    def holding(self, data: Any, recipe: str | None = None) -> Array:
        """An array of this dtype with other elements, such as a slice of this one's."""
        return Array(self.dtype, np.array(data, self.data.dtype, order="C"), recipe)

    def first_row(self) -> Array:
        """The first slice along the first dimension, which is kept. A 0-d array stays whole."""
        return self.holding(self.data[:1]) if self.shape else self


Arrays = Mapping[str, Array]


def exact_values(data: Values, dtype: str) -> Values:
    """Elements of `dtype` in the widest dtype of their kind, which loses nothing."""
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return data.astype(WIDER.get(dtype, dtype))


def _float32_rounded_to_odd(values: Values) -> Values:
    """Narrows so that a second rounding, to bfloat16, gives what a single one would.

    The releases of ml_dtypes that work with NumPy 1 go through float32, and would round twice.
    """
    flat = values.reshape(-1)
    single = flat.astype(np.float32)
    bits = single.view(np.uint32)
    inexact, away_from_zero = single != flat, np.abs(single) > np.abs(flat)
    bits[away_from_zero] -= 1
    bits[inexact] |= 1
    return single.reshape(values.shape)


def received(tensors: Mapping[str, RawTensor]) -> dict[str, Array]:
    """The tensors of a worker's reply."""
    return {name: Array.from_raw(raw) for name, raw in tensors.items()}


def shape_text(shape: Shape) -> str:
    """`64x1024`, or `0-d`."""
    return "x".join(map(str, shape)) or "0-d"
