"""A C preprocessor's macro expansion: arguments, `#`, `##`, variadics and rescanning."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from opfinder.indexers.cpp.directives import Macro

# Well above what PyTorch's own files need.
MOST_TOKENS_PER_FILE = 300_000
DEEPEST_NESTING = 100

_TOKEN = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\d[\w.]*|\w+|\#\#|::|->|<<<|>>>|&&|\|\||\+\+|--|<<|\.\.\.
    |[-+*/%&|^<>=!]=|\n|\S""",
    re.X,
)


class ExpansionLimitError(Exception):
    """The macros of a file nest too deep, or expand to too much."""


class _Token(NamedTuple):
    text: str
    line: int = 0  # counted from the start of the macro's use; 0 for a token of a macro's body
    hidden: frozenset[str] = frozenset()  # the macros that made it, which it must not expand again


class Expander:
    """Expands the macros that `lookup` knows. All its expansions share one budget of tokens."""

    def __init__(self, lookup: Callable[[str], Macro | None]) -> None:
        self._lookup = lookup
        self._budget = MOST_TOKENS_PER_FILE

    def expand(self, text: str) -> str:
        """The expansion, in which the first copy of each argument stays on its own line."""
        words = []
        line = 0
        for token in self._rescan(_tokenize(text), 0):
            if token.line > line:
                words.append("\n" * (token.line - line))
                line = token.line
            words.append(token.text)
        return " ".join(words).replace(" :: ", "::")

    def _rescan(self, tokens: list[_Token], nesting: int) -> list[_Token]:
        if nesting > DEEPEST_NESTING:
            raise ExpansionLimitError(f"macro arguments nest more than {DEEPEST_NESTING} deep")
        done = []
        pending = tokens[::-1]
        while pending:
            token = pending.pop()
            macro = self._lookup(token.text) if token.text not in token.hidden else None
            if macro is None or (args := _take_arguments(macro, pending)) is None:
                done.append(token)
            else:
                pending += self._substitute(macro, args, token.hidden | {macro.name}, nesting)[::-1]
        return done

    def _substitute(
        self, macro: Macro, args: list[list[_Token]], hidden: frozenset[str], nesting: int
    ) -> list[_Token]:
        """The macro's body, with its arguments in place of its parameters."""
        bound = _bind(macro.params or [], args)
        expanded: dict[str, list[_Token]] = {}
        made: list[_Token] = []
        has_left_operand = False  # of a `##`; an empty argument is none
        for before, word, after in _body_words(macro.body):
            if word == "##" or (word == "#" and after in bound):
                continue
            if word not in bound:
                tokens = [_Token(word, 0, hidden)]
            elif before == "#":
                tokens = [_Token(json.dumps("".join(token.text for token in bound[word])))]
            elif "##" in (before, after):
                tokens = _hiding(bound[word], hidden)
            else:
                if word not in expanded:
                    expanded[word] = _hiding(self._rescan(bound[word], nesting + 1), hidden)
                tokens = expanded[word]
            self._spend(len(tokens) + 1)
            if before != "##" or not has_left_operand:
                has_left_operand = bool(tokens)
            elif made[-1].text == ",":  # `, ##__VA_ARGS__` drops the comma if there are none
                has_left_operand = bool(tokens)
                if not tokens:
                    made.pop()
            elif tokens:
                left = made.pop().text
                self._spend(len(left))
                tokens = [_Token(left + tokens[0].text, tokens[0].line, hidden), *tokens[1:]]
            made += tokens
        return made

    def _spend(self, tokens: int) -> None:
        self._budget -= tokens
        if self._budget < 0:
            raise ExpansionLimitError(f"macros expand to more than {MOST_TOKENS_PER_FILE:,} tokens")


def _tokenize(text: str) -> list[_Token]:
    tokens = []
    line = 0
    for word in _TOKEN.findall(text):
        if word == "\n":
            line += 1
        else:
            tokens.append(_Token(word, line))
    return tokens


@lru_cache(maxsize=1024)
def _body_words(body: str) -> list[tuple[str, str, str]]:
    """Each word of a macro's body, between the one before it and the one after it."""
    words = [word for word in _TOKEN.findall(body) if word != "\n"]
    return list(zip(["", *words], words, [*words[1:], ""], strict=False))


def _hiding(tokens: list[_Token], hidden: frozenset[str]) -> list[_Token]:
    return [_Token(token.text, token.line, token.hidden | hidden) for token in tokens]


def _take_arguments(macro: Macro, pending: list[_Token]) -> list[list[_Token]] | None:
    """Pops a macro's arguments off the reversed tokens. None if it needs some, and none come next."""
    if macro.params is None:
        return []
    if not pending or pending[-1].text != "(":
        return None
    args: list[list[_Token]] = [[]]
    depth = 0
    for position in range(len(pending) - 2, -1, -1):
        token = pending[position]
        if depth == 0 and token.text == ")":
            del pending[position:]
            return args
        if depth == 0 and token.text == ",":
            args.append([])
            continue
        if token.text == "(":
            depth += 1
        elif token.text == ")":
            depth -= 1
        args[-1].append(token)
    return None


def _bind(params: list[str], args: list[list[_Token]]) -> dict[str, list[_Token]]:
    bound = {}
    for position, param in enumerate(params):
        if param.endswith("..."):
            rest = [token for arg in args[position:] for token in (_Token(","), *arg)]
            bound[param.removesuffix("...") or "__VA_ARGS__"] = rest[1:]
        else:
            bound[param] = args[position] if position < len(args) else []
    return bound
