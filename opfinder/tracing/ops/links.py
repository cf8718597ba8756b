"""Adds to each call, and to each statement's entry point, its place in the source."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.aten.dispatch_keys import DispatchKey
from opfinder.aten.names import OpName
from opfinder.model import Node
from opfinder.runtime.kernel_links import KernelLinks, detached, was_entered
from opfinder.tracing.protocol import ObservedEntry
from opfinder.tracing.results import Call, TensorInfo, is_memory_transfer

if TYPE_CHECKING:
    from opfinder.api import Finder

_JITERATOR = re.compile(r"\w+_vectorized\d+_kernel")  # made from a string that its op's kernel names


class CallLinker:
    """Looks up the calls of one trace."""

    def __init__(self, finder: Finder) -> None:
        self.links = KernelLinks(finder)
        self.missing: dict[str, None] = {}  # ATen ops that ran, and that the index lacks
        self._version = finder.source.version

    def link(self, calls: Sequence[Call], entered: Collection[str] = ()) -> tuple[Call, ...]:
        """Fills in `answer` or `note` at every depth. `entered` holds the functions that gdb saw run."""
        return tuple(
            replace(self._linked(call, entered), children=self.link(call.children, entered)) for call in calls
        )

    def entry(self, entry: ObservedEntry | None) -> Node | None:
        """Where a statement enters PyTorch: in the index if it is there, else in the running Python."""
        if entry and entry.query and (answer := self.links.lookup(entry.query)):
            return detached(answer.nodes[0])
        if entry and entry.path and Path(entry.path).is_file():
            return Node("python", entry.name, str(Path(entry.path).resolve()), entry.line)
        return None

    def places(self, call: Call) -> tuple[Node, ...]:
        """The op's declaration, and the functions that check its arguments."""
        query = call.op if call.inferred else OpName.parse(call.op).exact
        code = self.links.own_code(query, _dispatch_key(call), False)
        first = {node.role: node for node in reversed(code)}
        return tuple(first[role] for role in ("op", "meta", "impl") if role in first)

    def _linked(self, call: Call, entered: Collection[str]) -> Call:
        match call.kind:
            case "op":
                return self._linked_op(call, entered)
            case "autograd" if "Backward" in call.op and (answer := self.links.lookup(call.op)):
                formula = [node for node in answer.nodes[:1] if node.role == "backward"]
                return replace(call, answer=tuple(map(detached, formula)))
            case "launch" if not is_memory_transfer(call.op):
                return self._linked_launch(call)
        return call

    def _linked_launch(self, call: Call) -> Call:
        answer = self.links.lookup(call.op, ("cuda",))
        # A library's kernel has no source, and the operator above it already says which call it is for.
        if answer and not any(node.role == "library" for node in answer.answer["cuda"][:1]):
            return replace(call, answer=answer.answer["cuda"])
        note = "compiled at run time" if _JITERATOR.fullmatch(call.op) else "not in the source"
        return replace(call, note=note)

    def _linked_op(self, call: Call, entered: Collection[str]) -> Call:
        op, key = OpName.parse(call.op), _dispatch_key(call)
        if call.inferred and self.links.overloads(op.packet):
            return replace(call, note="torch did not record which overload ran")
        if kernels := self.links.kernels(op, key, entered):
            names = dict.fromkeys(node.name for node in kernels if was_entered(node, entered))
            return replace(call, answer=kernels, entered=tuple(names))
        if kernels is not None:
            return replace(call, note=f"the indexed source has no {key} kernel for it")
        if self.links.knows(op):
            return replace(call, note=f"the indexed source knows no {key} device")
        if not op.is_aten:
            return replace(call, note="not an ATen op; --extra DIR indexes an extension")
        self.missing[call.op] = None
        return replace(call, note=f"not in PyTorch {self._version}")


def _dispatch_key(call: Call) -> str:
    """A key such as `cuda` or `sparsecpu`. The first tensor that is not dense decides."""
    device = call.device or "cpu"
    for argument in call.inputs:
        if isinstance(argument.value, TensorInfo):
            key = DispatchKey.of_tensor(device, argument.value.layout, argument.value.dtype)
            if key.functionality:
                return str(key)
    return str(DispatchKey.of_tensor(device))
