"""Tensors to bytes and back, without NumPy."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import torch

from opfinder.runtime.options import OPERAND_DTYPES
from opfinder.runtime.protocol import RawTensor

NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def dtype_name(dtype: torch.dtype) -> str:
    """`float32` for `torch.float32`."""
    return str(dtype).rpartition(".")[2]


def from_raw(raw: RawTensor) -> torch.Tensor:
    """A view of the received bytes. Copy it first: some kernels round differently on unaligned memory."""
    dtype = getattr(torch, raw.dtype)
    if not raw.data.nbytes:
        return torch.empty(raw.shape, dtype=dtype)
    return torch.frombuffer(raw.data, dtype=dtype).reshape(raw.shape)


def to_raw(tensor: torch.Tensor) -> RawTensor:
    """A view of the memory of a tensor that `plain` made. It keeps the tensor alive."""
    size = tensor.numel() * tensor.element_size()
    memory: Any = (ctypes.c_char * size).from_address(tensor.data_ptr()) if size else ctypes.c_buffer(0)
    memory.owner = tensor
    return RawTensor(dtype_name(tensor.dtype), tuple(tensor.shape), memoryview(memory))


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, dense, in row-major order, on the CPU, in a dtype that can be sent."""
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if dtype_name(tensor.dtype) not in OPERAND_DTYPES:
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    tensor = tensor.resolve_conj().resolve_neg().cpu().contiguous()
    # A lazily made tensor of zeros has no memory.
    return tensor if tensor.data_ptr() else torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")


def leaves(value: object, path: str = "", numbers: bool = True) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor or number in a result, with the Python suffix that picks it: "", ".values", "[1]"."""
    if isinstance(value, torch.Tensor):
        yield from leaves(value.unbind(), path) if value.is_nested else [(path, value)]
    elif type(value) in NUMBER_DTYPES and numbers:
        yield path, torch.tensor(value, dtype=NUMBER_DTYPES[type(value)], device="cpu")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]", numbers)
    elif isinstance(value, (tuple, list)):
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
        for position, item in enumerate(value):
            suffix = f".{fields[position]}" if fields else f"[{position}]"
            yield from leaves(item, path + suffix, numbers)
    elif hasattr(value, "__array_interface__"):
        yield path, torch.as_tensor(value)
