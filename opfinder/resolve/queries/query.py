"""Reads what people paste. A query is parsed, never executed."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from opfinder.aten.mangling import mentioned_names
from opfinder.aten.names import OpName
from opfinder.errors import NotFoundError, UsageError
from opfinder.resolve.queries.expression import PythonName, SpecialMethod, parse_expression

LONGEST_QUERY = 8192  # a profiler's kernel names reach about 2,000 characters

_QUOTES = {"'": "'", '"': '"', "`": "`", "\u2018": "\u2019", "\u201c": "\u201d"}
# Left uncompiled: most queries are plain names, and need none of these.
_DTYPE_ERROR = r"""["\u201c]?([\w:./-]+)["\u201d]?\s+not implemented for\s+['"\u2018]?(\w+)"""
_MISSING_KERNEL = (
    r"(?s)(?:Could not run|The operator) ['\"](\w+::[\w.]+)['\"]"
    r"(?:.*?(?:from the '(\w+)'|for the (\w+) device))?"
)
_ASSERTION = r"(?s)Assertion [`'](.+?)[`']\s+failed"
_BACKWARD = r"(?:<|autograd::[\w:]*::|Function ')?(?:[\w:]*:\s*)?(\w+Backward\w*)\b"
_LOCATION = r"""([^\s"'(]*\.(?:cpp|cc|cu|cuh|h|hpp|mm|py|yaml))(?::|#L|", line |\()(\d{1,9})"""
_OPERATOR = r"(?s)(\w+::\w+(?:\.\w+)?)\s*(?:\(.*)?"
_CPP_NAME = r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*"
_ANONYMOUS = r"(?:\(anonymous namespace\)|<unnamed>|\{anonymous\}|_GLOBAL__N_\w*)::"
_CPP_SIGNATURE = r"(?s)void\s+\w|\w+<.*>\s*(?:\(.*)?$"


class OperatorName(NamedTuple):
    """`aten::div.Tensor`, or in the same shape a C++ name such as `at::div`."""

    op: OpName
    device: str = ""


class CppNames(NamedTuple):
    """The names in a C++ signature or a profiler's row, outermost first."""

    names: tuple[str, ...]


class BackwardName(NamedTuple):
    """An autograd node, such as `MulBackward0`."""

    name: str


class Location(NamedTuple):
    """A line of a file, whose path may be from another machine."""

    path: str
    line: int


class DtypeError(NamedTuple):
    """`"label" not implemented for 'dtype'`."""

    label: str
    dtype: str


class Assertion(NamedTuple):
    """A failed assertion of a GPU kernel."""

    condition: str
    location: Location | None
    function: str = ""


Query = (
    PythonName | SpecialMethod | OperatorName | CppNames | BackwardName | Location | DtypeError | Assertion
)


def parse_query(text: str) -> Query:
    """The first reading that fits the text."""
    if len(text) > LONGEST_QUERY:
        raise UsageError(
            f"the query has {len(text):,} characters, over the limit of {LONGEST_QUERY:,}; paste less"
        )
    if not (text := cleaned(text)):
        raise UsageError("the query is empty; name an operator, such as: opfinder where torch.div")
    for read in _READERS:
        if query := read(text):
            return query
    raise NotFoundError(f"cannot read {text[:60]!r}; give a name or one call, such as torch.div or 'x / y'")


def cleaned(text: str) -> str:
    """The text without the quotes, prompt and punctuation around it."""
    text = unicodedata.normalize("NFKC", re.sub("[\u200b-\u200f\ufeff]", "", text)).strip()
    while _is_quoted(text):
        text = text[1:-1].strip()
    text = re.sub(r"^(?:>>>|In \[\d+\]:)\s*", "", text).rstrip(";,? \t")
    return re.sub(r"(?<=\w) +::", "::", text).replace(":: ", "::")


def _is_quoted(text: str) -> bool:
    if len(text) < 2 or _QUOTES.get(text[0]) != text[-1]:
        return False
    return text[-1] not in text.strip(text[0] + text[-1])


def _plain_name(text: str) -> PythonName | None:
    is_plain = all(part.isidentifier() for part in text.split("."))
    return PythonName(text) if is_plain and "Backward" not in text and not text.startswith("_Z") else None


def _assertion(text: str) -> Assertion | None:
    if not (found := re.search(_ASSERTION, text)):
        return None
    function = re.search(r":\d+: (\w+): block", text)
    return Assertion(found[1], _location(text), function[1] if function else "")


def _dtype_error(text: str) -> DtypeError | None:
    found = re.search(_DTYPE_ERROR, text) if "not implemented for" in text else None
    return DtypeError(found[1], found[2]) if found else None


def _missing_kernel(text: str) -> OperatorName | None:
    found = re.search(_MISSING_KERNEL, text)
    return OperatorName(OpName.parse(found[1]), found[2] or found[3] or "") if found else None


def _location(text: str) -> Location | None:
    found = re.search(_LOCATION, text)
    return Location(found[1].replace("\\", "/"), int(found[2])) if found else None


def _backward_name(text: str) -> BackwardName | None:
    if found := re.search(r"grad_fn\s*=\s*<(\w+)", text):
        return BackwardName(found[1])
    if "Backward" not in text:
        return None
    start = max(text.find("Function '"), 0)
    found = re.compile(_BACKWARD).match(text, start)
    if found and (start or re.fullmatch(r"(?: object at \w+)?>?", text[found.end() :])):
        return BackwardName(found[1])
    return None


def _name_with_spaces(text: str) -> PythonName | None:
    """`cross entropy`."""
    is_words = re.fullmatch(r"[a-z]+(?: [a-z\d]+){1,4}", text.lower())
    if is_words and not {"in", "not", "void"} & set(text.split()):
        return PythonName(text.replace(" ", "_"))
    return None


def _mangled_name(text: str) -> CppNames | None:
    return CppNames(mentioned_names(text)) if re.fullmatch(r"_Z\w+(?:\.\w+)*", text) else None


def _code(text: str) -> Query | None:
    """An operator's name, a Python expression, or C++."""
    text = re.sub(_ANONYMOUS, "", text)
    if (found := re.fullmatch(_OPERATOR, text)) and not found[1][0].isdigit():
        return OperatorName(OpName.parse(found[1]))
    is_signature = re.match(_CPP_SIGNATURE, text)
    if not is_signature and (expression := parse_expression(text)):
        return expression
    if is_signature or "::" in text:
        return CppNames(tuple(dict.fromkeys(re.findall(_CPP_NAME, text))))
    return None


# One for each form of query, in the order in which they are tried.
_READERS: tuple[Callable[[str], Query | None], ...] = (
    _plain_name,
    _assertion,
    _dtype_error,
    _missing_kernel,
    _location,
    _backward_name,
    _name_with_spaces,
    _mangled_name,
    _code,
)
