"""The places that can have made the messages of a report, the likeliest first."""

from __future__ import annotations

import re
from itertools import groupby
from typing import NamedTuple

from opfinder.aten.names import aten_op
from opfinder.errors import OpfinderError
from opfinder.indexers.facts import last_name
from opfinder.indexers.messages import MessageKind
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Tier
from opfinder.resolve.messages.hints import Hints, Ranked
from opfinder.resolve.messages.matching import Match, MessageTable
from opfinder.resolve.queries.error_lookup import dtype_switches
from opfinder.resolve.queries.query import parse_query
from opfinder.resolve.queries.reports import Message, Report
from opfinder.resolve.queries.starts import Starts
from opfinder.resolve.ranking.search import Search

MOST_SITES = 10
_MARGIN = 3.0  # a place that scores so much less than the best is another message
_CLOSE = 1.2
_MOST_REACHED = 80
_MOST_SEARCHED_WORDS = 24
_FEWEST_WORDS_UNDER_ANOTHER_EXCEPTION = 6
# The interpreter's own messages, which PyTorch imitates in places.
_PYTHONS_OWN = (
    r"object (?:has no attribute|is not \w+able)|unsupported operand type|division by zero"
    r"|required positional argument|unexpected keyword argument|values to unpack"
)
_ABOUT_BUILTINS = r"^'(?:NoneType|int|float|str|list|tuple|dict)' obj|: '(?:int|float|str)' and|^division"


class Site(NamedTuple):
    """A check, throw or warning."""

    path: str
    line: int
    end_line: int
    function: str
    is_weak: bool = False
    is_text_only: bool = False  # the text is put together here, and thrown by code that uses it


class Sites:
    """Looks up messages in one index."""

    def __init__(self, graph: Graph, starts: Starts) -> None:
        self._graph = graph
        self._starts = starts
        self._table: MessageTable | None = None

    def find(self, report: Report) -> tuple[Message, list[Site]] | None:
        """The first of the report's messages that is PyTorch's, or else the first that may be."""
        weak = None
        for message in report.messages:
            sites = self._of_message(message, report)
            if sites and not sites[0].is_weak:
                return message, sites
            weak = weak or (sites and (message, sites))
        return weak or None

    def _current_matches(self, message: Message, hints: Hints) -> list[Ranked]:
        """An installed torch's own files are read where a message of theirs may be the one."""
        index = self._graph.catalog.index
        ranked = self._matches(message, hints)
        if index.refresh([match.path for _, match in _near_the_best(ranked)[:MOST_SITES]]):
            ranked = self._matches(message, hints, reload=True)
        if not ranked or ranked[0].match.alignment.is_weak:
            words = message.text.split()[:_MOST_SEARCHED_WORDS]
            phrases = [" ".join(words[start : start + 3]) for start in range(0, max(len(words) - 2, 1), 2)]
            if index.discover(phrases):
                return self._matches(message, hints, reload=True)
        return ranked

    def _matches(self, message: Message, hints: Hints, reload: bool = False) -> list[Ranked]:
        if reload or not self._table:
            self._table = MessageTable(self._graph.catalog.index)
        return hints.ranked(
            [match for match in self._table.matches(message.text) if _is_possible(match, message, hints)]
        )

    def _of_message(self, message: Message, report: Report) -> list[Site]:
        if switches := dtype_switches(self._graph, message):
            return [Site(path, site.line, site.line, site.function) for path, site in switches[:MOST_SITES]]
        is_pythons_too = bool(re.search(_PYTHONS_OWN, message.text))
        if is_pythons_too and re.search(_ABOUT_BUILTINS, message.text):
            return []
        ranked = self._current_matches(message, Hints(message, report.symbols))
        if len(ranked) > 1 and ranked[0].score - ranked[1].score < _CLOSE:
            hints = Hints(message, report.symbols, self._reached(message, report))
            ranked = hints.ranked([match for _, match in ranked])
        sites: dict[tuple[str, int], Site] = {}
        for path, stored, alignment in self._with_ties_broken(_near_the_best(ranked)):
            is_text = stored.kind is MessageKind.TEXT
            is_in_frame = any(frame.path.endswith(path) for frame in message.frames[:1])
            is_weak = alignment.is_weak or (is_pythons_too and not is_in_frame)
            site = Site(path, stored.line, stored.end_line, stored.owner, is_weak, is_text)
            sites.setdefault((path, stored.line), site)
        return list(sites.values())[:MOST_SITES]

    def _with_ties_broken(self, ranked: list[Ranked]) -> list[Match]:
        """Of equals, first the place in the most used operator, and then those in other files."""
        matches: list[Match] = []
        for _, group in groupby(ranked[: 3 * MOST_SITES], lambda one: round(one.score, 6)):
            equals = [match for _, match in group]
            equals.sort(key=lambda match: -self._uses(last_name(match.message.owner)))
            turns = {
                match: [other.path for other in equals[:at]].count(match.path)
                for at, match in enumerate(equals)
            }
            matches += sorted(equals, key=turns.__getitem__)
        return matches

    def _uses(self, function: str) -> int:
        """The number of files that call the operator that a function is named after."""
        name = function
        while name and not self._graph.catalog.entries[aten_op(name).packet]:
            name = name.rpartition("_")[0]
        return self._graph.catalog.index.count_mentions(name) if name else 0

    def _reached(self, message: Message, report: Report) -> set[tuple[str, str]]:
        """The functions near the call that the innermost frame of Python makes."""
        code = report.call or next((frame.code for frame in message.frames if frame.is_frame), "")
        try:
            start = self._starts.find(parse_query(code))
        except OpfinderError:
            return set()
        device = "cuda" if "cuda" in message.text.lower() else "cpu"
        search = Search(self._graph, start, device, Tier.PLUMBING).explore(most=_MOST_REACHED)
        return {(step.path or "", last_name(step.name)) for step in search.visits}


def _near_the_best(ranked: list[Ranked]) -> list[Ranked]:
    return [one for one in ranked if one.score > ranked[0].score - _MARGIN]


def _is_possible(match: Match, message: Message, hints: Hints) -> bool:
    if message.is_assertion:
        return match.message.kind is MessageKind.ASSERTION
    innermost = next((frame for frame in message.frames if frame.is_frame), None)
    is_raise = match.path.endswith(".py") and match.message.kind is MessageKind.ERROR
    is_short = match.alignment.shared < _FEWEST_WORDS_UNDER_ANOTHER_EXCEPTION
    if is_raise and is_short and innermost and "torch/" not in innermost.path:
        return False
    is_long = not is_short and not match.alignment.is_weak
    return is_long or message.exception == "RuntimeError" or not hints.exception_differs(match)
