"""Parses a log into exceptions, each with its type, message, frames, rank and cause."""

from __future__ import annotations

import re

from opfinder.resolve.queries.logs import lines
from opfinder.resolve.queries.reports import Location, Message, Report
from opfinder.support.log_prefixes import LogLine, prefix_pattern
from opfinder.support.pasted import indentation

_DEVICE_ASSERTION = (
    r"(?:(?P<path>[^\s\"'(\[]{1,300}\.(?:cu|cuh|h|hip|cpp|py)):(?P<line>\d{1,9}): "
    r"(?:(?P<function>\w+): block)?.{0,1500}?)?[Aa]ssertion\s+[`'](?P<condition>.{1,900}?)[`']\s+failed"
)
_RAISED_FROM = (
    rf"Exception raised from (?P<function>[\w~()]+) at (?P<path>{lines.SOURCE_FILE}):(?P<line>\d{{1,9}})"
)
# glog names the file and line of the statement that logs, and so does PyTorch's Python logging.
_GLOG = (
    r"\b(?P<level>[WEF])\d{0,4} (?:\d\d:[\d:.]+ +)?(?:\d+ )?"
    r"(?P<path>[\w./\\-]{1,200}\.(?:cpp|cc|cu|h|hpp|mm|py)):(?P<line>\d{1,9})\] (?:\[\d+/\d+(?:_\d+)?\] )?"
)
_LOGGED = r"\b(?:(?P<warning>WARN(?:ING)?)|ERROR|CRITICAL|FATAL)\b[\]:| -]+(?=\S)"
_RANK = r"(?i)rank[ =_]?(\d{1,6})|\[default(\d{1,6})\]|\[\d+,(\d{1,6})\]<|^\s*(\d{1,5}):$"
_WARNED_AT = r"(?P<path>\S{1,300}\.py):(?P<line>\d{1,9}): $"
_CURRENT_LINE = r"(?:-+>|\u2771) *\d+[ \u2502]*|> "  # as IPython, rich and pytest mark it
_END_OF_MESSAGE = r">>>|[-=_+]{12}|\+-|terminate called|C\+\+ CapturedTraceback|\[?\d[\d/-]*[ T]?\d\d:\d\d"
_MOST_MESSAGE_LINES = 40
_MOST_RANK_PREFIX = 80


class _Stream:
    """Reads the lines of one process, in order."""

    def __init__(self, name: str, found: list[Message]) -> None:
        self.frames: list[Location] = []  # outermost first, as they are printed
        self.symbols: list[str] = []
        self._name = name
        self._found = found  # shared by all the streams, which keeps the log's order
        self._last: int | None = None  # the position there of this stream's latest message
        self._open_lines = 0  # how many more lines may belong to that message
        self._own_prefix = ""  # what stood before that message, and may stand before its other lines
        self._frames_are_traced = False
        self._is_chained = False
        self._margins = (0, 0)  # the indentation of the latest frame, and of its code

    def read(self, line: LogLine) -> None:
        text = line.text.strip()
        if frame := lines.python_frame(text):
            self._add_frame(frame, indentation(line.text))
        elif symbol := lines.native_frame(text):
            self._add_symbol(symbol)
        elif re.match(lines.HEADER, text) or text.endswith("Traceback (most recent call last)"):
            self.frames, self._open_lines, self._frames_are_traced = [], 0, False
        elif re.match(lines.CHAIN, text):
            self._open_lines, self._is_chained = 0, True
        elif text.startswith(("from user code:", "User code traceback:")) and self._last is not None:
            self.frames, self._open_lines, self._frames_are_traced = [], 0, True
        elif place := re.match(_RAISED_FROM, text):
            self._add_place(lines.location(place))
        elif self._is_code(line.text) or not self._start_message(line, text):
            self._add_text(line.text)

    def _add_frame(self, frame: Location, margin: int) -> None:
        self.frames.append(frame)
        self._open_lines, self._margins = 0, (margin, 0)
        self._keep_traced()

    def _keep_traced(self) -> None:
        if self._frames_are_traced and self._last is not None:
            self._found[self._last] = self._found[self._last]._replace(traced=tuple(self.frames[:-9:-1]))

    def _add_symbol(self, symbol: str) -> None:
        self._open_lines = 0
        if self._last is None:
            self.symbols.append(symbol)
        elif len((message := self._found[self._last]).symbols) < _MOST_MESSAGE_LINES:
            self._found[self._last] = message._replace(symbols=(*message.symbols, symbol))

    def _add_place(self, place: Location) -> None:
        """Only the first place counts: a later one is where the exception was thrown again."""
        self._open_lines = 0
        if self._last is None:
            self.frames.append(place)
        elif not (message := self._found[self._last]).symbols and all(
            frame.is_frame for frame in message.frames[:1]
        ):
            self._found[self._last] = message._replace(frames=(place, *message.frames))

    def _is_code(self, text: str) -> bool:
        """Whether a line quotes a frame's source, which may well name an exception."""
        if not self.frames or self._open_lines:
            return False
        is_first = not self.frames[-1].code and indentation(text) > self._margins[0] > 0
        return is_first or bool(re.match(rf"\s*(?:raise |(?:{_CURRENT_LINE})|\d+ [ \u2502])", text))

    def _start_message(self, line: LogLine, text: str) -> bool:
        start = lines.exception_start(text, after_frames=bool(self.frames) and not self._frames_are_traced)
        if "ssertion" in text and (found := re.search(_DEVICE_ASSERTION, text[-3000:])):
            place = (lines.location(found),) if found["path"] else ()
            self._found.append(
                Message(found["condition"], frames=place, is_assertion=True, stream=self._name)
            )
        elif text.startswith("what():"):
            self._open(Message(text.removeprefix("what():").strip(), "what()"), line, "")
        elif start and (
            not self._open_lines or not start.start() or not text[: start.start()][-2:-1].isalpha()
        ):
            before = text[: start.start()]
            warned_at = re.search(_WARNED_AT, before)
            frames = (lines.location(warned_at),) if warned_at else ()
            message = Message(text[start.end() :], start["type"], traced=frames)
            self._open(message, line, before)
        elif "] " in text and (found := re.search(_GLOG, text[:400])):
            rest = text[found.end() :]
            is_warning = found["level"] == "W"
            message = Message(
                rest.removeprefix("Warning: "), "Warning" * is_warning, (lines.location(found),)
            )
            self._open(message, line, text[: found.end()], is_logged=True)
        elif not self._open_lines and (found := re.search(_LOGGED, text[:200])):
            message = Message(text[found.end() :], "Warning" if found["warning"] else "")
            self._open(message, line, text[: found.end()], is_logged=True)
        else:
            return False
        return True

    def _open(self, message: Message, line: LogLine, before: str, is_logged: bool = False) -> None:
        """Starts a message. A warning or a logged line may interrupt a traceback, and does not end it."""
        if rank := re.search(_RANK, f"{line.prefix}{before}"[:_MOST_RANK_PREFIX].strip()):
            message = message._replace(rank=int(next(filter(None, rank.groups()))))
        message = message._replace(stream=self._name)
        interrupts = is_logged or message.is_warning
        if interrupts and (self.frames or self._is_chained) and not self._frames_are_traced:
            self._found.append(message)
            return
        previous = self._found[self._last] if self._last is not None else None
        if previous and self._open_lines and not interrupts and _introduces(previous):
            self._add_text(f"{message.exception}: {message.text}")
            return
        if self.frames and not self._frames_are_traced:
            message = message._replace(frames=tuple(reversed(self.frames)))
        self._found.append(message._replace(cause=previous if self._is_chained else None))
        self._own_prefix = before
        self._last, self._open_lines = len(self._found) - 1, _MOST_MESSAGE_LINES
        self.frames, self._is_chained, self._frames_are_traced = [], False, False

    def _add_text(self, line: str) -> None:
        text = line.strip()
        if self._open_lines and self._last is not None:
            message = self._found[self._last]
            if self._own_prefix and text[:1] == self._own_prefix[:1]:
                text = re.sub(f"^{prefix_pattern(self._own_prefix)}", "", text).strip()
            if re.match(_END_OF_MESSAGE, text):
                self._open_lines = 0
            else:
                self._open_lines -= 1
                self._found[self._last] = message._replace(text=f"{message.text}\n{text}")
        elif self.frames and text:
            self.frames[-1] = self._with_code(self.frames[-1], line)
            self._keep_traced()

    def _with_code(self, frame: Location, line: str) -> Location:
        text = line.strip()
        if marked := re.match(_CURRENT_LINE, text):
            return frame._replace(code=text[marked.end() :].strip())
        if not text.strip("^~"):
            start = indentation(line) - self._margins[1]
            part = frame.code[start : start + len(text)] if start >= 0 and self._margins[1] else ""
            return frame._replace(marked=frame.marked or part)
        if frame.code or re.match(r"\d+\b", text):
            return frame
        self._margins = (self._margins[0], indentation(line))
        return frame._replace(code=text)


def read_exceptions(text: str) -> Report:
    """The messages of a log in their order, and the frames that no message follows."""
    found: list[Message] = []
    streams: dict[str, _Stream] = {}
    for line in lines.plain_lines(text):
        if line.stream not in streams:
            streams[line.stream] = _Stream(line.stream, found)
        streams[line.stream].read(line)
    frames = next((stream.frames for stream in streams.values() if stream.frames), [])
    symbols = next((stream.symbols for stream in streams.values() if stream.symbols), [])
    is_innermost_first = "(most recent call first):\n" in text and "Fatal Python error" in text
    return Report(
        tuple(found),
        tuple(frames if is_innermost_first else reversed(frames)),
        tuple(symbols),
        lines=text.count("\n") + 1,
    )


def _introduces(message: Message) -> bool:
    """Whether a message so far only announces another, as in `backend='inductor' raised:`."""
    return message.text.rstrip().endswith(":") and not message.is_warning
