"""Answers a pasted error, warning or traceback with the lines that make its message."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from opfinder.indexers.facts import last_name
from opfinder.model import Node
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.plumbing import is_plumbing_file
from opfinder.resolve.linking.steps import Link
from opfinder.resolve.messages.sites import Site, Sites
from opfinder.resolve.messages.written import printed_values, written_message
from opfinder.resolve.queries.error_lookup import find_subject, start_at_lines
from opfinder.resolve.queries.place_lookup import definition_at, indexed_paths
from opfinder.resolve.queries.reports import Message, Report
from opfinder.resolve.queries.start import Start
from opfinder.resolve.queries.starts import Starts
from opfinder.resolve.trails.callers import Callers
from opfinder.resolve.trails.nodes import NodeMaker

_MOST_CALLERS = 60
_CALLER_NODES = 250
_MOST_READ = 3  # places whose source is read for the condition and the values
_WEAK = "the match is weak: this may be another message, one from another version, or Python's own"


class Raised(NamedTuple):
    """What a report's message leads to."""

    places: tuple[Node, ...]
    subject: Start | None  # other code that the message names, or the kernel whose assertion failed
    trail: tuple[Node, ...] = ()
    reached_from: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Reports:
    """Looks up reports in one workspace."""

    def __init__(self, graph: Graph, starts: Starts, nodes: NodeMaker) -> None:
        self._graph = graph
        self._sites = Sites(graph, starts)
        self._nodes = nodes

    def places(self, report: Report) -> tuple[Node, ...]:
        """The lines that can have made the report's message."""
        found = self._sites.find(report)
        return self._places(*found) if found else ()

    def answer(self, report: Report) -> Raised | None:
        """The same, with the calls that reach the first. None if no message is known."""
        if not (found := self._sites.find(report)):
            subjects = (find_subject(self._graph, message) for message in report.messages)
            subject = next(filter(None, subjects), None)
            return Raised((), subject) if subject else None
        message, sites = found
        first, places = sites[0], self._places(message, sites)
        notes: tuple[str, ...] = (_WEAK,) if first.is_weak else ()
        subject = find_subject(self._graph, message)
        if message.is_assertion:
            subject = start_at_lines(self._graph, [(first.path, last_name(first.function), first.line)])
        if subject:
            return Raised(places, subject, notes=notes)
        function = definition_at(self._graph, first.path, first.line)
        callers = Callers(self._graph, [function] if function else [], most=_MOST_CALLERS)
        ways = callers.trees({function} if function else set(), _CALLER_NODES)
        origins = tuple(step.name for step in callers.origins)
        if callers.is_cut_short and (not origins or is_plumbing_file(first.path)):
            ways, origins = [], ()
            notes += ("too many calls reach this line to list them; a whole traceback tells which did",)
        elif callers.is_cut_short:
            notes += ("only the nearest of the calls that reach this line are listed",)
        trail = (
            replace(places[0], main=True),
            *self._innermost_frame(message, first),
            *map(self._nodes.tree, ways),
        )
        return Raised(places, None, trail, origins, notes)

    def _places(self, message: Message, sites: list[Site]) -> tuple[Node, ...]:
        return tuple(self._place(site, message, rank < _MOST_READ) for rank, site in enumerate(sites))

    def _place(self, site: Site, message: Message, reads_source: bool) -> Node:
        lines = self._nodes.source_lines(site.path) if reads_source else []
        written = written_message(site.path, lines, site.line) if lines else None
        return self._nodes.placed(
            Node(
                "raise",
                site.function or site.path.rpartition("/")[2],
                site.path,
                site.line,
                end_line=site.end_line,
                inferred=site.is_weak,
                note="the text is put together here" if site.is_text_only else None,
                condition=(written.condition or None) if written else None,
                values=printed_values(written.parts, message.text) if written else (),
            )
        )

    def _innermost_frame(self, message: Message, site: Site) -> list[Node]:
        """The last Python function of PyTorch's that a traceback passes, unless it raised the message."""
        for frame in message.frames:
            for path in indexed_paths(self._graph, frame)[:1] if frame.is_frame else ():
                step = definition_at(self._graph, path, frame.line, frame.function)
                if not step or (path == site.path and step.line <= site.line <= step.end_line):
                    return []
                return [self._nodes.node(Link(step), main=True, remark="frame")]
        return []
