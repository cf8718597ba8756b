"""Finds the tensors and arrays that a namespace holds, and notes their layout and content."""

import array
import ctypes
import hashlib
import math
import mmap
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from opfinder.runtime.worker.observe.hiding import unobserved
from opfinder.runtime.worker.observe.tensors import has_strided_memory
from opfinder.tracing.memory import mappings
from opfinder.tracing.protocol import MAX_COMPARED_BYTES, SMALL_TENSOR, Region, Variable

_MAX_DEPTH = 3  # containers within containers
_MAX_ITEMS = 256  # per list or dict
_BUFFERS = (bytearray, array.array, mmap.mmap, memoryview, ctypes.Array)
_SAME_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def find_variables(namespace: Mapping[str, object]) -> dict[str, Any]:
    """Each tensor, array and buffer that the namespace holds, by a path such as `model.bias.grad`."""
    with unobserved():
        return {
            path: found
            for name, value in list(namespace.items())
            if not name.startswith("__")
            for path, found in _find(name, value, _MAX_DEPTH)
        }


def _find(path: str, value: Any, depth: int) -> Iterator[tuple[str, object]]:
    kind = type(value)  # isinstance would ask a lazy proxy for its __class__
    if issubclass(kind, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer):
        return  # a lazy module's parameter has neither shape nor memory yet
    if issubclass(kind, torch.Tensor):
        yield path, value
        if (value.is_leaf or value.retains_grad) and value.grad is not None:
            yield f"{path}.grad", value.grad
    elif is_memory(value):
        yield path, value
    elif issubclass(kind, torch.nn.Module):
        if "_modules" in vars(value):
            for name, tensor in (*value.named_parameters(), *value.named_buffers()):
                yield from _find(f"{path}.{name}", tensor, 0)
    elif depth:
        for suffix, item in islice(_items(value), _MAX_ITEMS):
            yield from _find(path + suffix, item, depth - 1)


def _items(value: Any) -> Iterator[tuple[str, object]]:
    kind = type(value)
    if issubclass(kind, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif issubclass(kind, dict):
        yield from ((f"[{key!r}]", item) for key, item in dict.items(value) if type(key) in (str, int))
    elif kind.__module__ in ("__main__", "types"):
        yield from ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())


def is_memory(value: object) -> bool:
    """Whether this is a tensor, an array or a buffer. The latter two need NumPy to be read."""
    numpy = sys.modules.get("numpy")
    return issubclass(type(value), (torch.Tensor, numpy.ndarray, *_BUFFERS) if numpy else torch.Tensor)


def has_strides(value: object) -> bool:
    """Whether this is a tensor whose strides describe memory that it really has."""
    with unobserved():
        return isinstance(value, torch.Tensor) and has_strided_memory(value)


class VariableReader:
    """Describes variables as they are now. Holds on to none of them."""

    def __init__(self) -> None:
        self.saw_read_only_memory = False
        self._mappings: list[mappings.MemoryMapping] | None = None
        self._contents: dict[tuple[str, Region], bytes] = {}

    def describe(self, value: Any) -> Variable | None:
        """The value's layout and content; None if it cannot be read."""
        with unobserved():
            try:
                if isinstance(value, torch.Tensor):
                    return self._tensor(value) if has_strides(value) else _opaque(value)
                return self._array(value)
            except (ValueError, TypeError, BufferError, RuntimeError):
                # A closed mmap, a format that NumPy lacks, a tensor that refuses to tell its shape:
                # none of these is the snippet's failure.
                return None

    def _tensor(self, tensor: torch.Tensor) -> Variable:
        storage, size = tensor.untyped_storage(), tensor.element_size()
        start = 0 if tensor.is_meta else storage.data_ptr()
        addresses = range(start, start + storage.nbytes() if start else 0)
        strides = tuple(stride * size for stride in tensor.stride())
        region = Region(start + int(tensor.storage_offset()) * size, tuple(tensor.shape), strides, size)
        dtype, device = str(tensor.dtype).removeprefix("torch."), str(tensor.device)
        variable = Variable(
            identity=id(tensor),
            holder="tensor",
            dtype=dtype,
            device=device,
            shape=region.shape,
            region=region,
            storage=addresses,
            storage_identity=storage._cdata,
        )
        if tensor.is_cpu and not storage.resizable():  # else torch's own allocator made it
            variable = self._with_mapping(variable)
        return self._with_content(variable, region, lambda: _tensor_content(tensor))

    def _array(self, value: Any) -> Variable | None:
        numpy = sys.modules["numpy"]
        is_array = isinstance(value, numpy.ndarray)
        items = numpy.asarray(value if is_array else memoryview(value))
        if items.dtype.hasobject or not items.itemsize:
            return None
        region, addresses = _array_region(items), _allocation(items)
        holder = "NumPy array" if is_array else "buffer"
        variable = Variable(
            identity=id(value),
            holder=holder,
            dtype=str(items.dtype),
            device="cpu",
            shape=items.shape,
            region=region,
            storage=addresses,
            storage_identity=addresses.start,
        )
        if not items.flags.owndata:
            variable = self._with_mapping(variable)
        return self._with_content(variable, region, lambda: _array_content(items))

    def _with_mapping(self, variable: Variable) -> Variable:
        if self._mappings is None:
            self._mappings = mappings.own_mappings() if mappings.can_read_mappings() else []
        mapping = mappings.overlapping(self._mappings, variable.storage.start, variable.storage.stop)
        if mapping is None:
            return variable
        self.saw_read_only_memory |= mapping.read_only
        return replace(variable, mapped_file=mapping.file, read_only=mapping.read_only)

    def _with_content(self, variable: Variable, region: Region, read: Callable[[], bytes]) -> Variable:
        if variable.read_only:
            return variable  # the snippet cannot change it, and it may be a file larger than RAM
        extent = region.extent()
        if not extent or extent[-1] not in variable.storage:
            return variable  # a storage can be shrunk under its tensor, and reading past it could crash us
        distinct = math.prod(size for size, step in zip(region.shape, region.strides, strict=True) if step)
        if distinct * region.itemsize > MAX_COMPARED_BYTES:
            return replace(variable, too_large=True)
        if (variable.device, region) not in self._contents:
            self._contents[variable.device, region] = read()
        return replace(variable, content=self._contents[variable.device, region])


def _opaque(tensor: torch.Tensor) -> Variable:
    layout = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.").strip("_")
    holder = type(tensor).__name__ if layout == "strided" else f"{layout} tensor"
    shape = () if tensor.is_nested else tuple(map(int, tensor.shape))
    version = None if tensor.is_inference() else tensor._version
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Variable(id(tensor), holder, dtype, str(tensor.device), shape, version=version)


def _reading_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """Sizes and strides to read by: few elements row by row, many in memory order, which avoids a copy."""
    dims = list(zip(shape, strides, strict=True))
    if math.prod(shape) > SMALL_TENSOR:
        dims = sorted(((size, stride) for size, stride in dims if stride), key=lambda dim: -dim[1])
    return [size for size, _ in dims], [stride for _, stride in dims]


def _content(data: Any, elements: int) -> bytes:
    return bytes(data) if elements <= SMALL_TENSOR else hashlib.sha1(data, usedforsecurity=False).digest()


def _tensor_content(tensor: torch.Tensor) -> bytes:
    raw: Any = torch.empty(0, dtype=_SAME_SIZE[tensor.element_size()], device=tensor.device)
    raw.set_(
        tensor.untyped_storage(), tensor.storage_offset(), *_reading_order(tensor.shape, tensor.stride())
    )
    raw = raw.contiguous().cpu()
    data = (ctypes.c_char * (raw.numel() * raw.element_size())).from_address(raw.data_ptr())
    return _content(data, tensor.numel())


def _array_content(items: Any) -> bytes:
    numpy = sys.modules["numpy"]
    raw = items.view(f"V{items.itemsize}")
    ordered = numpy.lib.stride_tricks.as_strided(raw, *_reading_order(items.shape, items.strides))
    return _content(numpy.ascontiguousarray(ordered).reshape(-1).view("u1"), items.size)


def _array_region(items: Any) -> Region:
    return Region(items.__array_interface__["data"][0], items.shape, items.strides, items.itemsize)


def _allocation(items: Any) -> range:
    """The addresses of the array or tensor that owns this array's memory."""
    numpy = sys.modules["numpy"]
    while isinstance(items.base, numpy.ndarray):
        items = items.base
    own = _array_region(items).extent()
    if has_strides(items.base):
        storage = items.base.untyped_storage()
        if own.start in (whole := range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())):
            return whole
    return own
