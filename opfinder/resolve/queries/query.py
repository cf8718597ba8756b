"""Reads what people paste. A query is parsed, never executed."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.errors import UsageError
from opfinder.resolve.queries.expression import PythonName, SpecialMethod, parse_expression
from opfinder.resolve.queries.reports import Location, Message, Report
from opfinder.support.pasted import has_prompt, ordinary, parsed, plain, typed_code, unwrapped, within_limit

LONGEST_CODE = 8192  # a profiler's kernel names reach about 2,000 characters; only a report can be longer

# A text with none of these is no log, so the reader need not be loaded for it.
_SIGNS = ("Error", "Exception", "Warning", "Unsupported", "what()", "Assertion", "File ", ".py", "#", "\n")
# Left uncompiled: most queries are plain names, and need none of these.
_PLAIN_NAME = r"[A-Za-z_][\w.]{0,200}(?<!\.)"
_BACKWARD = r"(?:<|autograd::[\w:]*::)?(?:[\w:]*:\s*)?(\w+Backward\w*)(?: object at \w+)?>?"
_SUFFIXES = ("cpp", "cc", "cu", "cuh", "h", "hpp", "mm", "py", "yaml", "metal")
_ALSO_MEMBERS = ("h", "mm")  # `x.mm` and `self.h` are code
_INCLUDE_FOLDERS = ("torch/", "c10/", "ATen/")  # and `torch/torch.h` is no division
_INCLUDE = r"""#\s*include\s*[<"]([\w./+-]+)[>"]"""
_LOCATION = (
    rf"""(?:^|(?<=[\s"'(]))([\w./\\:~+@-]+\.({"|".join(_SUFFIXES)}))(?:(?::|#L|"?, line |\()(\d{{1,9}})|$)"""
)
_OPERATOR = r"(?s)(\w+::\w+(?:\.\w+)?)\s*(?:\(.*)?"
_CPP_NAME = r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*"
_ANONYMOUS = r"(?:\(anonymous namespace\)|<unnamed>|\{anonymous\}|_GLOBAL__N_\w*)::"
_CPP_SIGNATURE = (
    r"(?s)void\s+\w|[\w:]+<.*>\s*(?:\(.*)?$|(?:\w+ )?\w+::[\w:~]+[(<]"
    r"|\w+\(\w+(?: const)? ?\*[,)]|Memcpy \w+ \("
)
# The columns after a name in a profiler's table.
_MEASURE = r"-?[\d.,]+(?:%|[mun]?s| ?[KMG]?[bB])?|\[.*|--"
_PROSE = r"(?:^|\s)[A-Za-z]+:?,? [A-Za-z]+,? [A-Za-z\d'\"(\[]"


class OperatorName(NamedTuple):
    """`aten::div.Tensor`, or in the same shape a C++ name such as `at::div`."""

    op: OpName
    device: str = ""
    is_packet: bool = False  # it names no overload, not even `default`, as a profiler's row does


class CppNames(NamedTuple):
    """The names in a C++ signature or a profiler's row, outermost first."""

    names: tuple[str, ...]


class BackwardName(NamedTuple):
    """An autograd node, such as `MulBackward0`."""

    name: str


class CutName(NamedTuple):
    """The start of a name that a table cut off with `...`."""

    start: str
    before: tuple[str, ...] = ()  # the whole names in front of it


Query = PythonName | SpecialMethod | OperatorName | CppNames | BackwardName | CutName | Location | Report


def parse_query(text: str) -> Query:
    """The first reading that fits the text. What no other fits is taken for a message."""
    if re.fullmatch(_PLAIN_NAME, within_limit(text)):
        return _name_or_code(text) or as_report(text)
    bare = unwrapped(plain(text))
    if not bare:
        raise UsageError("the query is empty; name an operator, such as: opfinder where torch.div")
    report = read_report(unwrapped(ordinary(text)))
    if report and (report.frames or not report.messages or any(one.is_certain for one in report.messages)):
        return report
    code = unwrapped(typed_code(bare)) if has_prompt(bare) else bare
    if len(code) > LONGEST_CODE and parsed(code):
        raise UsageError(
            f"the code is over the limit of {LONGEST_CODE:,} characters; give one call, or use trace"
        )
    return (_name_or_code(_tidy(code)) if len(code) <= LONGEST_CODE else None) or report or as_report(code)


def read_report(text: str) -> Report | None:
    """None if the text has no error, warning, frame or failed assertion."""
    if not any(sign in text for sign in _SIGNS):
        return None
    from opfinder.resolve.queries.logs.exceptions import read_exceptions
    from opfinder.resolve.queries.logs.lines import stray_lines
    from opfinder.resolve.queries.logs.root_cause import by_likelihood

    report = read_exceptions(text)
    if not (report.messages or report.frames or report.symbols):
        return None
    is_named = any(message.exception or message.is_assertion for message in report.messages)
    stray = [] if is_named or report.symbols or report.lines == 1 else stray_lines(text, report.frames)
    return report._replace(messages=(*by_likelihood(report.messages), *stray))


def as_report(text: str) -> Report:
    """Text as a message that has no exception's name before it."""
    from opfinder.resolve.queries.logs.lines import stray_lines
    from opfinder.resolve.queries.logs.unwrapping import innermost

    bare = unwrapped(plain(text))
    return Report(
        (innermost(Message(bare)), *(stray_lines(bare) if "\n" in bare else ())), lines=bare.count("\n") + 1
    )


def parse_symbol(symbol: str) -> Query | None:
    """The function of a line in a C++ stack, without its arguments and address."""
    symbol = re.sub(_ANONYMOUS, "", symbol[:LONGEST_CODE])
    symbol = re.split(r" \+ 0x| \(\) | from | at ", symbol)[0]
    if symbol.startswith("_Z"):
        return _mangled_name(symbol)
    name = re.search(rf"({_CPP_NAME}) ?[(<]", f"{symbol}(")
    return CppNames((name[1],)) if name and name[1] != "unknown" else None


def _tidy(text: str) -> str:
    """Without the spaces around `::`, and without the figures of a profiler's row."""
    text = re.sub(r"(?<=\w) +::", "::", text).replace(":: ", "::")
    name, *columns = re.split(r" {2,}|\t", text)
    is_row = columns and all(re.fullmatch(_MEASURE, column.strip()) for column in columns[:3])
    return name if is_row else text


def _name_or_code(text: str) -> Query | None:
    return next(filter(None, (read(text) for read in _READERS)), None)


def _location(text: str) -> Location | None:
    if text.startswith("#") and (included := re.fullmatch(_INCLUDE, text)):
        return Location(included[1], 0)
    found = re.search(_LOCATION, text) if any(f".{suffix}" in text for suffix in _SUFFIXES) else None
    if not found:
        return None
    path = found[1].replace("\\", "/")
    is_short = path.count("/") < 2 and not path.rpartition("/")[2][:1].isupper()
    if (
        found[2] in _ALSO_MEMBERS
        and is_short
        and not path.startswith(_INCLUDE_FOLDERS)
        and parsed(text)
        and ":" not in text
    ):
        return None
    is_in_code = "(" in text and "/" not in path and not path[:1].isupper() and parsed(text)
    if found[1] != text and (not found[3] or is_in_code or re.search(_PROSE, text)):
        return None
    return Location(path, int(found[3] or 0))


def _plain_name(text: str) -> PythonName | None:
    is_plain = all(part.isidentifier() for part in text.split("."))
    return PythonName(text) if is_plain and "Backward" not in text and not text.startswith("_Z") else None


def _cut_name(text: str) -> CutName | None:
    if not text.endswith("..."):
        return None
    text = re.sub(_ANONYMOUS, "", text[:-3]).removeprefix("autograd::engine::evaluate_function: ")
    if not re.match(r"void \w|[\w:]+(?:<|$)", text):
        return None
    names = [name for name in re.findall(_CPP_NAME, text) if name != "void"]
    return CutName(names[-1], tuple(names[:-1])) if names and text.endswith(names[-1]) else None


def _backward_name(text: str) -> BackwardName | None:
    if found := re.search(r"grad_fn\s*=\s*<(\w+)", text):
        return BackwardName(found[1])
    found = re.fullmatch(_BACKWARD, text) if "Backward" in text else None
    return BackwardName(found[1]) if found else None


def _name_with_spaces(text: str) -> PythonName | None:
    """`cross entropy`."""
    is_words = re.fullmatch(r"[a-z]+(?: [a-z\d]+){1,4}", text.lower())
    if is_words and not {"in", "not", "void", "with"} & set(text.split()):
        return PythonName(text.replace(" ", "_"), is_words=True)
    return None


def _mangled_name(text: str) -> CppNames | None:
    if not re.fullmatch(r"_Z\w+(?:\.\w+)*", text):
        return None
    from opfinder.aten.mangling import mentioned_names

    return CppNames(mentioned_names(text))


def _code(text: str) -> Query | None:
    """An operator's name, a Python expression, or C++."""
    text = re.sub(_ANONYMOUS, "", text)
    is_signature = re.match(_CPP_SIGNATURE, text)
    is_prose = re.search(_PROSE, re.sub(r"\b(?:const|unsigned|long|int|bool|char|void)\b", "", text))
    if (
        is_prose
        and ") -> " not in text
        and not parsed(text)
        and not text.startswith(("with ", "for ", "if ", "void "))
    ):
        return None
    if (found := re.fullmatch(_OPERATOR, text)) and not found[1][0].isdigit():
        return OperatorName(OpName.parse(found[1]), is_packet="." not in found[1])
    if not is_signature and (expression := parse_expression(text)):
        return expression
    if is_signature or "::" in text:
        return CppNames(tuple(dict.fromkeys(re.findall(_CPP_NAME, text))))
    return None


# One for each form of query, in the order in which they are tried.
_READERS: tuple[Callable[[str], Query | None], ...] = (
    _location,
    _plain_name,
    _cut_name,
    _backward_name,
    _name_with_spaces,
    _mangled_name,
    _code,
)
