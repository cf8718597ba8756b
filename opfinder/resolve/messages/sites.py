"""The places that can have made one message, the likeliest first."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from opfinder.aten.names import aten_op
from opfinder.indexers.facts import last_name
from opfinder.indexers.messages import MessageKind, StoredMessage
from opfinder.model import Reason
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.messages import origin
from opfinder.resolve.messages.alignment import FEWEST_FOR_A_LOOSE_MATCH, Alignment, PastedWords
from opfinder.resolve.messages.failing_call import FailingCall
from opfinder.resolve.messages.matching import Match, MessageTable
from opfinder.resolve.messages.ranker import Ranker, Scored, is_in_file
from opfinder.resolve.queries.error_lookup import dtype_switches
from opfinder.resolve.queries.place_lookup import indexed_paths
from opfinder.resolve.queries.reports import Location, Message

MOST_SITES = 10
_MARGIN = 3.0  # a place that scores so much less than the best is another message
_CLOSE = 1.5
_MOST_SEARCHED_WORDS = 24
_MOST_QUOTES = 6
_OF_OWN_CHECKS = ("ValueError", "TypeError", "AssertionError", "KeyError")  # they seldom wrap another error
# A plain check's error may arrive as any of these, depending on the version.
_ANY_CHECK_THROWS = r"(?:Runtime|Accelerator|OutOfMemory|Dist\w*)Error"
_NEAR_LINES = 15
_QUOTED_WITHIN = 400  # characters from the message's start


class Site(NamedTuple):
    """A check, throw or warning."""

    path: str
    line: int
    end_line: int
    function: str
    doubt: str = ""  # why it is only inferred
    is_text_only: bool = False  # the text is put together here, and thrown by code that uses it
    reasons: tuple[Reason, ...] = ()


_WEAK = "the match is weak: this may be another message, one from another version, or Python's own"
_BY_PLACE = "no message here has these words; this is the likeliest one at the place that the paste names"
_BY_CLASS = "no message here has enough of these words; PyTorch has an exception of this name"
_RELAYED = "code outside PyTorch raised this, with words that it may have taken from an error of PyTorch's"
_NO_FRAME = "the traceback does not end in this Python code, so it may only have the same words"


class Sites:
    """Looks up messages in one index."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._table: MessageTable | None = None
        self._uses = cache(self._count_uses)

    def find(self, message: Message, call: FailingCall) -> tuple[Message, list[Site]]:
        """The places, and the part of the message that they make: an application may quote it in its own."""
        if origin.is_about_builtins(message):
            return message, []
        if message.is_stray:
            return self._quoted(message, [message, *_parts(message, is_own=True)], call) or (message, [])
        raiser = origin.foreign_raiser(message)
        weak: tuple[Message, list[Site]] = (message, [])
        if not raiser or origin.may_relay(raiser):
            weak = (message, self._by_words(message, call))
            if weak[1] and not weak[1][0].doubt:
                return weak
        may_quote = not raiser or (raiser.is_frame and message.exception not in _OF_OWN_CHECKS)
        if may_quote and (quoted := self._quoted(message, _parts(message, is_own=not raiser), call)):
            part, sites = quoted
            return part, [site._replace(doubt=_RELAYED) for site in sites] if raiser else sites
        return message, weak[1] or self._by_place(message) or ([] if raiser else self._by_class(message))

    def _quoted(
        self, message: Message, parts: Iterable[Message], call: FailingCall
    ) -> tuple[Message, list[Site]] | None:
        """The first part of a text that is surely a message of PyTorch's, and its places."""
        for part in parts:
            ranked = [one for one in self._ranked(part) if _starts_it(one.match, part, message)]
            if (sites := self._sites(part, ranked, call)) and not sites[0].doubt:
                return part, sites
        return None

    def _by_class(self, message: Message) -> list[Site]:
        """An exception's class may put its text together from very few words of its own."""
        found = self._messages.of_owner(f"{message.exception}.__init__")
        return [_site(path, stored, _BY_CLASS) for path, stored in found[:MOST_SITES]]

    def _by_words(self, message: Message, call: FailingCall) -> list[Site]:
        """An installed torch's own files are read where a message of theirs may be the one."""
        index = self._graph.catalog.index
        ranked = self._ranked(message)
        paths = [one.match.path for one in _near_the_best(ranked)[:MOST_SITES]]
        paths += [path for frame in message.frames[:1] for path in indexed_paths(self._graph, frame)[:1]]
        if index.refresh(paths):
            self._table = None
            ranked = self._ranked(message)
        if not ranked or ranked[0].match.alignment.is_weak:
            words = message.text.split()[:_MOST_SEARCHED_WORDS]
            phrases = [" ".join(words[start : start + 3]) for start in range(0, max(len(words) - 2, 1), 2)]
            if words and index.discover(phrases):
                self._table = None
                ranked = self._ranked(message)
        return self._sites(message, ranked, call)

    @property
    def _messages(self) -> MessageTable:
        self._table = self._table or MessageTable(self._graph.catalog.index)
        return self._table

    def _ranked(self, message: Message) -> list[Scored]:
        ranker = Ranker(message, self._uses)
        matches = self._switches(message) or [
            match for match in self._messages.matches(message.text) if _is_possible(match, message, ranker)
        ]
        return ranker.ranked(matches)

    def _switches(self, message: Message) -> list[Match]:
        """A dtype switch is known by its label. One that lacks the message's dtype fits better."""
        return [
            Match(
                path,
                StoredMessage(site.line, site.line, MessageKind.ERROR, message.exception, site.function, ""),
                Alignment(score=2 if admits else 4, shared=4, differing=0),
            )
            for path, site, admits in dtype_switches(self._graph, message)
        ]

    def _sites(self, message: Message, ranked: list[Scored], call: FailingCall) -> list[Site]:
        if len(ranked) > 1 and ranked[0].score - ranked[1].score < _CLOSE and (costs := call.reached):
            ranked = Ranker(message, self._uses).ranked([one.match for one in ranked], costs)
        sites: dict[tuple[str, int], Site] = {}
        for match, reasons in _near_the_best(ranked):
            site = _site(match.path, match.message, _doubt(match, message))._replace(reasons=reasons)
            sites.setdefault((site.path, site.line), site)
        return list(sites.values())[:MOST_SITES]

    def _by_place(self, message: Message) -> list[Site]:
        """For unknown words, the check at the place that the message names, or that its last frame is at."""
        frame = message.frames[0] if message.frames else Location("")
        if not frame.line or (frame.is_frame and not origin.is_raised_at(frame, message)):
            return []
        found = [
            (max(stored.line - frame.line, frame.line - stored.end_line, 0), path, stored)
            for path in indexed_paths(self._graph, frame)[:1]
            for stored in self._messages.in_file(path)
            if frame.function in (last_name(stored.owner), "")
            and (stored.kind is MessageKind.WARNING) == message.is_warning
        ]
        if not found:
            return []
        paste = PastedWords(message.text)
        distance, path, stored = min(found, key=lambda one: (-max(paste.fit(one[2].wording), 0), one[0]))
        if (distance and not message.text) or (distance > _NEAR_LINES and not frame.function):
            return []  # a bare `assert` is not among the messages
        return [_site(path, stored, _BY_PLACE if distance or not frame.function else "")]

    def _count_uses(self, function: str) -> int:
        name = function
        while name and not self._graph.catalog.entries[aten_op(name).packet]:
            name = name.rpartition("_")[0]
        return self._graph.catalog.index.count_mentions(name) if name else 0


def _parts(message: Message, is_own: bool) -> Iterator[Message]:
    """The first line alone, since other output may follow it, and then what comes after each label."""
    text = message.text
    if is_own and "\n" in text:
        yield message._replace(text=text.partition("\n")[0])
    if message.is_assertion:
        return
    labels = re.finditer(r"(?:[:\]]|!!!| [-|])\s+(?=\S+ \S+ \S+ \S)", text[:_QUOTED_WITHIN])
    first_line = len(text.partition("\n")[0])
    # Later lines hold advice, except that of a graph break, which has its words.
    labels = (
        one for one in labels if one.start() < first_line or text.endswith("Explanation", 0, one.start())
    )
    for label in list(labels)[:_MOST_QUOTES]:
        exception = message.exception if message.is_warning else ""
        frames = message.frames if is_own else ()
        yield message._replace(text=text[label.end() :].strip("'\" "), exception=exception, frames=frames)


def _starts_it(match: Match, part: Message, whole: Message) -> bool:
    """Within another text, a message has to be long enough not to stand there by chance."""
    is_long = match.alignment.shared >= FEWEST_FOR_A_LOOSE_MATCH - 1 and match.alignment.skipped <= 4
    return is_long or (whole.text.startswith(part.text) and not whole.is_stray)


def _site(path: str, stored: StoredMessage, doubt: str) -> Site:
    return Site(path, stored.line, stored.end_line, stored.owner, doubt, stored.kind is MessageKind.TEXT)


def _near_the_best(ranked: list[Scored]) -> list[Scored]:
    return [one for one in ranked if one.score > ranked[0].score - _MARGIN]


def _doubt(match: Match, message: Message) -> str:
    """Words that differ leave no doubt where the paste names the very function."""
    last = message.frames[0] if message.frames else Location("")
    is_in_last = is_in_file(last, match.path)
    if origin.foreign_raiser(message):
        return _RELAYED
    if is_in_last and match.message.line <= last.line <= match.message.end_line:
        return ""
    if match.alignment.is_weak or (origin.is_pythons_too(message) and not is_in_last):
        return _WEAK
    return _NO_FRAME if _lacks_its_frame(match, message) else ""


def _lacks_its_frame(match: Match, message: Message) -> bool:
    is_raise = match.path.endswith(".py") and match.message.kind is MessageKind.ERROR
    return is_raise and origin.outside_frame(message) is not None and not message.traced


def _is_possible(match: Match, message: Message, ranker: Ranker) -> bool:
    if message.is_assertion:
        named = [frame for frame in message.frames if frame.function and not is_in_file(frame, match.path)]
        return match.message.kind is MessageKind.ASSERTION and not (named and match.alignment.is_weak)
    if origin.is_vendored_copy(message, match.path):
        return False
    if origin.foreign_raiser(message) and (match.path.endswith(".py") or match.alignment.is_weak):
        return False
    is_long = match.alignment.shared >= FEWEST_FOR_A_LOOSE_MATCH
    if _lacks_its_frame(match, message) and not (is_long and not match.alignment.is_weak):
        return False
    is_sure = is_long and not match.alignment.is_weak
    return (
        is_sure
        or bool(re.fullmatch(_ANY_CHECK_THROWS, message.exception))
        or not ranker.exception_differs(match)
    )
