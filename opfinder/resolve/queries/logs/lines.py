"""Turns a log into plain lines, and tells what each is: a frame, the start of an exception, or other text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from opfinder.resolve.queries.reports import Location, Message
from opfinder.support.log_prefixes import LogLine, log_lines

SOURCE_FILE: Final = r"[^\s\"'(\[]{0,300}\.(?:cpp|cc|cu|cuh|h|hpp|mm)"
# The name of an exception's class, by Python's convention. The group leaves out its module.
TYPE: Final = (
    r"(?<![\w.])(?:\w{1,60}\.){0,8}"
    r"(?P<type>_?[A-Z]\w{0,60}(?:Error|Exception|Warning)|Exception|Unsupported|BackendCompilerFailed)"
)
HEADER: Final = (
    r"(?:Original |Exception Group )?Traceback (?:\(most recent call last\):|of TorchScript)"
    r"|Original traceback:|Stack \(most"
)
CHAIN: Final = r"During handling of the above|The above exception was the direct"

_FRAME = r'File "[^"]{1,400}", line \d'
_LANDMARK = rf"{HEADER}|{CHAIN}|{_FRAME}|frame #\d+: |what\(\): |terminate called |Exception raised from "
_PYTHON_FRAMES = (
    r'File "(?P<path>[^"]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>[\w<>.]+))?',
    r"File (?P<path>[^\"]+?\.py|<string>):(?P<line>\d{1,9})(?:, in (?P<function>[\w<>.]+))?",  # IPython
    r"(?P<path>Cell) In ?\[\d+\], line (?P<line>\d{1,9})(?:, in (?P<function>\w+))?",
    r"(?P<path>\S+\.py):(?P<line>\d{1,9}):(?: in (?P<function>[\w<>]+))?$",  # pytest
    r"(?P<path>(?:[/~]|\w:).*\.py|\S+\.py):(?P<line>\d{1,9}) ?in ?(?P<function>[\w<>]+)$",  # rich
    r"(?P<path>\S+\.py|<ipython-input-[\w-]+>) in (?P<function>[\w<>]+)(?:\(| line|$)(?P<line>)",  # Colab
)
_NATIVE_FRAME = r"(?:frame #\d+: |#\d+ +(?:0x[0-9a-f]+ in )?(?=[\w(]\S*(?:::|.* \()))(?P<symbol>.*)"
# Where Python prints an exception, any class's name may stand: `queue.Empty`, `KeyboardInterrupt`.
_ANY_TYPE = r"(?:\w+\.)*(?P<type>(?<=\.)_?[A-Z]\w+|[A-Z][a-z]+[A-Z]\w+)(?:: ?|$)"
_NAMED_TYPE = rf"{TYPE}(?:\([\w.]+\))?(?: ?: ?(?!:)|$)"
# A link that an editor puts around a path or a number, Ray's count of repeats, and Markdown's bold.
_MARKUP = (
    r"\[([^\[\]\n]{1,300})\]\((?:https?|vscode[\w-]*|file):[^)\s]{0,600}\)"
    r"| \[repeated \d+x across.*|^\*\*|\*\*$"
)
_PROSE = r"[a-z]{2} [a-z]{1,20} [a-z]{2}"
_MOST_STRAY = 8
_LONGEST_LINE = 4000


def plain_lines(text: str) -> list[LogLine]:
    """The lines of a log, without prefixes, markup and boxes, and with the breaks that were lost put back."""
    lines = [part[:_LONGEST_LINE] for line in text.split("\n") if line for part in _unfolded(line)]
    return [line._replace(text=_unmarked(line.text)) for line in _unboxed(log_lines(lines, _LANDMARK))]


def python_frame(line: str) -> Location | None:
    if not any(sign in line for sign in (".py", "File", "Cell", "<ipython")):
        return None
    found = next(filter(None, (re.match(pattern, line) for pattern in _PYTHON_FRAMES)), None)
    return location(found)._replace(is_frame=True) if found else None


def native_frame(line: str) -> str:
    """The function in a line of a C++ stack, as PyTorch or gdb prints it."""
    found = re.match(_NATIVE_FRAME, line) if "#" in line else None
    return found["symbol"] if found else ""


def exception_start(line: str, after_frames: bool) -> re.Match[str] | None:
    """The type and colon that start an exception. A prefix that no other line has may precede them."""
    if after_frames and (found := re.match(_ANY_TYPE, line)):
        return found
    if not any(word in line for word in ("Error", "Exception", "Warning", "Unsupported", "Failed")):
        return None
    found = re.search(_NAMED_TYPE, line)
    if not found or not found.start():
        return found
    before = line[: found.start()]
    is_code = re.search(r"\b(?:except|raise|class|import|is|as|in)\b[\w ,.(]*$|[=(,]\s*$", before[-80:])
    return None if is_code or not line[found.end() :].strip() or found["type"] == "Unsupported" else found


def location(match: re.Match[str]) -> Location:
    function = match.groupdict().get("function") or ""
    return Location(
        match["path"].replace("\\", "/"), int(match["line"][:9] or 0), function.rpartition(".")[2]
    )


def _unfolded(line: str) -> list[str]:
    """The lines of a traceback that a JSON log or `repr` has escaped, or that a web form has run together."""
    if "\\n" in line and re.search(r'\\n +File \\?"', line):
        escapes = {"n": "\n", "t": "\t"}
        return re.sub(r"""\\([nt"'\\])""", lambda escape: escapes.get(escape[1], escape[1]), line).split("\n")
    if 'File "' in line and re.search(rf'{_FRAME}.{{0,400}}?(?:File "|Error: )', line):
        line = re.sub(rf"\s(?={_FRAME}|{HEADER}|{CHAIN}|{TYPE}: )", "\n", line)
        return re.sub(r"(, line \d+, in \S+) +", r"\1\n    ", line).split("\n")
    return [line]


def _unboxed(lines: list[LogLine]) -> Iterator[LogLine]:
    """The lines without the box around rich's traceback, in which a long path is wrapped."""
    start = ""
    for line in lines:
        if not (
            found := re.search(r"\u2502(.*)\u2502\s*$", line.text) if "\u2502" in line.text[:80] else None
        ):
            yield line
            continue
        text = start + found[1].strip()
        is_cut = re.match(r"[/~]|\w:", text) and not python_frame(text) and len(text) < _LONGEST_LINE
        start = text if is_cut and found[1].strip() else ""
        yield line._replace(text="" if start else text)


def _unmarked(line: str) -> str:
    line = line.rstrip()
    if "](" in line or "**" in line or "[repeated" in line:
        line = re.sub(_MARKUP, r"\1", line)
    return line


def stray_lines(text: str, frames: tuple[Location, ...] = ()) -> list[Message]:
    """The last lines of prose in a paste that names no exception. One of them may be its message."""
    quoted = {frame.code for frame in frames}
    by_shape = {
        re.sub(r"\d+", "", line): line
        for line in (_unmarked(line[:_LONGEST_LINE]).strip() for line in text.split("\n"))
        if re.search(_PROSE, line) and line not in quoted and not python_frame(line)
    }
    last = reversed(list(by_shape.values())[-_MOST_STRAY:])
    return [Message(line.replace("**", ""), frames=frames, is_stray=True) for line in last]
