"""Finds the checks, throws and warnings in C++ text that has no comments. It needs no parser."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from opfinder.indexers.cpp.message_parts import CHARACTER, STRING, PartReader, Span, expression_end, split
from opfinder.indexers.cpp.text import Lines, arguments
from opfinder.indexers.messages import MessageKind, Part, WrittenMessage, is_prose, literal, optional, value

# A macro is found by the telling word in its name, which is much faster than trying every name.
_STRING_OR_SITE = re.compile(
    rf"""{STRING}|{CHARACTER}
    |(?P<macro>(?:CHECK|ASSERT|WARN|ERROR|ENFORCE|THROW|FAIL|DEPRECATED|DEBUG|LOG)[A-Z0-9_]*
        |assert|deprecated|PyErr_(?:SetString|Format|WarnEx|WarnFormat))\s*\(
    |throw\s+(?P<thrown>[\w:]+)\s*[({{]""",
    re.X,
)
_START_OF_NAME = re.compile(r"\w*$")
_SILENT = re.compile(r"(?i:static_assert)|DEPRECATED|deprecated|_DEBUG$|VLOG|^(?:ASSERT|EXPECT)_")
_HAS_CONDITION = re.compile(r"CHECK|ASSERT|ENFORCE|assert")
_QUOTES_CONDITION = re.compile(r"ASSERT|ENFORCE|^assert$")
_QUOTES_CALL = re.compile(r"TORCH_(?:CUDABLAS|CUSOLVER|CUDASPARSE|CUDSS|HIPBLASLT|MKLSPARSE)_CHECK")
_DEFAULT_MESSAGE = re.compile(r"TORCH_(?:SYM_)?CHECK(?:_(?:INDEX|VALUE|TYPE|LINALG|WITH|NOT_IMPLEMENTED))?")
_NAMES_EXCEPTION = re.compile(r"CHECK_WITH$|THROW_ERROR$|^PyErr_")
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_EXCEPTIONS_OF_CHECKS = {
    "TORCH_CHECK_INDEX": "IndexError",
    "TORCH_CHECK_VALUE": "ValueError",
    "TORCH_CHECK_TYPE": "TypeError",
    "TORCH_CHECK_LINALG": "LinAlgError",
    "TORCH_CHECK_NOT_IMPLEMENTED": "NotImplementedError",
}
_STREAMED = re.compile(r"\s*<<")
_CONSTANT = re.compile(r"(\w+)\s*(?:\[\w*\]\s*)?[={(]\s*$")
_IF = re.compile(r"\bif\s*(?:constexpr\s*)?\(")
_NEVER_TRUE = ("", "false", "0")
_QUOTED_CALL_LENGTH = 40  # characters; the function's name and a few arguments tell the calls apart
_LONGEST_NAME = 80
_LONGEST_GUARDED_BLOCK = 3000  # characters from an `if` to the throw in it


class _Site(NamedTuple):
    """A use of a macro, a call or a throw."""

    name: str
    args: list[str]
    start: int
    end: int


def read_messages(text: str, with_conditions: bool = False) -> list[WrittenMessage]:
    """The messages of a text, and its other sentences, which helpers and constants often pass to them.

    `with_conditions` also looks for the `if` that leads to an unconditional throw.
    """
    reader, lines = PartReader(text), Lines(text)
    messages: list[WrittenMessage] = []
    read: list[Span] = []
    sentences: list[int] = []
    for match in _STRING_OR_SITE.finditer(text):
        if not match.lastgroup:
            if is_prose(match[0]):
                sentences.append(match.start())
        elif site := _site(match):
            if message := _message(site, reader, lines):
                if with_conditions and message.condition in _NEVER_TRUE:
                    message = message._replace(condition=_guard(text, site.start))
                messages.append(message)
            if message or _SILENT.search(site.name) or site.name == "LOG":
                read.append(Span(site.start, site.end))
    return messages + list(_loose_texts(text, sentences, sorted(read + reader.followed), lines))


def _site(match: re.Match[str]) -> _Site | None:
    text = match.string
    before = _START_OF_NAME.search(text[max(match.start() - _LONGEST_NAME, 0) : match.start()])
    prefix = before[0] if before else ""
    args, end = arguments(text, match.end() - 1, templates=False)
    if end < 0 or (match["thrown"] and prefix):
        return None
    if match["thrown"]:
        return _Site("throw", [match["thrown"], *args], match.start(), end)
    name = prefix + match["macro"]
    if streamed := _STREAMED.match(text, end):
        end = expression_end(text, streamed.end())
        args.append(text[streamed.end() : end])
    return _Site(name, [arg for arg in args if arg], match.start() - len(prefix), end)


def _message(site: _Site, reader: PartReader, lines: Lines) -> WrittenMessage | None:
    name, args = site.name, list(site.args)
    if not args or _SILENT.search(name) or ("LOG" in name and args[0] not in ("WARNING", "ERROR", "FATAL")):
        return None
    exception = _EXCEPTIONS_OF_CHECKS.get(name, "")
    if name == "throw" or "LOG" in name or _NAMES_EXCEPTION.search(name):
        exception = _python_name(args.pop(0))
    condition = _take_condition(name, args)
    parts = reader.message(args[:1] if name == "PyErr_WarnEx" else args, site.start) if args else []
    kind = MessageKind.WARNING if "WARN" in name.upper() or "LOG" in name else MessageKind.ERROR
    if _QUOTES_CONDITION.search(name) or (condition and name.rpartition("_")[2] in _COMPARISONS):
        kind, parts = MessageKind.ASSERTION, [literal(condition), value(), *parts]
    elif not parts and _DEFAULT_MESSAGE.fullmatch(name):
        kind, parts = MessageKind.ASSERTION, [literal(condition)]
    elif _QUOTES_CALL.fullmatch(name):
        parts = _quoted_call(condition)
    if not parts:
        return None
    return WrittenMessage(lines.at(site.start), lines.at(site.end - 1), kind, parts, exception, condition)


def _take_condition(name: str, args: list[str]) -> str:
    """Removes a check's condition from the front of its arguments."""
    if not args or not _HAS_CONDITION.search(name) or args[0].startswith('"'):
        return ""
    condition = args.pop(0)
    if args and (comparison := _COMPARISONS.get(name.rpartition("_")[2])):
        condition = f"{condition} {comparison} {args.pop(0)}"
    return " ".join(condition.split())


def _quoted_call(call: str) -> list[Part]:
    """The checks of library calls say which call failed."""
    function, _, call_arguments = call.partition("(")
    start = call_arguments[:_QUOTED_CALL_LENGTH].rpartition(",")[0]
    return [value(), literal(f"when calling {function}"), *optional([literal(start)]), value()]


def _python_name(cpp_name: str) -> str:
    """The Python exception that a C++ type or a `PyExc_` constant stands for; empty for RuntimeError."""
    name = re.sub(r".*::|^PyExc_", "", cpp_name)
    is_specific = re.fullmatch(r"[A-Z]\w+(?:Error|Warning)", name) and name != "RuntimeError"
    return name if is_specific else ""


def _loose_texts(text: str, sentences: list[int], read: list[Span], lines: Lines) -> Iterator[WrittenMessage]:
    """The sentences that are in no span that was read, each with the values that follow it."""
    reader = PartReader(text)
    starts = [span.start for span in read]
    read_until = list(accumulate((span.end for span in read), max))
    done = 0
    for start in sentences:
        earlier = bisect_right(starts, start)
        if start < done or (earlier and start < read_until[earlier - 1]):
            continue
        done = expression_end(text, start)
        parts = [value(), *reader.message(split(text[start:done], ","), start), value()]
        constant = _CONSTANT.search(text[max(start - _LONGEST_NAME, 0) : start])
        owner = constant[1] if constant else ""
        yield WrittenMessage(lines.at(start), lines.at(done), MessageKind.TEXT, parts, owner=owner)


def _guard(text: str, offset: int) -> str:
    """The negated condition of the `if` whose own branch holds an offset; empty if there is none."""
    for found in reversed(list(_IF.finditer(text, max(offset - _LONGEST_GUARDED_BLOCK, 0), offset))):
        end = arguments(text, found.end() - 1, templates=False).end
        between = re.sub(STRING, "", text[end:offset]).strip() if 0 < end <= offset else "}"
        depths = list(accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", between)))
        if not between or (between.startswith("{") and min(depths) > 0):
            is_own_branch = not between or depths[-1] == 1
            return _negated(" ".join(text[found.end() : end - 1].split())) if is_own_branch else ""
    return ""


def _negated(condition: str) -> str:
    is_one_negation = condition.startswith("!") and not re.search(r"&&|\|\||[<>=]=|\s[<>]\s|!=", condition)
    return condition[1:] if is_one_negation else f"!({condition})"
