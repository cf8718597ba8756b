"""Finds the messages of the index whose wording a paste has."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from opfinder.index.store import Index
from opfinder.indexers.facts import MESSAGES_KEY, last_name
from opfinder.indexers.messages import (
    REFERENCE,
    MessageKind,
    StoredMessage,
    name_hash,
)
from opfinder.resolve.messages.alignment import Alignment, PastedWords

_MOST_ALIGNED = 80
_MOST_SEARCHED_ALONE = 100
_MOST_USERS_OF_A_TEXT = 30


class Match(NamedTuple):
    path: str
    message: StoredMessage
    alignment: Alignment


class MessageTable:
    """All messages as one string with a line for each, since a run of words is one character of it."""

    def __init__(self, index: Index) -> None:
        self._rows = index.get(MESSAGES_KEY)
        self._text = "".join(f"\n{row.payload}" for row in self._rows) + "\n"

    def matches(self, text: str) -> list[Match]:
        """The messages that the text can be, in no order."""
        paste = PastedWords(text)
        found = []
        for path, message in map(self._message_at, self._candidates(paste)):
            users = list(self._users(path, message)) if message.kind is MessageKind.TEXT else []
            for user_path, user in users or [(path, message)]:
                if alignment := paste.align(user.wording):
                    found.append(Match(user_path, user, alignment))
        return found

    def in_file(self, path: str) -> list[StoredMessage]:
        lines = (line for row in self._rows if row.path == path for line in row.payload.split("\n"))
        return list(map(StoredMessage.decode, lines))

    def of_owner(self, function: str) -> list[tuple[str, StoredMessage]]:
        uses = re.finditer(re.escape(f" {function} "), self._text)
        return [self._message_at(self._line_start(use.start())) for use in uses]

    def _candidates(self, paste: PastedWords) -> list[int]:
        """The starts of the lines that have the paste's rarest pairs of words, or little that it lacks."""
        if not paste.pairs:
            return []
        hits = {(self._line_start(offset), self._text[offset]) for offset in self._offsets(paste.pairs)}
        commonness = Counter(pair for _, pair in hits)
        rarity: dict[int, float] = {}
        for start, pair in hits:
            rarity[start] = rarity.get(start, 0) + commonness[pair] ** -0.3
        rarest = sorted(rarity, key=lambda start: (-round(rarity[start], 6), start))
        fits = {start: paste.fit(self._line(start).rpartition(" ")[2]) for start in rarest[_MOST_ALIGNED:]}
        return rarest[:_MOST_ALIGNED] + sorted(fits, key=lambda start: -fits[start])[: _MOST_ALIGNED // 4]

    def _offsets(self, pairs: Collection[str]) -> Iterator[int]:
        """Where these characters are. For a few, a search for each is much faster than one for the set."""
        if len(pairs) > _MOST_SEARCHED_ALONE:
            yield from (hit.start() for hit in re.finditer(f"[{''.join(pairs)}]", self._text))
            return
        for pair in pairs:
            offset = -1
            while (offset := self._text.find(pair, offset + 1)) >= 0:
                yield offset

    def _users(self, path: str, text: StoredMessage) -> Iterator[tuple[str, StoredMessage]]:
        """The checks and warnings that print a constant's or a helper's text, with that filled in."""
        reference = REFERENCE + name_hash(last_name(text.owner))
        uses = [self._message_at(self._line_start(use.start())) for use in re.finditer(reference, self._text)]
        uses = [pair for pair in uses if pair[0] == path] or uses
        for user_path, user in uses[:_MOST_USERS_OF_A_TEXT]:
            if user.kind is not MessageKind.TEXT:
                yield user_path, user._replace(wording=user.wording.replace(reference, text.wording))

    def _line_start(self, offset: int) -> int:
        return self._text.rfind("\n", 0, offset) + 1

    def _line(self, start: int) -> str:
        return self._text[start : self._text.index("\n", start)]

    def _message_at(self, start: int) -> tuple[str, StoredMessage]:
        return self._rows[bisect_right(self._row_ends, start - 1)].path, StoredMessage.decode(
            self._line(start)
        )

    @cached_property
    def _row_ends(self) -> list[int]:
        return list(accumulate(len(row.payload) + 1 for row in self._rows))
