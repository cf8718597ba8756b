"""The one ranker of the places that can have made a message. A weight of 1 is one shared word."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from posixpath import basename
from typing import NamedTuple

from opfinder.indexers.facts import last_name
from opfinder.indexers.messages import MessageKind
from opfinder.model import Reason
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.messages.matching import Match
from opfinder.resolve.queries.reports import Location, Message
from opfinder.resolve.words import words_of

# The features, as `--why` prints them. One that applies in part adds that part of its weight.
_WORDS = Reason("shared words", 1.0)
_NAMED_FILE = Reason("the message names its file", 4.0)
_LAST_FRAME = Reason("the traceback ends in its function", 4.0)
_IN_A_FRAME = Reason("a frame is in its file", 1.0)
_NEAR_LINE = Reason("near the pasted line", 0.3)  # little, since the paste may be from another version
_NO_FRAME = Reason("Python code that no frame is in", -3.0)
_FUNCTION_NAMED = Reason("its function is named", 1.5)
_REACHED = Reason("the failing call reaches it", 1.2)
_REACHED_EARLY = Reason("by a likely path", 0.3)
_OTHER_RANK = Reason("for a number of dimensions that is not named", -0.1)
_SHARED_WORD = Reason("its name has a pasted word", 0.15)
_OTHER_EXCEPTION = Reason("another type of exception", -0.6)
_ITS_DEVICE = Reason("its device is named", 0.4)
_OTHER_DEVICE = Reason("its device is not named", -0.4)
_ITS_KIND = Reason("its kind of tensor is named", 0.5)
_OTHER_KIND = Reason("for a kind of tensor that is not named", -0.5)
_TRACED_COPY = Reason("a copy that tracing uses, and the call was traced", 0.9)
_UNUSED_COPY = Reason("a copy for tracing or another frontend", -0.9)
_SHARED_CODE = Reason("many operators pass it", 0.35)  # more than two words of a name
_MACRO_NAMES_PLACE = Reason("a macro, and the message names the place of its use", 4.0)
_NO_THROW = Reason("a macro's body, or only text", -0.1)
_SPELLED_OUT = Reason("it only spells out a value", -1.0)
_ONLY_A_VALUE = Reason("its text is a value in another message", -1.0)
_MUCH_USED = Reason("its operator is much used", 0.001)
_SAME_FILE = Reason("its file has an equal place", -1e-9)

_MOST_SPELLED_OUT = 3.5  # what a copy of a message gains by having three words of its values
# Code that an ordinary dense call does not run, and the words by which a paste shows that it did.
_SPECIAL_FOLDERS = (
    r"sparse|quantiz|nested|mkldnn|xnnpack|cudnn|miopen|functorch|distributed|foreach|meta|bfloat16|half"
    r"|batching|namedtensor"
)
# Code that the calls of many operators pass, such as TensorIterator and the parser of Python's arguments.
_SHARED_FILES = r"c10/core/|aten/src/ATen/(?:core/)?[^/]+$|torch/csrc/(?:autograd|utils)/python_"
# These say again what a kernel says: the first for fake tensors, the others for a compiler or a language.
_FOR_FAKE_TENSORS = r"torch/_(?:refs|decomp|prims|meta_reg|subclasses)"
_COPIES = (
    rf"{_FOR_FAKE_TENSORS}|torch/(?:_(?:inductor|dynamo|export|numpy)|onnx|fx|ao|jit|masked"
    r"|csrc/(?:api|jit|lazy))"
)


class Scored(NamedTuple):
    """A place, and the features that apply to it."""

    match: Match
    reasons: tuple[Reason, ...]

    @property
    def score(self) -> float:
        return sum(reason.weight for reason in self.reasons)


class Ranker:
    """Weighs places by their words, and by all else that a log says of one message."""

    def __init__(self, message: Message, uses: Callable[[str], int]) -> None:
        """`uses` gives the number of files that call the operator that a function is named after."""
        self._message = message
        self._uses = uses
        frames = message.python_frames
        self._last_frames = frames[:1]
        text = " ".join([message.text, *(frame.code for frame in frames[:1]), *message.symbols[:20]])
        self._lowered = f"{text} {frames[0].path.rpartition('/torch/')[2] if frames else ''}".lower()
        self._names = set(re.findall(r"\w+", text))
        self._named_functions = {frame.function for frame in message.frames[:1] if not frame.is_frame}
        self._words = words_of(text.replace("::", " "))
        self._names_its_place = any(f"{frame.path}:" in message.text for frame in message.frames[:1])
        self._copies = {copy for frame in message.frames for copy in re.findall(_COPIES, frame.path)}
        self._is_traced = bool(message.wrappers and (message.traced or self._copies)) or "FakeTensor" in text

    def ranked(
        self, matches: list[Match], reached: Mapping[tuple[str, str], float] | None = None
    ) -> list[Scored]:
        """The best first. `reached` has the cost of each function that the failing call reaches."""
        reached = reached or {}
        scored = [Scored(match, tuple(self._features(match, reached))) for match in matches]
        scored = sorted(
            _behind_their_thrower(list(self._without_spelled_values(scored))), key=lambda one: -one.score
        )
        equals = Counter[tuple[str, float]]()
        for at, (match, reasons) in enumerate(scored):  # so that the first few show different files
            key = (match.path, scored[at].score)
            scored[at] = Scored(match, (*reasons, *_part(_SAME_FILE, equals[key])))
            equals[key] += 1
        return sorted(scored, key=lambda one: -one.score)

    def exception_differs(self, match: Match) -> bool:
        given, stored = self._message.exception, match.message
        if not given.isidentifier() or stored.kind is MessageKind.TEXT:
            return False
        if self._message.is_warning or stored.kind is MessageKind.WARNING:
            return self._message.is_warning != (stored.kind is MessageKind.WARNING)
        return given != (stored.exception or "RuntimeError")

    def _features(self, match: Match, reached: Mapping[tuple[str, str], float]) -> Iterator[Reason]:
        stored, function = match.message, last_name(match.message.owner)
        yield from _part(_WORDS, match.alignment.score)
        yield from self._frame_features(match, function)
        yield from self._kind_features(match.path, function)
        if function in self._named_functions - {""} or (function in self._names and "_" in function):
            yield _FUNCTION_NAMED
        if (cost := _cost_of(match.path, function, reached)) is not None:
            yield _REACHED
            yield from _part(_REACHED_EARLY, 10 / (10 + cost))
        yield from _part(_SHARED_WORD, len(words_of(function) & self._words))
        if self.exception_differs(match):
            yield _OTHER_EXCEPTION
        if stored.is_in_macro or stored.kind is MessageKind.TEXT:
            yield _NO_THROW
        if uses := self._uses(function):
            yield from _part(_MUCH_USED, uses / (uses + 100))

    def _frame_features(self, match: Match, function: str) -> Iterator[Reason]:
        frames = [frame for frame in self._message.frames if is_in_file(frame, match.path)]
        if match.message.is_in_macro and self._names_its_place:
            yield _MACRO_NAMES_PLACE
            return
        if not frames:
            is_raise = match.path.endswith(".py") and match.message.kind is MessageKind.ERROR
            if is_raise and self._last_frames and not self._message.wrappers and not self._message.traced:
                yield _NO_FRAME
            return
        last = [frame for frame in frames if frame in self._last_frames and frame.function in (function, "")]
        frame = (last or frames)[0]
        yield _NAMED_FILE if not frame.is_frame else _LAST_FRAME if last else _IN_A_FRAME
        distance = max(match.message.line - frame.line, frame.line - match.message.end_line, 0)
        yield from _part(_NEAR_LINE, 1 / (1 + distance / 10))

    def _kind_features(self, path: str, function: str) -> Iterator[Reason]:
        """With no hint, these put the dense CPU place first."""
        device = device_of_path(path)
        if device not in ("", "cpu"):
            yield _ITS_DEVICE if device in self._lowered else _OTHER_DEVICE
        if (dimensions := re.search(r"\dd", function)) and dimensions[0] not in self._lowered:
            yield _OTHER_RANK
        if self._is_traced and re.match(_FOR_FAKE_TENSORS, path):
            yield _TRACED_COPY
            return
        for word in sorted(set(re.findall(_SPECIAL_FOLDERS, f"{path} {function}".lower()))):
            yield _ITS_KIND if word in self._lowered else _OTHER_KIND
        if (copy := re.match(_COPIES, path)) and copy[0] not in self._copies:
            yield _UNUSED_COPY
        if re.match(_SHARED_FILES, path):
            yield _SHARED_CODE

    def _without_spelled_values(self, scored: list[Scored]) -> Iterator[Scored]:
        """Special code repeats ordinary code's messages, often with a value spelled out.

        That is one more shared word but no evidence, so such a copy stays behind an ordinary place that fits.
        """
        fitting = [one for one in scored if one.match.alignment.is_whole and _handicap(one) >= 0]
        ordinary = max(fitting, key=lambda one: one.score, default=None)
        for one in scored:
            excess = 0.0
            if ordinary and _handicap(one) < 0:
                gain = one.match.alignment.score - ordinary.match.alignment.score
                excess = one.score - ordinary.score - _handicap(one) if gain <= _MOST_SPELLED_OUT else 0
            yield Scored(one.match, (*one.reasons, *_part(_SPELLED_OUT, max(excess, 0))))


def is_in_file(frame: Location, path: str) -> bool:
    """Whether a pasted place is in an indexed file. C++ often gives only the file's name."""
    if not frame.is_frame and (not path.endswith(".py") or "/" not in frame.path):
        return basename(frame.path) == basename(path)
    return f"/{frame.path}".endswith("/" + path.lstrip("/"))


def _behind_their_thrower(scored: list[Scored]) -> Iterator[Scored]:
    """A message may list texts that other lines put together. The line that throws them all comes first."""
    openers = [
        one
        for one in scored
        if not (one.match.alignment.is_weak or one.match.alignment.skipped)
        and one.match.alignment.shared >= 5
    ]
    opener = max(openers, key=lambda one: one.score, default=None)
    for one in scored:
        is_listed = opener and one.match.alignment.skipped >= 5 and one.match.message.kind is MessageKind.TEXT
        excess = one.score - opener.score + 1 if opener and is_listed else 0
        yield Scored(one.match, (*one.reasons, *_part(_ONLY_A_VALUE, max(excess, 0))))


def _cost_of(path: str, function: str, reached: Mapping[tuple[str, str], float]) -> float | None:
    """A helper may lie beyond the search. It counts if it is named after a reached function of its file."""
    if (path, function) in reached:
        return reached[path, function]
    stems = (function[: underscore.start()] for underscore in re.finditer("_", function))
    names = {
        re.sub(r"_(?:symint|cpu|cuda)$", "", name): cost for (at, name), cost in reached.items() if at == path
    }
    return next((names[stem] + 1 for stem in stems if "_" in stem and stem in names), None)


def _handicap(one: Scored) -> float:
    """What a place loses for being special code; 0 if a frame or the failing call points at it."""
    if {_NAMED_FILE, _LAST_FRAME, _IN_A_FRAME, _REACHED} & set(one.reasons):
        return 0
    kinds = (_ITS_DEVICE, _OTHER_DEVICE, _ITS_KIND, _OTHER_KIND, _UNUSED_COPY, _SHARED_CODE)
    return sum(reason.weight for reason in one.reasons if reason in kinds)


def _part(feature: Reason, amount: float) -> list[Reason]:
    return [Reason(feature.feature, feature.weight * amount)] if amount else []
