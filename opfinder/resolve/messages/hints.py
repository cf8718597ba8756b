"""Ranks the places that share a text by all else that the paste says. A weight of 1 is one shared word."""

from __future__ import annotations

import re
from collections.abc import Container
from posixpath import basename
from typing import NamedTuple

from opfinder.indexers.facts import last_name
from opfinder.indexers.messages import MessageKind
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.messages.matching import Match
from opfinder.resolve.queries.reports import Message
from opfinder.resolve.words import words_of

_IS_THE_FRAME = 4.0  # the traceback ends in this file
_IN_A_FRAME = 1.0
_FUNCTION_NAMED = 1.5
_REACHED = 1.2  # by the call in the innermost frame
_SAME_EXCEPTION = 0.6
_SHARED_WORD = 0.15  # of the function's name and the paste
_NEAR_LINE = 0.3  # little, since the paste may be from another version
_DEVICE = 0.4
_SHARED_CODE = 0.35  # more than two shared words, which are often the message's own
_SPECIAL_CODE = 0.5
_SECOND_IMPLEMENTATION = 0.9
_NO_THROW = 0.1  # a macro's body, or text that is only put together
_SPELLED_OUT = 3.5  # the most that a copy of a message gains by having three words of its values

# Code that an ordinary dense call does not run, and the words by which a paste shows that it did.
_SPECIAL_FOLDERS = (
    r"sparse|quantiz|nested|mkldnn|xnnpack|cudnn|miopen|functorch|distributed|foreach|meta|bfloat16|half"
    r"|batching|namedtensor"
)
# Code that the calls of many operators pass, such as TensorIterator and the parser of Python's arguments.
_SHARED_FILES = r"c10/core/|aten/src/ATen/(?:core/)?[^/]+$|torch/csrc/(?:autograd|utils)/python_"
# These say again, for a compiler or another language, what a kernel says.
_SECOND_IMPLEMENTATIONS = (
    r"torch/(?:_(?:refs|decomp|prims|meta_reg|inductor|dynamo|subclasses|export|numpy)|onnx|fx|ao|jit|masked"
    r"|csrc/(?:api|jit|lazy))"
)


class Ranked(NamedTuple):
    score: float
    match: Match


class Hints:
    """What a paste says beside the words of its message."""

    def __init__(
        self, message: Message, symbols: tuple[str, ...], reached: Container[tuple[str, str]] = ()
    ) -> None:
        self._message = message
        self._reached = reached  # paths and names of functions
        code = message.frames[0].code if message.frames else ""
        text = " ".join([message.text, code, *symbols[:20]])
        self._lowered = text.lower()
        self._names = set(re.findall(r"\w+", text)) | {frame.function for frame in message.frames[:1]}
        self._words = words_of(text.replace("::", " "))
        self._folders = {
            folder for frame in message.frames for folder in re.findall(_SECOND_IMPLEMENTATIONS, frame.path)
        }

    def ranked(self, matches: list[Match]) -> list[Ranked]:
        """The matches with their scores, the best first.

        Special code repeats ordinary code's messages, often with a value spelled out. That is one more
        shared word but no evidence, so such a copy stays behind an ordinary place that fits as it is.
        """
        kinds = {match: self._kind_score(match) for match in matches}
        scores = {match: self._score(match, kinds[match]) for match in matches}
        unlikely = {match for match in matches if kinds[match] < 0 and not self._points_at(match)}
        fitting = [match for match in matches if match.alignment.is_whole and match not in unlikely]
        if fitting:
            ordinary = max(fitting, key=scores.__getitem__)
            for match in unlikely:
                if match.alignment.score <= ordinary.alignment.score + _SPELLED_OUT:
                    scores[match] = min(scores[match], scores[ordinary] + kinds[match])
        return sorted((Ranked(scores[match], match) for match in matches), key=lambda one: -one.score)

    def _points_at(self, match: Match) -> bool:
        """Whether a frame of the paste is in a place's file, or makes a call that reaches it."""
        is_reached = (match.path, last_name(match.message.owner)) in self._reached
        return is_reached or self._place_score(match) > 0

    def _score(self, match: Match, kind_score: float) -> float:
        stored = match.message
        function = last_name(stored.owner)
        score = match.alignment.score + self._place_score(match) + kind_score
        if function in self._names and ("_" in function or function == self._innermost_function):
            score += _FUNCTION_NAMED
        if (match.path, function) in self._reached:
            score += _REACHED
        score += _SHARED_WORD * len(words_of(function) & self._words)
        if self.exception_differs(match):
            score -= _SAME_EXCEPTION
        if stored.is_in_macro or stored.kind is MessageKind.TEXT:
            score -= _NO_THROW
        return score

    def exception_differs(self, match: Match) -> bool:
        given, stored = self._message.exception, match.message
        if not given or stored.kind is MessageKind.TEXT:
            return False
        if given.endswith("Warning") or stored.kind is MessageKind.WARNING:
            return given.endswith("Warning") != (stored.kind is MessageKind.WARNING)
        return given != (stored.exception or "RuntimeError")

    @property
    def _innermost_function(self) -> str:
        return self._message.frames[0].function if self._message.frames else ""

    def _place_score(self, match: Match) -> float:
        for depth, frame in enumerate(self._message.frames):
            is_cpp = not frame.path.endswith(".py")
            if frame.path.endswith(match.path) or (is_cpp and basename(frame.path) == basename(match.path)):
                nearness = _NEAR_LINE / (1 + abs(frame.line - match.message.line) / 10)
                return nearness + (_IN_A_FRAME if depth else _IS_THE_FRAME)
        return 0

    def _kind_score(self, match: Match) -> float:
        """With no hint, the dense CPU place is first."""
        path, function = match.path, last_name(match.message.owner)
        score = 0.0
        device = device_of_path(path)
        if device not in ("", "cpu"):
            score += _DEVICE if device in self._lowered else -_DEVICE
        for word in set(re.findall(_SPECIAL_FOLDERS, f"{path} {function}".lower())):
            score += _SPECIAL_CODE if word in self._lowered else -_SPECIAL_CODE
        if (second := re.match(_SECOND_IMPLEMENTATIONS, path)) and second[0] not in self._folders:
            score -= _SECOND_IMPLEMENTATION
        if re.match(_SHARED_FILES, path):
            score += _SHARED_CODE
        return score
