"""Looks up the source of what ran."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.errors import NotFoundError, UsageError
from opfinder.model import Answer, Node, identity, walk
from opfinder.tracing.protocol import Entry
from opfinder.tracing.results import Call, TensorInfo, short_identifier
from opfinder.tracing.signatures import Signature, signature

if TYPE_CHECKING:
    from opfinder.api import Finder

_MOST_KERNELS = 5
_JITERATOR = re.compile(r"\w+_vectorized\d+_kernel")  # made from a string that its op's kernel names
_KEY_PREFIXES = {"strided": "", "sparse_coo": "sparse", "mkldnn": "mkldnn"}  # the rest are compressed


class Linker:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self.missing: dict[str, None] = {}  # ATen ops that ran, and that the index lacks
        self.where = cache(self._where)
        self.overloads = cache(self._overloads)
        self._own_code = cache(self._find_own_code)

    def link(self, calls: Sequence[Call], entered: Collection[str] = ()) -> tuple[Call, ...]:
        """`entered` holds the functions that gdb saw these calls enter."""
        return tuple(
            replace(self._linked(call, entered), children=self.link(call.children, entered)) for call in calls
        )

    def entry(self, entry: Entry | None) -> Node | None:
        if entry and entry.query and (answer := self.where(entry.query)):
            return _alone(answer.nodes[0])
        if entry and entry.path and Path(entry.path).is_file():
            return Node("python", entry.name, str(Path(entry.path).resolve()), entry.line)
        return None

    def places(self, call: Call) -> tuple[Node, ...]:
        """The op's declaration, and the functions that check its arguments."""
        query = call.op if call.inferred else _exact(call.op)
        code = self._own_code(query, _dispatch_key(call), False)
        first = {node.role: node for node in reversed(code)}
        return tuple(first[role] for role in ("op", "meta", "impl") if role in first)

    def _where(self, query: str, device: str = "cpu", complete: bool = False) -> Answer | None:
        try:
            return self._finder.where(query, devices=(device,), complete=complete)
        except (NotFoundError, UsageError):  # the latter for a device that the source does not know
            return None

    def _overloads(self, name: str) -> list[Signature]:
        try:
            operators = self._finder.overloads(name)
        except NotFoundError:
            return []
        return [signature(operator.schema)._replace(op=operator.op) for operator in operators]

    def _linked(self, call: Call, entered: Collection[str]) -> Call:
        match call.kind:
            case "op":
                return self._linked_op(call, entered)
            case "autograd" if "Backward" in call.op and (answer := self.where(call.op)):
                return replace(
                    call, answer=tuple(_alone(n) for n in answer.nodes[:1] if n.role == "backward")
                )
            case "launch" if not call.op.startswith(("Memcpy", "Memset")):
                return self._linked_launch(call)
        return call

    def _linked_launch(self, call: Call) -> Call:
        if answer := self.where(call.op, "cuda"):
            return replace(call, answer=answer.answer["cuda"])
        return replace(
            call, note="compiled at run time" if _JITERATOR.fullmatch(call.op) else "not in the source"
        )

    def _linked_op(self, call: Call, entered: Collection[str]) -> Call:
        name, key = call.op.partition(".")[0], _dispatch_key(call)
        if call.inferred and self.overloads(name):
            return replace(call, note="torch did not record which overload ran")
        answer = self.where(_exact(call.op), key)
        if answer is None:
            if self.where(_exact(call.op)):
                return replace(call, note=f"the indexed source knows no {key} device")
            if not call.op.startswith("aten::"):
                return replace(call, note="not an ATen op; --extra DIR indexes an extension")
            self.missing[call.op] = None
            return replace(call, note=f"not in PyTorch {self._finder.source.version}")

        # The op's shortlist also has the kernels of the ops that it may call. Those that it really
        # called are its children, with links of their own.
        own = self._own_code(_exact(call.op), key, bool(entered))
        places = set(map(identity, own))
        nodes = [node for node in answer.answer.get(key, ()) if identity(node) in places]
        confirmable = [node for node in own if node.role in ("kernel", "library") or _is_generated_loop(node)]
        nodes += (node for node in confirmable if short_identifier(node.name) in entered)
        nodes += [node for node in own if node.role == "impl"][:1]
        nodes = list({identity(node): node for node in nodes}.values())
        seen = [node for node in nodes if short_identifier(node.name) in entered]
        ranked = [*seen, *(node for node in nodes if node not in seen)][:_MOST_KERNELS]
        return replace(
            call,
            answer=tuple(ranked),
            entered=tuple(dict.fromkeys(node.name for node in seen[:_MOST_KERNELS])),
            note=None if ranked else f"the indexed source has no {key} kernel for it",
        )

    def _find_own_code(self, op: str, key: str, complete: bool) -> list[Node]:
        """The op, and what it reaches without calling another op."""
        if not (answer := self.where(op, key, complete)):
            return []
        expanded = {identity(node): node for node in walk(answer.nodes) if node.children}
        seen = set()

        def reach(node: Node) -> Iterator[Node]:
            seen.add(identity(node))
            yield _alone(node)
            for child in expanded.get(identity(node), node).children:
                is_delegate = node.role == "op"
                if identity(child) not in seen and (child.role != "op" or is_delegate):
                    yield from reach(child)

        return list(reach(answer.nodes[0]))


def _exact(op: str) -> str:
    return op if "." in op else f"{op}.default"


def _dispatch_key(call: Call) -> str:
    """As `where` spells it: cuda, sparsecpu, quantizedcpu."""
    tensors = [argument.value for argument in call.inputs if isinstance(argument.value, TensorInfo)]
    prefixes = (
        "quantized" if tensor.dtype.startswith("q") else _KEY_PREFIXES.get(tensor.layout, "sparsecsr")
        for tensor in tensors
    )
    return next(filter(None, prefixes), "") + (call.device or "cpu").partition(":")[0]


def _is_generated_loop(node: Node) -> bool:
    """A ufunc is inlined into one, so that is what gdb can see."""
    return node.generated and node.role == "helper"


def _alone(node: Node) -> Node:
    """Without what it has from its position in a trail."""
    return replace(
        node,
        children=(),
        called_at=None,
        condition=None,
        condition_kind=None,
        called_elsewhere=False,
        main=False,
    )
