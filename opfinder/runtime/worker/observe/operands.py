"""Describes a tensor as the program knows it: by the path of its parameter or buffer, if it is one."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from types import FrameType

import torch

from opfinder.runtime.places import Operand
from opfinder.runtime.worker.observe.modules import ModuleTracker, plain_path
from opfinder.runtime.worker.observe.places import owner_of
from opfinder.runtime.worker.observe.tensors import dense_parts
from opfinder.runtime.worker.tensors import dtype_name


def operand_of(modules: ModuleTracker, argument: str, tensor: torch.Tensor) -> Operand:
    """An operand of a call that raised, without the call that made it."""
    name, weight = weight_of(modules, tensor) or (None, tensor)
    shown = weight if weight.numel() == tensor.numel() else tensor  # and not the transposed view of it
    shape = () if tensor.is_nested else tuple(shown.shape)
    return Operand(
        argument=argument, name=name, shape=shape, dtype=dtype_name(tensor.dtype), device=str(tensor.device)
    )


def name_of(modules: ModuleTracker, tensor: torch.Tensor) -> str | None:
    """The path of the parameter or buffer that shares a tensor's memory, or else that of a lone parameter."""
    found = weight_of(modules, tensor)
    return found and found[0]


def weight_of(modules: ModuleTracker, tensor: torch.Tensor) -> tuple[str, torch.Tensor] | None:
    """The name of the parameter or buffer that shares a tensor's memory, and that parameter or buffer."""
    parts = dense_parts([tensor])
    sharing = [
        (name, weight)
        for name, weight in _named_weights(modules)
        for part in dense_parts([weight])
        if parts and part.untyped_storage()._cdata == parts[0].untyped_storage()._cdata
        # Several weights may lie in one storage, as in a recurrent layer.
        if 0 <= parts[0].storage_offset() - part.storage_offset() < max(part.numel(), 1)
    ]
    return sharing[0] if sharing else None


def _named_weights(modules: ModuleTracker) -> Iterator[tuple[str, torch.Tensor]]:
    roots = [modules.current.root] if modules.current else []
    for root in (*roots, *reversed(list(modules.roots.values()))):
        for name, weight in itertools.chain(root.named_parameters(), root.named_buffers()):
            yield plain_path(name), weight
    frame: FrameType | None = sys._getframe()
    while frame:
        if owner_of(frame.f_code.co_filename) == "user":
            variables = list(frame.f_locals.items())
            yield from ((name, value) for name, value in variables if type(value) is torch.nn.Parameter)
        frame = frame.f_back
