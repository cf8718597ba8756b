"""Answers a log: its root cause, the line that makes it, and the calls that reach that line."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from opfinder.errors import NotFoundError
from opfinder.indexers.facts import last_name
from opfinder.model import Failure, Node, PastedLine, Ranked
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.plumbing import is_plumbing_file
from opfinder.resolve.linking.steps import Link
from opfinder.resolve.messages import origin
from opfinder.resolve.messages.failing_call import FailingCall
from opfinder.resolve.messages.frames import quoted_lines
from opfinder.resolve.messages.sites import MOST_SITES, Site, Sites
from opfinder.resolve.messages.written import printed_values, written_message
from opfinder.resolve.queries.error_lookup import find_subject, start_at_lines
from opfinder.resolve.queries.place_lookup import (
    definition_at,
    definitions_in,
    indexed_paths,
    repository_paths,
)
from opfinder.resolve.queries.reports import Message, Report
from opfinder.resolve.queries.start import Start
from opfinder.resolve.queries.starts import Starts
from opfinder.resolve.trails.callers import Callers
from opfinder.resolve.trails.nodes import NodeMaker

_MOST_CALLERS = 60
_CALLER_NODES = 250
_MOST_READ = 3  # places whose source is read for the condition and the values
_MOST_OTHERS = 3
_LONGEST_QUOTE = 120
_FETCH = "if it is from another version, run: opfinder fetch"


class Raised(NamedTuple):
    """What a report leads to."""

    failure: Failure
    places: tuple[Node, ...] = ()
    subject: Start | None = None  # other code that the message names, or the kernel whose assertion failed
    trail: tuple[Node, ...] = ()
    reached_from: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class _Found(NamedTuple):
    message: Message  # of the report
    text: str  # the part of it that the sites make
    sites: list[Site]
    call: FailingCall


class Reports:
    """Looks up reports in one workspace."""

    def __init__(self, graph: Graph, starts: Starts, nodes: NodeMaker, version: str) -> None:
        self._graph = graph
        self._starts = starts
        self._sites = Sites(graph)
        self._nodes = nodes
        self._version = version

    def places(self, report: Report) -> tuple[Node, ...]:
        """The lines that can have made the report's root cause."""
        return self._places(self._root_cause(report)) if report.messages else ()

    def answer(self, report: Report, why: bool) -> Raised:
        """The same, with the calls that reach the first. An error from outside is a `NotFoundError`."""
        found = self._root_cause(report)
        if not found.sites:
            return self._without_site(found, report)
        message, first, places = found.message, found.sites[0], self._places(found)
        notes = [first.doubt] if first.doubt else []
        subject = find_subject(self._graph, message)
        if message.is_assertion:
            subject = start_at_lines(self._graph, [(first.path, last_name(first.function), first.line)])
        ways, origins, remarks = ([], (), []) if subject else self._callers(first)
        failure = self._failure(found, report, first.path)
        if why:
            ranked = (Ranked(node, site.reasons) for node, site in zip(places, found.sites, strict=True))
            failure = failure._replace(why=tuple(ranked))
        trail = (replace(places[0], main=True), *self._innermost_frame(message, first), *ways)
        return Raised(failure, places, subject, trail, origins, (*notes, *remarks))

    def _root_cause(self, report: Report) -> _Found:
        """The first message that is surely PyTorch's, or else the first that may be, or else the first.

        No warning answers for an error, nor a launcher for its worker.
        """
        first = report.messages[0]
        tried = []
        for message in report.messages:
            is_lesser = message.is_warning > first.is_warning or message.is_aftermath > first.is_aftermath
            if is_lesser and (first.exception or first.wrappers or first.is_assertion):
                break
            tried.append(self._find(message, report))
            sites = tried[-1].sites
            if message.is_assertion or (sites and not sites[0].doubt):
                return tried[-1]
        return next((found for found in tried if found.sites), tried[0])

    def _find(self, message: Message, report: Report) -> _Found:
        """The places of one message. Where its words leave doubt, the `raise` that it ends at has none."""
        message = origin.without_helpers(message)
        path, lines = self._last_frame(message)
        if len(lines) == 1:
            message = message._replace(
                frames=(message.frames[0]._replace(line=lines[0]), *message.frames[1:])
            )
        call = FailingCall(self._graph, self._starts, message, report)
        part, sites = self._sites.find(message, call)
        is_raise = lines and not message.is_aftermath and origin.is_raised_at(message.frames[0], message)
        if is_raise and (not sites or (sites[0].doubt and len(lines) == 1)):
            doubt = "several lines of this function have the traceback's code" if lines[1:] else ""
            sites = [Site(path, line, line, message.frames[0].function, doubt) for line in lines[:MOST_SITES]]
        return _Found(message, part.text, sites, call)

    def _last_frame(self, message: Message) -> tuple[str, list[int]]:
        """The indexed file of a message's innermost frame, and its lines there if the file is on disk."""
        for frame in message.frames[:1]:
            for path in indexed_paths(self._graph, frame)[:1] if frame.code else ():
                return path, quoted_lines(frame, self._nodes.source_lines(path))
        return "", []

    def _without_site(self, found: _Found, report: Report) -> Raised:
        """An answer from what else the message holds: a name, a place, or its frames."""
        message = found.message
        failure = self._failure(found, report)
        if subject := find_subject(self._graph, message):
            return Raised(failure, subject=subject)
        named = message.frames[0] if message.frames and not message.frames[0].is_frame else None
        if named and message.is_assertion and (path := next(iter(repository_paths(named.path)), "")):
            node = Node("raise", named.function or path.rpartition("/")[2], path, named.line, main=True)
            node = replace(node, condition=message.text, inferred=True, note="as the paste gives it")
            note = f"the source of PyTorch {self._version} at hand lacks this assertion; {_FETCH}"
            return Raised(failure, (node,), trail=(node,), notes=(note,))
        is_outside = (
            origin.foreign_raiser(message)
            or origin.outside_frame(message)
            or (message.is_assertion and named)
        )
        if not is_outside:
            try:
                start = self._starts.find(
                    Report((), message.frames or report.frames, message.symbols or report.symbols)
                )
            except NotFoundError:
                pass
            else:
                start.notes.append(
                    f"{self._unmatched(message, report)}; this is its innermost frame in PyTorch"
                )
                functions = {frame.function for frame in message.python_frames}
                start.is_guess |= bool(functions) and last_name(start.roots[0].name) not in functions
                return Raised(failure, subject=start)
        raise NotFoundError(self._refusal(message, report))

    def _refusal(self, message: Message, report: Report) -> str:
        """Says whose error it is, as far as its frames show."""
        quoted = repr(message.heading[:_LONGEST_QUOTE])
        frame = (
            message.frames[0] if message.is_assertion and message.frames else origin.foreign_raiser(message)
        )
        if message.is_stray:
            quoted = "this stack"
        if frame:
            owner = "code that Inductor generated" if frame.package == "Inductor" else frame.package
            return f"{quoted} comes from {f'{owner}, at ' if owner else ''}{frame}, and not from PyTorch"
        if frame := origin.outside_frame(message):
            call = f": {frame.code[:_LONGEST_QUOTE]}" if frame.code else ""
            return f"{quoted} came out of {frame}{call}; {self._unmatched(message, report)}; {_FETCH}"
        if message.exception or message.wrappers or message.is_assertion:
            return f"{quoted}: {self._unmatched(message, report)}; {_FETCH}"
        if report.lines > 1:
            return (
                f"found no exception or message of PyTorch {self._version} in these {report.lines:,} lines; "
                "paste the traceback, or only the error's line"
            )
        return f"{quoted} is no name or call, and {self._unmatched(message, report)}; {_FETCH}"

    def _unmatched(self, message: Message, report: Report) -> str:
        if message.is_aftermath:
            return "it only says that something else failed, whose error is not in the paste"
        if not (message.exception or message.wrappers or message.is_assertion) and report.lines > 1:
            return "no exception was found in the paste"
        if not message.text:
            return "it has no message"
        return f"no message of PyTorch {self._version} has these words"

    def _failure(self, found: _Found, report: Report, path: str = "") -> Failure:
        message, line = found.message, found.call.user_line
        is_whole = message.exception or message.wrappers or message.is_assertion
        heading = (message if is_whole else message._replace(text=found.text)).heading
        if not is_whole and not found.sites and report.lines > 1:  # its first line may be anything
            heading = f"a log of {report.lines:,} lines"
        others = [other for other in report.messages if other.exception]
        headings = dict.fromkeys(other.heading[:_LONGEST_QUOTE] for other in others if not other.is_warning)
        headings.pop(heading[:_LONGEST_QUOTE], None)
        command, tells = found.call.command(path) or (None, None)
        return Failure(
            heading,
            message.exception or None,
            message.rank,
            line and PastedLine(line.path, line.line, line.function, line.code[:200], line.package or None),
            found.call.operator() if found.sites and not path.endswith(".py") else None,
            tuple(filter(None, message.wrappers)),
            tuple(headings)[:_MOST_OTHERS],
            command,
            tells,
        )

    def _callers(self, site: Site) -> tuple[list[Node], tuple[str, ...], list[str]]:
        """The paths to a site, the operators that they start at, and any note."""
        function = definition_at(self._graph, site.path, site.line)
        callers = Callers(self._graph, [function] if function else [], most=_MOST_CALLERS)
        ways = callers.trees({function} if function else set(), _CALLER_NODES)
        origins = tuple(step.name for step in callers.origins)
        if callers.is_cut_short and (not origins or is_plumbing_file(site.path)):
            return [], (), ["too many calls reach this line to list them"]
        notes = ["only the nearest of the calls that reach this line are listed"] * callers.is_cut_short
        return list(map(self._nodes.tree, ways)), origins, notes

    def _places(self, found: _Found) -> tuple[Node, ...]:
        text = " ".join(found.text.split())
        return tuple(self._place(site, text, rank < _MOST_READ) for rank, site in enumerate(found.sites))

    def _place(self, site: Site, text: str, reads_source: bool) -> Node:
        lines = self._nodes.source_lines(site.path) if reads_source else []
        written = written_message(site.path, lines, site.line) if lines else None
        return self._nodes.placed(
            Node(
                "raise",
                site.function or site.path.rpartition("/")[2],
                site.path,
                site.line,
                end_line=site.end_line,
                inferred=bool(site.doubt),
                note="the text is put together here" if site.is_text_only else None,
                condition=(written.condition or None) if written else None,
                values=printed_values(written.parts, text) if written else (),
            )
        )

    def _innermost_frame(self, message: Message, site: Site) -> list[Node]:
        """The function of PyTorch's in which a traceback ends, unless it raised the message.

        A frame from another version is left out if its name is not enough to tell which function it is.
        """
        for frame in message.python_frames[:1] if not message.wrappers else ():
            for path in indexed_paths(self._graph, frame)[:1]:
                step = definition_at(self._graph, path, frame.line, frame.function)
                if not step or (path == site.path and step.line <= site.line <= step.end_line):
                    continue
                names = [last_name(other.name) for other in definitions_in(self._graph, path)]
                code = self._nodes.source_lines(path)[step.line - 1 : step.end_line]
                is_there = (
                    frame.code in map(str.strip, code) if code else step.line <= frame.line <= step.end_line
                )
                if is_there or names.count(frame.function) == 1:
                    return [self._nodes.node(Link(step), main=True, remark="frame")]
        return []
