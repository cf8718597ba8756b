"""Links an operator that was seen to run to the source of its kernels.

An operator's shortlist also has the kernels of the operators that it may call. A run shows which it
did call: `KernelLinks.kernels` keeps an operator's own, and `prefer_seen` puts those that ran first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Final

from opfinder.aten.names import OpName
from opfinder.aten.schema import Schema, parse_schema
from opfinder.errors import NotFoundError, UsageError
from opfinder.model import Answer, Node, identity, walk

if TYPE_CHECKING:
    from opfinder.api import Finder

_LONGEST_MESSAGE = 10_000
MOST_KERNELS: Final = 5  # listed for one operator on one device


class KernelLinks:
    """Cached lookups for what ran. The installed torch may have operators that the source lacks."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._answer = cache(self._find_answer)
        self.knows = cache(self._knows)
        self.overloads = cache(self._overloads)
        self.own_code = cache(self._own_code)

    def lookup(self, query: str, devices: Sequence[str] = ("cpu",), complete: bool = False) -> Answer | None:
        """What `where` answers; None for a name or a device that the source does not know."""
        return self._answer(query, tuple(devices), complete)

    def backward(self, query: str, devices: Sequence[str]) -> Answer | None:
        """What `where --backward` answers; None if the source has no backward for it."""
        try:
            return self._finder.where(query, devices=devices, backward=True, complete=False)
        except (NotFoundError, UsageError):
            return None

    def kernels(
        self, op: OpName, device: str, entered: Collection[str] = (), settings: str = ""
    ) -> tuple[Node, ...] | None:
        """The overload's own kernels, best first; None if the source lacks the overload or the device.

        `entered` holds the functions, without namespaces, that a debugger saw run. Those come first.
        `settings` has the call's arguments that pick a branch, as Python: `dim=0, transposed=False`.
        """
        query = f"{op.python}(..., {settings})" if settings else op.exact
        answer = self.lookup(query, (device,))
        if answer is None:
            return None
        own = self.own_code(query, device, bool(entered))
        places = set(map(identity, own))
        # Where another operator does the work, the own kernels behind it are for other calls than this one.
        nodes = list(takewhile(lambda node: identity(node) in places, answer.answer.get(device, ())))
        nodes += [node for node in own if _does_the_work(node) and was_entered(node, entered)]
        nodes += [node for node in own if node.role == "impl"][:1]
        distinct = {identity(node): node for node in nodes}.values()
        return tuple(sorted(distinct, key=lambda node: not was_entered(node, entered)))[:MOST_KERNELS]

    def check_behind(self, message: str, op: str | None = None) -> Node | None:
        """The line that made an error; of several with its words, the one that the operator reaches."""
        places = self._finder.raised(message[:_LONGEST_MESSAGE], call=op or "")
        return places[0] if places else None

    def _knows(self, op: OpName) -> bool:
        """Whether the source has this overload."""
        try:
            self._finder.kernels(op.exact, "cpu")
        except NotFoundError:
            return False
        return True

    def _find_answer(self, query: str, devices: tuple[str, ...], complete: bool) -> Answer | None:
        try:
            return self._finder.where(query, devices=devices, complete=complete)
        except (NotFoundError, UsageError):
            return None

    def _overloads(self, packet: str) -> tuple[Schema, ...]:
        """The schemas that the source has for a name such as `aten::div`."""
        try:
            operators = self._finder.overloads(packet)
        except NotFoundError:
            return ()
        return tuple(parse_schema(found.schema)._replace(name=OpName.parse(found.op)) for found in operators)

    def _own_code(self, query: str, device: str, complete: bool) -> tuple[Node, ...]:
        """The operator, and the functions that it reaches without calling another operator."""
        answer = self.lookup(query, (device,), complete)
        if answer is None:
            return ()
        expanded = {identity(node): node for node in walk(answer.nodes) if node.children}
        seen = set()

        def reach(node: Node) -> Iterator[Node]:
            seen.add(identity(node))
            yield detached(node)
            for child in expanded.get(identity(node), node).children:
                # An operator directly below another is its structured delegate, which is no new call.
                if identity(child) not in seen and (child.role != "op" or node.role == "op"):
                    yield from reach(child)

        return tuple(reach(answer.nodes[0]))


def prefer_seen(answer: Answer, seen: Mapping[str, Collection[str]]) -> Answer:
    """Puts first, for each device, the kernels of the operators (`aten::mm`) that it was seen to run.

    A device that did not run follows the operators behind the first kernels of those that did.
    """

    def ordered(device: str, ran: Collection[str | None]) -> tuple[Node, ...]:
        return tuple(sorted(answer.answer[device], key=lambda kernel: owner(answer, kernel) not in ran))

    shortlists = {device: ordered(device, seen[device]) for device in answer.answer if device in seen}
    taken = {owner(answer, kernels[0]) for kernels in shortlists.values() if kernels} - {None}
    return replace(
        answer, answer={device: shortlists.get(device) or ordered(device, taken) for device in answer.answer}
    )


def owner(answer: Answer, kernel: Node) -> str | None:
    """The last operator on the path to `kernel`, without its overload, as the profiler names it."""
    operators = [node for node in path_to(answer.nodes, kernel) if node.role == "op"]
    return OpName.parse(operators[-1].name).packet if operators else None


def path_to(nodes: Sequence[Node], goal: Node) -> list[Node]:
    """The nodes from a root down to `goal`, by the main trail if that leads there."""
    for node in sorted(nodes, key=lambda node: not node.main):
        if identity(node) == identity(goal):
            return [node]
        if below := path_to(node.children, goal):
            return [node, *below]
    return []


def detached(node: Node) -> Node:
    """The node without its children, and without what it has from its position in a trail."""
    return replace(node, children=(), called_at=None, condition=None, main=False)


def was_entered(node: Node, entered: Collection[str]) -> bool:
    """Whether the node's function is among those that a debugger saw run."""
    return symbol_name(node) in entered


def symbol_name(node: Node) -> str:
    """The function's name without its C++ namespaces, as `aten.symbols` gives it."""
    return node.name.rpartition("::")[2]


def _does_the_work(node: Node) -> bool:
    # A ufunc is inlined into a generated loop, so the loop is what a debugger sees.
    return node.role in ("kernel", "library") or (node.generated and node.role == "helper")
