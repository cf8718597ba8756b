"""Lines up the words of a pasted message with the wording of one in the source.

The unit of a score is one word that both have.
"""

from __future__ import annotations

import re
from itertools import accumulate, pairwise
from typing import NamedTuple

from opfinder.indexers.messages import (
    GAP,
    OPTIONAL_END,
    OPTIONAL_START,
    REFERENCE,
    WORD,
    pair_hash,
    word_hash,
    words,
    words_in_run,
)

# What each word costs that only one side has.
_MISSING = 0.7  # the source has it
_CUT_OFF = 0.02  # the source has it after the paste's end
_CUT_SHORT = 0.4  # once, so that a message which ends where the paste does comes first
_UNEXPLAINED = 0.6  # the paste has it where the source prints no value
_VALUE = 0.08  # the paste has it, and it is no number, where the source prints a value
_MOST_AFTER_THE_END = 3.0  # what follows a message is often a hint, a context or a line of code
_MOST_WORDS = 250
_LONGEST_OPENING_VALUE = 10  # words
_MOST_REPEATS = 4  # of one run in a paste
FEWEST_FOR_A_LOOSE_MATCH = 6
_WORDS_THAT_TELL = 24  # of a longer paste, only so many need to be accounted for


class Alignment(NamedTuple):
    """How well a paste fits a wording."""

    score: float
    shared: int  # words
    differing: int  # words before the end of either text
    skipped: int = 0  # words of the paste before the first shared one
    ends_together: bool = False  # neither text goes on after the other's end

    @property
    def is_weak(self) -> bool:
        """Whether words differ, or the shared ones are only a remark at the end of another message."""
        return self.differing > 0 or self.skipped > max(self.shared, _LONGEST_OPENING_VALUE)

    @property
    def is_whole(self) -> bool:
        """Whether the wording makes all of the paste, and is too long to do so by chance."""
        return self.ends_together and not self.is_weak and self.shared >= FEWEST_FOR_A_LOOSE_MATCH


class _Run(NamedTuple):
    hash: str
    required_before: int  # words that every such message has before this run
    required_through: int
    values_before: int


class PastedWords:
    """The words of a paste, by the hashes of their runs."""

    def __init__(self, text: str) -> None:
        self._words = words(text)[:_MOST_WORDS]
        self._text = text
        self._letters_before = [0, *accumulate(word.isalpha() for word in self._words)]
        self._positions: dict[str, list[int]] = {}
        hashes = [*enumerate(pair_hash(*pair) for pair in pairwise(self._words))]
        self.pairs = {found for _, found in hashes}
        for position, found in (*hashes, *enumerate(map(word_hash, self._words))):
            self._positions.setdefault(found, []).append(position)

    def fit(self, wording: str) -> int:
        """A quick measure that ignores order: the runs that the paste has, less those that it lacks."""
        runs = set(wording) - {GAP}
        return 2 * len(self._positions.keys() & runs) - len(runs)

    def align(self, wording: str) -> Alignment | None:
        """The best way to find a wording's runs in the paste, in order; None for another message."""
        runs = _runs(wording)
        chains: list[tuple[Alignment, _Run, int]] = []  # with the last run, and the position after it
        for run in runs[:-1]:
            length = words_in_run(run.hash)
            chains += [
                (self._extended(chains, run, position, length), run, position + length)
                for position in self._positions.get(run.hash, ())[:_MOST_REPEATS]
            ]
        best = max((self._ended(*chain, runs[-1]) for chain in chains), default=None)
        if not best or self._is_convincing(best):
            return best
        return best if self._is_label(best) else None

    def _is_label(self, found: Alignment) -> bool:
        """Whether a few words open the paste, and a library's text follows: `cuDNN Frontend error: ...`.

        They have to hold a name, such as `CUDA` or `PytorchStreamReader`, which no chance phrase has.
        """
        if found.is_weak or found.skipped or not found.ends_together or found.shared < 2:
            return False
        opening = " ".join(WORD.findall(self._text[:200])[: found.shared])
        return bool(re.search(r"[A-Za-z][A-Z]", opening))

    def _extended(
        self, chains: list[tuple[Alignment, _Run, int]], run: _Run, position: int, length: int
    ) -> Alignment:
        options = []
        for before, last, end in ((Alignment(0, 0, 0), _Run("", 0, 0, 0), 0), *chains):
            if end <= position:
                missing = run.required_before - last.required_through
                has_value = run.values_before > last.values_before
                unexplained = 0 if has_value else position - end
                cost = _MISSING * missing + _UNEXPLAINED * unexplained + _VALUE * self._letters(end, position)
                differing = before.differing + missing + unexplained
                skipped = before.skipped if before.shared else self._letters(0, position)
                options.append(
                    Alignment(before.score + length - cost, before.shared + length, differing, skipped)
                )
        return max(options)

    def _ended(self, chain: Alignment, last: _Run, end: int, closing: _Run) -> Alignment:
        missing, rest = closing.required_before - last.required_through, self._letters(end, len(self._words))
        has_value = closing.values_before > last.values_before
        if missing and rest <= (3 if has_value else 1):  # the paste is cut short, perhaps in a word
            is_fragment = chain.shared < FEWEST_FOR_A_LOOSE_MATCH
            return Alignment(
                chain.score - _CUT_SHORT - _CUT_OFF * missing,
                chain.shared,
                chain.differing + int(is_fragment),
                chain.skipped,
            )
        cost = min(rest * (_VALUE if has_value else _UNEXPLAINED), _MOST_AFTER_THE_END)
        cost += min(_MISSING * missing, 2 * _MOST_AFTER_THE_END)
        is_part_of_more = rest and not has_value and chain.shared < FEWEST_FOR_A_LOOSE_MATCH
        differing = chain.differing + missing + (rest if is_part_of_more else 0)
        return Alignment(chain.score - cost, chain.shared, differing, chain.skipped, has_value or not rest)

    def _is_convincing(self, found: Alignment) -> bool:
        told = min(self._letters_before[-1], _WORDS_THAT_TELL)
        if not found.differing:
            return found.shared >= FEWEST_FOR_A_LOOSE_MATCH or (
                found.shared >= 2 and 3 * found.shared >= told
            )
        if found.differing == 1 and found.shared >= max(told, 3):  # all of a short fragment
            return True
        is_long = found.shared >= FEWEST_FOR_A_LOOSE_MATCH
        return is_long and 2 * found.shared >= told and found.score >= 0.3 * found.shared

    def _letters(self, start: int, end: int) -> int:
        """The number of words in a range that are no numbers or signs."""
        return self._letters_before[end] - self._letters_before[start]


def _runs(wording: str) -> list[_Run]:
    """The runs of a wording, and then an empty one for its end."""
    runs = []
    required = values = 0
    is_optional = is_name = False
    for character in wording:
        if character in (GAP, REFERENCE):
            values += 1
        elif character in (OPTIONAL_START, OPTIONAL_END):
            is_optional = character == OPTIONAL_START
        elif not is_name:
            through = required if is_optional else required + words_in_run(character)
            runs.append(_Run(character, required, through, values))
            required = through
        is_name = character == REFERENCE
    return [*runs, _Run("", required, required, values)]
