"""Follows a device's answer through wrappers, functors and header helpers to the code that computes."""

from __future__ import annotations

import heapq
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from opfinder.excerpts.cpp import is_for_other_dtypes
from opfinder.excerpts.elements import MATH_FUNCTION
from opfinder.excerpts.files import SourceFiles
from opfinder.excerpts.reading import Reading
from opfinder.indexers.facts import Mark, Use
from opfinder.model import Answer, Identity, Node, identity, walk
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.trails.nodes import NodeMaker
from opfinder.resolve.words import Words, shared_words, words_of

_MOST_VISITED = 60
_MOST_HELPERS = 4
_FEWEST_OPERATIONS = 2  # a helper with fewer, such as a square root for each dtype, explains nothing
_ENOUGH_OPERATIONS = 12
# A call costs 1, and these more. The cheapest functions that compute are shown.
_LATER_CALL, _UNRELATED_NAME, _OTHER_VARIANT = 0.25, 1.0, 7.0
_MARGIN = 3.0  # how much more than the cheapest one they may cost

_RARE_VARIANTS = {"channels", "nhwc", "backward", "fallback"}
_SAME_WORK = {"vec", "vectorized", "internal"}
# They are generic, so their types do not show that they count blocks and indices.
_INDEX_HELPER = re.compile(r"(?i)data_index_\w+|ceil_?(?:div|log2)|div_?up|round_?up")


@dataclass
class Piece:
    """A function to show."""

    node: Node
    reading: Reading
    calls: set[int] = field(default_factory=set)  # the lines on which it calls what is shown after it
    note: str = ""
    is_context: bool = False  # only those calls are of interest


@dataclass(eq=False)
class _Visit:
    step: TrailStep
    cost: float
    caller: _Visit | None = None
    called_at: int = 0
    is_related: bool = True  # by its name, or because it is applied to the elements
    piece: Piece | None = None  # None where the file is not on disk

    def __lt__(self, other: _Visit) -> bool:
        return self.cost < other.cost

    @property
    def operations(self) -> int:
        return self.piece.reading.operations if self.piece else 0

    @property
    def is_below_stub(self) -> bool:
        return self.caller is not None and (self.caller.step.role == "stub" or self.caller.is_below_stub)

    @property
    def rank(self) -> float:
        return self.cost - min(self.operations, _ENOUGH_OPERATIONS) / 4


class KernelCode:
    """The code of one answer, which must hold its whole trail."""

    def __init__(self, graph: Graph, nodes: NodeMaker, files: SourceFiles, answer: Answer) -> None:
        self._graph, self._nodes, self._files, self._answer = graph, nodes, files, answer
        trail = list(walk(answer.nodes))
        possible = {identity(node) for node in trail if not node.ruled_out}
        self._ruled_out: set[Identity] = {identity(node) for node in trail} - possible

    def pieces(self, device: str) -> list[Piece]:
        """The functions to show for a device, the most important first."""
        ranked = self._answer.answer[device]
        firsts = [node for rank, node in enumerate(ranked) if node.main or not rank]
        library = next((node.note or node.name for node in firsts if node.role == "library"), "")
        groups = [
            self._below(node, device, library)
            for node in firsts
            if node.role != "library" and not node.generated
        ]
        # Each of a composite's kernels gets its turn before any gets a second.
        found = [group[turn] for turn in range(_MOST_HELPERS + 1) for group in groups if turn < len(group)]
        unique: dict[Identity, Piece] = {}
        for piece in (*found, *self._callers(device)):
            unique.setdefault(identity(piece.node), piece).calls |= piece.calls
        return list(unique.values())

    def _below(self, node: Node, device: str, library: str) -> list[Piece]:
        """The answer itself, and the helpers below it that compute. `library` is the one that it calls."""
        if not (step := self._step_at(node)):
            return [Piece(node, reading)] if (reading := self._files.read(node)) else []
        top, *below = self._visits(step, device)
        if library and node.role == "kernel":  # it computes too, and has only a part done by the library
            below, library = [visit for visit in below if not visit.is_below_stub], ""
        elif library:  # then the helpers only prepare its call, but a stub's kernel stands in for it
            below = [visit for visit in below if visit.is_below_stub]
        if not top.piece:  # the arithmetic may be in the text that is missing, so a mere helper would mislead
            below = [visit for visit in below if visit.is_related]
        by_name: dict[str, _Visit] = {}
        for visit in sorted(below, key=lambda visit: visit.rank):
            if visit.operations >= _FEWEST_OPERATIONS or (visit.operations and not top.operations):
                by_name.setdefault(visit.step.name, visit)
        least = min((visit.rank for visit in (top, *by_name.values()) if visit.operations), default=0)
        least = min((visit.rank for visit in by_name.values()), default=0) if library else least
        chosen = [visit for visit in by_name.values() if visit.rank <= least + _MARGIN][:_MOST_HELPERS]
        for visit in chosen:
            _trace_back(visit, chosen)
            if library and visit.piece:
                visit.piece.note = f"for the calls that do not go to {library}"
            elif node.version and visit.piece:
                visit.piece.note = f"{node.name} reaches it in {node.version}"
        return [visit.piece for visit in (top, *chosen) if visit.piece]

    def _visits(self, top: TrailStep, device: str) -> list[_Visit]:
        words = words_of(top.name) | words_of(self._answer.query[:100])
        visits: dict[TrailStep, _Visit] = {}
        pending = [_Visit(top, 0)]
        while pending and len(visits) < _MOST_VISITED:
            if (visit := heapq.heappop(pending)).step in visits:
                continue
            visits[visit.step] = visit
            visit.piece = self._piece(visit.step, device)
            callees = {link.step: link for link in reversed(list(self._working_links(visit, device)))}
            for position, link in enumerate(reversed(callees.values())):
                is_applied = link.flags & Use.ELEMENT or link.step.marks & Mark.FUNCTOR
                is_related = bool(is_applied or shared_words(words, link.step.name))
                cost = visit.cost + 1 + _LATER_CALL * position + _UNRELATED_NAME * (not is_related)
                cost += _OTHER_VARIANT * _is_other_variant(link.step, callees, words)
                heapq.heappush(pending, _Visit(link.step, cost, visit, link.line, is_related))
        return list(visits.values())

    def _piece(self, step: TrailStep, device: str) -> Piece | None:
        node = self._nodes.node(Link(step))
        reading = self._files.read(node, is_string=bool(step.marks & Mark.JITERATOR))
        if not reading or step.role == "stub" or step.generated:
            return None
        links = self._graph.links(step, device)
        operators = (link for link in links if link.step.entry and link.tier == Tier.WORK)
        calls = {link.line for link in operators if not link.flags & Use.CHECK}
        if not step.device:  # a composite computes by calling operators
            reading.count(calls)
        return Piece(node, reading, calls)

    def _working_links(self, visit: _Visit, device: str) -> Iterator[Link]:
        """The calls that an ordinary call on this device may make, other than those of operators."""
        for link in self._graph.links(visit.step, device):
            step = link.step
            if (
                (step.function or step.role == "stub")
                and link.tier == Tier.WORK
                and not (link.flags & (Use.CHECK | Use.OTHER_BUILD) or link.is_guess)
                and not (MATH_FUNCTION.fullmatch(step.name) or _INDEX_HELPER.fullmatch(step.name))
                and step.device in ("", device, visit.step.device)
                and (step.name, step.path, step.line) not in self._ruled_out
                and (not visit.piece or visit.piece.reading.runs(link.line))
                and not (self._files.is_float32 and self._is_for_other_dtypes(link))
            ):
                yield link

    def _is_for_other_dtypes(self, link: Link) -> bool:
        step = link.step
        return link.is_for_other_dtype or is_for_other_dtypes(self._files.lines(step.path or ""), step.line)

    def _callers(self, device: str) -> Iterator[Piece]:
        """The functions on the way that hand the work to a library, or to operators of another name."""
        for node in _main_nodes(self._answer.nodes[:1], device):
            own_words = words_of(node.name.rpartition(".")[2])
            calls = {
                child.called_at
                for child in _main_nodes(node.children, device, is_deep=False)
                if child.called_at and _takes_over(child, own_words)
            }
            if calls and node.role not in ("binding", "backward") and (reading := self._files.read(node)):
                yield from [Piece(node, reading, calls, is_context=True)] if reading.statements else []

    def _step_at(self, node: Node) -> TrailStep | None:
        rows = self._graph.catalog.index.in_file(node.path) if node.path and node.line else []
        steps = (self._graph.step_of(row) for row in rows if self._graph.catalog.functions.holds(row))
        return next(
            (step for step in steps if step and (step.name, step.line) == (node.name, node.line)), None
        )


def _is_other_variant(callee: TrailStep, siblings: Collection[TrailStep], wanted: Words) -> bool:
    """Whether a sibling's name fits better: `log_softmax_lastdim` for softmax, or the reverse."""
    own = words_of(callee.name) - _SAME_WORK
    others = [
        words_of(sibling.name) - _SAME_WORK for sibling in siblings if shared_words(wanted, sibling.name)
    ]
    return bool(own & _RARE_VARIANTS - wanted) or any(
        (other < own and not (own - other) & wanted) or (own and own < other and (other - own) & wanted)
        for other in others
    )


def _trace_back(visit: _Visit, shown: Sequence[_Visit]) -> None:
    """Keeps the call that leads to a helper, and names the wrappers between the two."""
    assert visit.piece
    skipped: list[str] = []
    last = visit
    while last.caller and last.caller.caller and last.caller not in shown:
        last = last.caller
        skipped.insert(0, last.step.name)
    if last.caller and last.caller.piece:
        last.caller.piece.calls.add(last.called_at)
    elif last.caller:
        skipped.insert(0, last.caller.step.name)
    visit.piece.note = f"through {', '.join(skipped)}" if skipped else ""


def _takes_over(callee: Node, caller_words: Words) -> bool:
    if callee.role == "op":
        return not shared_words(caller_words, callee.name) and any(child.main for child in callee.children)
    return callee.role == "library"


def _main_nodes(nodes: Sequence[Node], device: str, is_deep: bool = True) -> Iterator[Node]:
    for node in nodes:
        if node.main and device in (node.devices or [device]):
            yield node
            yield from _main_nodes(node.children, device) if is_deep else ()
