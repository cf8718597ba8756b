"""From the text of a query to its answer."""

from __future__ import annotations

from collections.abc import Sequence

from opfinder.aten.dispatch_keys import COMPOSITE_KEYS, DEFAULT_DEVICES, backend, named_devices
from opfinder.errors import NotFoundError
from opfinder.indexers.facts import OperatorEntry
from opfinder.model import Answer, Node
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Step, Tier
from opfinder.resolve.linking.words import Intent, words_of
from opfinder.resolve.operators import describe
from opfinder.resolve.queries.starts import Start, Starts
from opfinder.resolve.ranking.keys import key_notes, lacks_kernel, override_notes, searches_for
from opfinder.resolve.ranking.search import Search, best_search
from opfinder.resolve.ranking.shortlist import MOST, shortlist, shown_way
from opfinder.resolve.trails.backward import backward_steps
from opfinder.resolve.trails.callers import Callers
from opfinder.resolve.trails.nodes import NodeMaker
from opfinder.resolve.trails.tree import Branch, Tree
from opfinder.workspace.snapshot import Workspace

# Together under the 1,000 nodes that an answer may have.
_FORWARD_NODES, _BACKWARD_NODES, _CALLER_NODES = 640, 250, 250
_BACKWARD_STEPS = 200
_CUT_SHORT = "the trail is too long to show whole, so its least likely branches are left out"


class Resolver:
    def __init__(self, workspace: Workspace) -> None:
        self.graph = Graph(workspace.index, workspace.built)
        self.starts = Starts(self.graph, workspace.source.version)
        self._workspace, self._nodes = workspace, NodeMaker(workspace)

    def where(self, query: str, devices: Sequence[str], backward: bool, complete: bool) -> Answer:
        start = self.starts.find(query)
        if start.device and tuple(devices) == DEFAULT_DEVICES:
            devices = named_devices([start.device])
        searches = searches_for(self.graph, start, devices)
        if backward and start.roots[0].role != "backward":
            start = self._backward_start(query, searches)
            searches = {
                device: best_search(self.graph, start.roots, search.device, start.intent, start.tier)
                for device, search in searches.items()
            }
        callers = (
            Callers(self.graph, self.starts.internals, start.specific or start.roots)
            if start.is_internal
            else None
        )
        answer = {device: self._answer(start, search, callers) for device, search in searches.items()}

        placed = set[Step]()
        branches = self._forward(start, list(searches.values()), placed, complete)
        if callers:
            for branch in branches:
                branch.link = callers.link_from_caller(branch.link.step)
                branch.devices = list(filter(None, [branch.link.device or branch.link.step.device]))
            branches += callers.branches(placed, _CALLER_NODES)
        else:
            branches += self._backward(list(searches.values()), placed, complete)
        operators = start.operators or self._first_operator(searches)
        notes = [
            *start.notes,
            *key_notes(self.graph, start, searches),
            *override_notes(self.graph, searches.values()),
        ]
        return Answer(
            query,
            self._workspace.source,
            answer,
            tuple(map(self._nodes.tree, branches)),
            tuple(describe(self.graph, step) for step in operators),
            tuple(step.name for step in callers.origins) if callers else (),
            tuple(dict.fromkeys(notes)),
        )

    def callers(self, query: str) -> Answer:
        start = self.starts.find(query, prefer_internal=True)
        targets = (start.specific or start.roots) if start.is_internal else start.operators[:1]
        if not targets:
            raise NotFoundError(
                f"{query} is Python code; callers takes an operator, a stub or a C++ function"
            )
        callers = Callers(self.graph, self.starts.internals, targets)
        branches = callers.branches(set(targets), _FORWARD_NODES) or [
            Branch(Link(step), 0) for step in targets
        ]
        notes = [*start.notes, *[_CUT_SHORT] * callers.is_cut_short]
        if not callers.origins:
            notes.append("no operator reaches it by calls that the index can see")
        return Answer(
            query,
            self._workspace.source,
            {},
            tuple(map(self._nodes.tree, branches)),
            reached_from=tuple(step.name for step in callers.origins),
            notes=tuple(notes),
        )

    def kernels(self, start: Start, device: str) -> tuple[Node, ...]:
        return self._answer(start, searches_for(self.graph, start, [device])[device], None)

    def _answer(self, start: Start, search: Search, callers: Callers | None) -> tuple[Node, ...]:
        steps, device = shortlist(search), backend(search.device)
        if lacks_kernel(self.graph, start, search):
            return ()  # whatever another overload reaches
        is_reached = not callers or len(start.roots) > 1 or not callers.backends or device in callers.backends
        own = [
            root
            for root in start.roots
            if (root.device == device if root.device else is_reached) and not root.generated
        ]
        if start.is_internal and start.roots[0].role != "stub":
            steps = list(dict.fromkeys([*own[:1], *steps]))[:MOST] if own or start.roots[0].generated else []
        links = [
            callers.link_from_caller(step) if callers and step in start.roots else search.visits[step].link
            for step in steps
            if step in search.visits
        ]
        way, _ = shown_way(search)
        return tuple(
            self._nodes.node(
                link._replace(line=0, inferred=_rests_on_a_guess(search, link.step)),
                list(filter(None, [link.device or link.step.device])),
                main=link.step in way,
                dtypes=self.graph.dtypes(link.step),
            )
            for link in links
        )

    def _forward(
        self, start: Start, searches: list[Search], placed: set[Step], complete: bool
    ) -> list[Branch]:
        if complete:
            for search in searches:
                search.explore()
        tree = Tree(searches, placed, _FORWARD_NODES, self._fallbacks(start, searches, complete))
        if complete and (tree.is_cut_short or any(search.is_cut_short for search in searches)):
            start.notes.append(_CUT_SHORT)
        return [tree.branch(root, main=not turn) for turn, root in enumerate(start.roots)]

    def _fallbacks(self, start: Start, searches: list[Search], complete: bool) -> list[Search]:
        """The composite that stands beside an operator's own kernels, for the backends that have none."""
        entry = start.operators[0].fact if start.operators and complete else None
        if not isinstance(entry, OperatorEntry):
            return []
        dispatcher = self.graph.dispatcher
        taken = [dispatcher.key_for(entry, search.device) for search in searches]
        unused = [key for key in COMPOSITE_KEYS if key in dispatcher.keys(entry) and key not in taken]
        return [
            Search(self.graph, start.operators[:1], key, Intent(), Tier.WORK).explore(most=2)
            for key in unused
        ]

    def _backward(self, forward: list[Search], placed: set[Step], complete: bool) -> list[Branch]:
        is_main = backward_steps(self.graph, forward)
        roots = list(is_main)
        if not roots or not complete:
            return [Branch(Link(root), 0, main=is_main[root]) for root in roots]
        intent = Intent(words_of(roots[0].name))
        searches = [
            best_search(self.graph, roots, search.device, intent, Tier.WORK).explore(placed, _BACKWARD_STEPS)
            for search in forward
        ]
        tree = Tree(searches, placed, _BACKWARD_NODES)
        return [tree.branch(root, main=is_main[root]) for root in roots]

    def _backward_start(self, query: str, forward: dict[str, Search]) -> Start:
        if not (roots := list(backward_steps(self.graph, list(forward.values())))):
            raise NotFoundError(f"{query} has no backward: derivatives.yaml has no formula for what it runs")
        return Start(roots, Intent(words_of(roots[0].name)))

    def _first_operator(self, searches: dict[str, Search]) -> list[Step]:
        """For Python code: the first operator on the main way."""
        ways = [shown_way(search)[0] for search in searches.values()]
        return [
            step for way in ways for step in way if step.role == "op" and way[0].role in ("python", "binding")
        ][:1]


def _rests_on_a_guess(search: Search, step: Step) -> bool:
    links = [search.visits[above].link for above in search.way_to(step)]
    return any(link.inferred and not link.tie for link in links)
