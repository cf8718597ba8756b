"""From the text of a query to its answer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from opfinder.aten.dispatch_keys import (
    COMPOSITE_KEYS,
    DEFAULT_DEVICES,
    backend,
    is_device,
    layer_of_key,
    named_devices,
)
from opfinder.aten.names import base_name
from opfinder.errors import NotFoundError
from opfinder.indexers.corpus import HEADERS
from opfinder.indexers.facts import last_name
from opfinder.model import Answer, Node, Ranked
from opfinder.resolve.layers.fused_names import fused_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.operators import describe
from opfinder.resolve.queries.query import as_report, parse_query
from opfinder.resolve.queries.reports import Report
from opfinder.resolve.queries.start import QueryWords, Start
from opfinder.resolve.queries.starts import Starts
from opfinder.resolve.ranking.keys import lacks_kernel, searches_for
from opfinder.resolve.ranking.main_way import runs_kernel, shown_way
from opfinder.resolve.ranking.rivals import OTHERWISE
from opfinder.resolve.ranking.search import Search, best_search
from opfinder.resolve.ranking.shortlist import MOST_ANSWERS, Hit, shortlist
from opfinder.resolve.trails.backward import backward_nodes
from opfinder.resolve.trails.callers import Callers
from opfinder.resolve.trails.nodes import NodeMaker
from opfinder.resolve.trails.notes import dtype_notes, key_notes, override_notes
from opfinder.resolve.trails.tree import Subtree, TrailBuilder
from opfinder.resolve.values import NOTHING_KNOWN
from opfinder.resolve.words import words_of
from opfinder.workspace.snapshot import Workspace

if TYPE_CHECKING:
    from opfinder.resolve.layers.answers import LayerAnswers
    from opfinder.resolve.reports import Reports

# The forward trail and one of the others stay under the 1,000 nodes that an answer may have.
_FORWARD_NODES = 640
_BACKWARD_NODES = 250
_CALLER_NODES = 250
_BACKWARD_STEPS = 200
_SHOWN_CANDIDATES = 3
_LONGEST_REPEATED = 1000  # characters of a pasted line
_SHOWN_OF_A_HEADER = 12
_PLAIN_WORDS = r"[A-Za-z][a-z]{0,30}(?: [A-Za-z]{1,30}){0,5}|[A-Z]{3,8}(?: [A-Za-z]{1,30}){0,5}"
_SEARCHED = "nothing has this name; these come from a search of names and docstrings, likeliest first"
_CUT_SHORT = "the trail is too long to show whole, so its least likely branches are left out"


class Request(NamedTuple):
    """What to answer about a query. The fields are the arguments of `Finder.where`."""

    devices: Sequence[str]
    backward: bool = False
    complete: bool = True
    dtype: str = ""
    why: bool = False
    layers: bool = False
    checks_support: bool = False  # the user named the devices, and wants to know whether the call runs there


class Resolver:
    """Answers queries about one workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self.graph = Graph(workspace.index, workspace.built)
        self.starts = Starts(self.graph, workspace.source.version)
        self._source = workspace.source
        self._fetch_hint = workspace.fetch_hint
        self.nodes = NodeMaker(workspace)

    def where(self, query: str, request: Request) -> Answer:
        """Each device's kernels, and the trail to them."""
        if name := fused_name(query):
            return self._layers.fused_kernel(query, name)
        parsed = parse_query(query)
        if isinstance(parsed, Report):
            return self._report(query, parsed, request)
        try:
            start = self.starts.find(parsed)
        except NotFoundError as error:
            if found := self.starts.find_in_unread_files(parsed):
                return self._call(query, found, request)
            report = as_report(query)  # a few plain words may be a name or a message
            if " " in report.messages[0].text and self.raised(report):
                return self._report(query, report, request)
            lacks_last_letter = any(last_name(name)[:-1] == query for name in error.suggestions)
            if not lacks_last_letter and (searched := self._search_words(query)):
                return searched
            raise
        return self._file(query, start) if start.file else self._call(query, start, request)

    def raised(self, report: Report) -> tuple[Node, ...]:
        """The lines that can have made a report's message."""
        return self._reports.places(report)

    @cached_property
    def _reports(self) -> Reports:
        from opfinder.resolve.reports import Reports  # no other query needs the messages

        return Reports(self.graph, self.starts, self.nodes, self._source.version)

    @cached_property
    def _layers(self) -> LayerAnswers:
        from opfinder.resolve.layers.answers import LayerAnswers

        return LayerAnswers(self.graph, self.nodes, self._source)

    def _report(self, query: str, report: Report, request: Request) -> Answer:
        """An answer repeats one line of a log, since the rest may be long, and may hold secrets."""
        is_log = "\n" in query.strip() or len(query) > _LONGEST_REPEATED
        if not report.messages:
            start = self.starts.find(report)
            return self._call(
                f"a stack that ends in {start.roots[0].name}" if is_log else query, start, request
            )
        raised = self._reports.answer(report, request.why)
        query = raised.failure.error if is_log else query
        if raised.subject:
            raised.subject.notes += raised.notes
            answer = self._call(query, raised.subject, request)
        else:
            answer = Answer(
                query, self._source, {}, raised.trail, reached_from=raised.reached_from, notes=raised.notes
            )
        return replace(answer, raised=raised.places, failure=raised.failure)

    def _search_words(self, query: str) -> Answer | None:
        """For a few plain words that name nothing: the definitions that they may mean."""
        if not re.fullmatch(_PLAIN_WORDS, text := query.strip().rstrip("?")):
            return None
        from opfinder.resolve.queries.word_search import search_words

        steps = search_words(self.graph, text, lambda path: "\n".join(self.nodes.source_lines(path)))
        nodes = tuple(self.nodes.node(Link(step), main=True) for step in steps)
        return (
            Answer(query, self._source, answer={}, nodes=nodes, notes=(_SEARCHED,), is_search=True)
            if nodes
            else None
        )

    def _file(self, query: str, start: Start) -> Answer:
        """The ways from operators into a file; for Python, or if there are none, what it defines."""
        callers = Callers(self.graph, [step for step in start.roots if step.role != "python"])
        origins = callers.origins
        is_header = start.file.endswith(HEADERS)  # people look one up for what it declares
        trees = [
            Subtree(Link(step), main=not origins or (is_header and rank < _SHOWN_OF_A_HEADER))
            for rank, step in enumerate(start.roots[:_CALLER_NODES])
        ]
        trees += callers.trees(set(start.roots), _FORWARD_NODES)
        return Answer(
            query,
            self._source,
            answer={},
            nodes=tuple(map(self.nodes.tree, trees)),
            operators=tuple(describe(self.graph, step) for step in origins if step.role == "op"),
            reached_from=tuple(step.name for step in callers.origins),
            file=start.file,
        )

    def _call(self, query: str, start: Start, request: Request) -> Answer:
        """The kernels for the backends among the devices, and for the other keys their layers."""
        keys = [device for device in request.devices if layer_of_key(device)]
        backends = [device for device in request.devices if device not in keys]
        answer, searches = self._kernels(query, start, request._replace(devices=backends or ["cpu"]))
        if not backends:  # the CPU's trail only shows the way to the operator
            answer = replace(answer, answer={}, notes=tuple(start.notes), is_device_specific=True)
        if keys or request.layers:
            operator = next(iter(start.operators or _first_operator(searches)), None)
            answer = self._layers.with_layers(
                answer, operator, next(iter(searches.values())), keys, request.layers
            )
        if request.checks_support and not (start.is_internal or request.backward):
            answer = self._layers.with_gaps(answer, start, list(filter(is_device, backends)))
        return answer

    def _kernels(self, query: str, start: Start, request: Request) -> tuple[Answer, dict[str, Search]]:
        devices = request.devices
        start.dtype = request.dtype or start.dtype
        if start.device and tuple(devices) == DEFAULT_DEVICES:
            devices = named_devices([start.device])
        searches = searches_for(self.graph, start, devices)
        if request.backward and start.roots[0].role != "backward":
            start = self._backward_start(query, searches)
            searches = {
                device: best_search(self.graph, start, search.device) for device, search in searches.items()
            }
        callers = Callers(self.graph, start.specific or start.roots) if start.is_internal else None
        answer = {device: self._answer(start, search, callers) for device, search in searches.items()}
        is_device_specific = any(map(runs_kernel, searches.values()))
        if not is_device_specific:  # a search does not enter another device's code
            answer = dict.fromkeys(answer, max(answer.values(), key=len))
        trees = self._trail(start, list(searches.values()), callers, request.complete)
        notes = [
            *start.notes,
            *key_notes(self.graph, start, searches),
            *dtype_notes(request.dtype, answer),
            *self._fetch_note(answer),
            *override_notes(self.graph, searches.values()),
        ]
        operators = start.operators or _first_operator(searches)
        found = Answer(
            query,
            self._source,
            answer=answer,
            nodes=tuple(map(self.nodes.tree, trees)),
            operators=tuple(describe(self.graph, step) for step in operators),
            reached_from=tuple(step.name for step in callers.origins) if callers else (),
            notes=tuple(dict.fromkeys(notes)),
            is_device_specific=is_device_specific,
            why={
                device: self._why(searches[device], nodes[0])
                for device, nodes in answer.items()
                if request.why and nodes
            },
        )
        return found, searches

    def callers(self, query: str) -> Answer:
        """The ways from operators down to what a query names."""
        parsed = parse_query(query)
        if isinstance(parsed, Report) and parsed.messages:
            return self._report(query, parsed, Request(DEFAULT_DEVICES))
        start = self.starts.find(parsed, prefer_internal=True)
        if start.file:
            return self._file(query, start)
        targets = (start.specific or start.roots) if start.is_internal else start.operators[:1]
        if not targets:
            raise NotFoundError(
                f"{query} is Python code; callers takes an operator, a stub or a C++ function"
            )
        callers = Callers(self.graph, targets)
        trees = callers.trees(set(targets), _FORWARD_NODES) or [Subtree(Link(step)) for step in targets]
        notes = list(start.notes)
        if callers.is_cut_short:
            notes.append(_CUT_SHORT)
        if not callers.origins:
            notes.append("no operator reaches it by calls that the index can see")
        return Answer(
            query,
            self._source,
            answer={},
            nodes=tuple(map(self.nodes.tree, trees)),
            reached_from=tuple(step.name for step in callers.origins),
            notes=tuple(notes),
        )

    def kernels(self, start: Start, device: str) -> tuple[Node, ...]:
        """One device's answer, without a trail."""
        return self._answer(start, searches_for(self.graph, start, [device])[device], None)

    def _answer(self, start: Start, search: Search, callers: Callers | None) -> tuple[Node, ...]:
        if lacks_kernel(self.graph, start, search):
            return ()  # whatever another overload reaches
        hits = shortlist(search)
        if callers and start.roots[0].role != "stub":
            hits = _led_by_own_root(start, hits, search, callers)
        way = shown_way(search).steps
        nodes = []
        for found_by, step, condition, part in hits:
            if step not in found_by.visits:
                continue
            links = list(map(found_by.link_to, found_by.way_to(step)))
            link = callers.link_from_caller(step) if callers and step in start.roots else links[-1]
            alone = link._replace(line=0, inferred=start.is_guess or any(link.is_guess for link in links))
            node = self.nodes.node(
                alone, _devices_of(link), main=step in way or bool(part), dtypes=self.graph.dtypes(step)
            )
            if condition:
                node = replace(
                    node, condition=condition, condition_kind="else" if condition == OTHERWISE else "if"
                )
            if part:
                node = replace(node, note=f"for {base_name(part.name)}", note_kind="part")
            nodes.append(node)
        return tuple(nodes)

    def _fetch_note(self, answer: dict[str, tuple[Node, ...]]) -> list[str]:
        """Offers the source only where a first answer is new or has moved."""
        firsts = (nodes[0] for nodes in answer.values() if nodes)
        if not self.graph.compiled or all(
            node.line or node.generated or node.role == "op" for node in firsts
        ):
            return []
        hint = self._fetch_hint(self._source.version)
        return [f"for the lines of the C++ that is new or has moved, run: {hint}"]

    def _why(self, search: Search, first: Node) -> tuple[Ranked, ...]:
        from opfinder.resolve.ranking.reasons import weighed_ways

        search = next((hit.search for hit in shortlist(search)), search)  # a composite's part has its own
        steps = [step for step in search.visits if (step.name, step.path) == (first.name, first.path)]
        if not steps or not runs_kernel(search):
            return (Ranked(first, ()),)
        return tuple(
            Ranked(self.nodes.node(search.link_to(found.step)._replace(line=0, branch=0)), found.reasons)
            for found in weighed_ways(search, steps[0])
        )

    def _trail(
        self, start: Start, searches: list[Search], callers: Callers | None, complete: bool
    ) -> list[Subtree]:
        """The forward trees, then the ways from callers or else the backward nodes."""
        expanded = set[TrailStep]()
        trees = self._forward(start, searches, expanded, complete)
        trees[0].link = trees[0].link._replace(inferred=start.is_guess)
        for rank, step in enumerate(start.candidates):
            trees.append(Subtree(Link(step), main=rank < _SHOWN_CANDIDATES, remark="candidate"))
        if not callers:
            return trees + self._backward(searches, expanded, complete)
        for tree in trees:
            tree.link = callers.link_from_caller(tree.link.step)
            tree.devices = _devices_of(tree.link)
        if start.roots[0].role == "library" and (caller := callers.nearest(start.roots[0])):
            trees.append(Subtree(Link(caller), main=True, remark="caller"))
        return trees + callers.trees(expanded, _CALLER_NODES)

    def _forward(
        self, start: Start, searches: list[Search], expanded: set[TrailStep], complete: bool
    ) -> list[Subtree]:
        fallbacks = []
        if complete:
            for search in searches:
                search.explore()
            fallbacks = self._fallbacks(start, searches)
        builder = TrailBuilder(searches, expanded, _FORWARD_NODES, fallbacks, keeps_callees=complete)
        if complete and (builder.is_cut_short or any(search.is_cut_short for search in searches)):
            start.notes.append(_CUT_SHORT)
        return [builder.tree(root, main=root is start.roots[0]) for root in start.roots]

    def _fallbacks(self, start: Start, searches: list[Search]) -> list[Search]:
        """The composite that stands beside an operator's own kernels, for the backends that have none."""
        if not start.entry:
            return []
        dispatcher = self.graph.dispatcher
        taken = [dispatcher.key_for(start.entry, search.device) for search in searches]
        unused = [key for key in COMPOSITE_KEYS if key in dispatcher.keys(start.entry) and key not in taken]
        return [
            Search(self.graph, Start(start.operators[:1]), key, Tier.WORK).explore(most=2) for key in unused
        ]

    def _backward(self, forward: list[Search], expanded: set[TrailStep], complete: bool) -> list[Subtree]:
        nodes = backward_nodes(self.graph, forward)
        if not nodes or not complete:
            return [Subtree(Link(node.step), main=node.main) for node in nodes]
        start = _start_at_nodes([node.step for node in nodes], forward[0].start.dtype)
        searches = [
            best_search(self.graph, start, search.device).explore(expanded, _BACKWARD_STEPS)
            for search in forward
        ]
        builder = TrailBuilder(searches, expanded, _BACKWARD_NODES)
        return [builder.tree(node.step, node.main) for node in nodes]

    def _backward_start(self, query: str, forward: dict[str, Search]) -> Start:
        roots = [node.step for node in backward_nodes(self.graph, list(forward.values()))]
        if not roots:
            raise NotFoundError(f"{query} has no backward: derivatives.yaml has no formula for what it runs")
        return _start_at_nodes(roots, next(iter(forward.values())).start.dtype)


def _start_at_nodes(nodes: list[TrailStep], dtype: str) -> Start:
    return Start(nodes, QueryWords(words_of(nodes[0].name)), dtype=dtype, given=NOTHING_KNOWN)


def _led_by_own_root(start: Start, hits: list[Hit], search: Search, callers: Callers) -> list[Hit]:
    """A C++ function that was asked for is its own first answer, on the devices that it runs on."""
    device = backend(search.device)
    is_reached = len(start.roots) > 1 or not callers.backends or device in callers.backends
    own = [
        root
        for root in start.roots
        if not root.generated and (root.device == device if root.device else is_reached)
    ]
    if not own and not start.roots[0].generated:
        return []
    others = [hit for hit in hits if hit.step not in own[:1]]
    return [*(Hit(search, root) for root in own[:1]), *others][:MOST_ANSWERS]


def _devices_of(link: Link) -> list[str]:
    device = link.device or link.step.device
    return [device] if device else []


def _first_operator(searches: dict[str, Search]) -> list[TrailStep]:
    """For Python code: the first operator on the main way."""
    for search in searches.values():
        way = shown_way(search).steps
        operators = [step for step in way if step.role == "op" and not step.undefined]
        if operators and way[0].role in ("python", "binding"):
            return operators[:1]
    return []
