"""Rewrites Objective-C++ into C++ that parses. A message `[a foo:b]` becomes the call `objc::foo(a, b)`."""

import re
from typing import NamedTuple

from opfinder.indexers.cpp.text import newlines

_TOKEN = re.compile(
    r"""(?P<string>@?"(?:\\.|[^"\\\n])*")|(?P<array>@\[)|(?P<drop>@autoreleasepool|@(?=[({\w]))
    |(?P<block>\^\s*[\w:<>* ]*?(?=\s*[({]))|(?P<label>\b\w+:(?!:))|(?P<bracket>[\[\](){}])""",
    re.X,
)
_INTERFACE = re.compile(r"^@(?:interface|implementation|protocol)\b.*?^@end", re.S | re.M)
_ATTRIBUTE = re.compile(r"\[\[[\w:]+\]\]")
_BLOCK_TYPE = re.compile(r"\(\^(?=\w+\))")
_FOR_IN = re.compile(r"(\bfor\s*\([\w\s*<>]+\s)in(?=\s)")  # read as C++, it swallows the functions after it
_LAST_WORD = re.compile(r"(?<=[\w\s])\s*\b\w+\s*$")


class _OpenBracket(NamedTuple):
    is_array: bool = False  # `@[`
    message_at: int | None = None  # for a message, where its bracket is among the rewritten parts


def as_cpp(text: str) -> str:
    """Keeps every line's number."""
    text = _INTERFACE.sub(lambda match: newlines(match[0]), text)
    text = _BLOCK_TYPE.sub("(*", _ATTRIBUTE.sub("", text))
    return _Rewriter(_FOR_IN.sub(r"\1 :", text)).rewrite()


class _Rewriter:
    def __init__(self, text: str) -> None:
        self._text = text
        self._parts: list[str] = []
        self._open: list[_OpenBracket] = []

    def rewrite(self) -> str:
        done = 0
        for match in _TOKEN.finditer(self._text):
            self._parts.append(self._text[done : match.start()])
            self._parts.append(self._rewritten(match))
            done = match.end()
        return "".join(self._parts) + self._text[done:]

    def _rewritten(self, match: re.Match[str]) -> str:
        token = match[0]
        if match["string"]:
            return token.lstrip("@")
        if match["drop"]:
            return ""
        if match["array"]:
            self._open.append(_OpenBracket(is_array=True))
            return "{"
        if match["block"]:  # after a value, `^` is an exclusive or
            return token if self._follows_value(match) else "[&]" + newlines(token)
        if match["label"]:
            return self._label(token)
        if token not in "[({":
            return self._close(token)
        following = self._text[match.end() : match.end() + 1]
        is_message = token == "[" and not self._follows_value(match) and following not in "&=]"
        self._open.append(_OpenBracket(message_at=len(self._parts) if is_message else None))
        return token

    def _follows_value(self, match: re.Match[str]) -> bool:
        before = self._text[max(match.start() - 12, 0) : match.start()].rstrip()
        return bool(re.search(r"[\w)\]]$", before)) and not before.endswith("return")

    def _label(self, token: str) -> str:
        """In a message, a label becomes a comma, and the first one names the call."""
        message_at = self._open[-1].message_at if self._open else None
        if message_at is None:
            return token
        if self._parts[message_at] == "[":
            self._parts[message_at] = f"objc::{token.removesuffix(':')}("
        return ","

    def _close(self, token: str) -> str:
        bracket = self._open.pop() if self._open else _OpenBracket()
        if bracket.is_array and token == "]":
            return "}"
        if bracket.message_at is None:
            return token
        if self._parts[bracket.message_at] == "[":
            self._name_by_last_word(bracket.message_at)
        return "]" if self._parts[bracket.message_at] == "[" else ")"

    def _name_by_last_word(self, message_at: int) -> None:
        """Rewrites `[a foo]`, a message without arguments. A lambda's captures stay as they are."""
        inside = self._parts[-1]
        if "," in inside or not (selector := _LAST_WORD.search(inside)):
            return
        receiver = inside[: selector.start()]
        if receiver.strip() or len(self._parts) > message_at + 2:
            self._parts[message_at] = f"objc::{selector[0].strip()}("
            self._parts[-1] = receiver + newlines(selector[0])
