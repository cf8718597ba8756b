"""Tensors to bytes and back, without NumPy."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import torch

_SHIPPED = {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).rpartition(".")[2]


def from_bytes(spec: dict[str, Any], blob: bytearray) -> torch.Tensor:
    """A view of `blob`. Copy it before use: some kernels round differently on unaligned memory."""
    dtype = getattr(torch, spec["dtype"])
    if not blob:
        return torch.empty(spec["shape"], dtype=dtype)
    return torch.frombuffer(blob, dtype=dtype).reshape(spec["shape"])


def to_bytes(tensor: torch.Tensor) -> tuple[dict[str, Any], memoryview]:
    """The dtype and shape of a tensor made by `plain`, and a view of its memory that keeps it alive."""
    size = tensor.numel() * tensor.element_size()
    memory: Any = (ctypes.c_char * size).from_address(tensor.data_ptr()) if size else ctypes.c_buffer(0)
    memory.owner = tensor
    return {"dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}, memoryview(memory)


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, dense, in row-major order, on the CPU, in a dtype that the harness knows."""
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if dtype_name(tensor.dtype) not in _SHIPPED:
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    tensor = tensor.resolve_conj().resolve_neg().cpu().contiguous()
    # A lazily made tensor of zeros has no memory.
    return tensor if tensor.data_ptr() else torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")


def leaves(value: object, path: str = "", numbers: bool = True) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor or number in a result, with the Python suffix that picks it: "", ".values", "[1]"."""
    if isinstance(value, torch.Tensor):
        yield from leaves(value.unbind(), path) if value.is_nested else [(path, value)]
    elif type(value) in _NUMBER_DTYPES and numbers:
        yield path, torch.tensor(value, dtype=_NUMBER_DTYPES[type(value)], device="cpu")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]", numbers)
    elif isinstance(value, (tuple, list)):
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
        for position, item in enumerate(value):
            yield from leaves(
                item, f"{path}.{fields[position]}" if fields else f"{path}[{position}]", numbers
            )
    elif hasattr(value, "__array_interface__"):
        yield path, torch.as_tensor(value)
