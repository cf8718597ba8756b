"""Reads what people paste. A query is parsed, never executed."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from opfinder.aten.mangling import mentioned_names
from opfinder.errors import NotFoundError, UsageError
from opfinder.resolve.queries.expression import PythonName, Special, parse_expression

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
_OPERATOR = r"(?s)(\w+::\w+)(\.\w+)?\s*(?:\(.*)?"
_CPP_NAME = r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*"
_ANONYMOUS = r"(?:\(anonymous namespace\)|<unnamed>|\{anonymous\}|_GLOBAL__N_\w*)::"
_CPP_SIGNATURE = r"(?s)void\s+\w|\w+<.*>\s*(?:\(.*)?$"


class OperatorName(NamedTuple):
    """`aten::div.Tensor`, or in the same shape a C++ name such as `at::div`."""

    name: str
    overload: str | None
    device: str = ""


class CppNames(NamedTuple):
    """The names in a C++ signature or a profiler's row, outermost first."""

    names: tuple[str, ...]


class BackwardName(NamedTuple):
    name: str


class Location(NamedTuple):
    path: str
    line: int


class DtypeError(NamedTuple):
    label: str
    dtype: str


class Assertion(NamedTuple):
    condition: str
    location: Location | None
    function: str = ""


Query = PythonName | Special | OperatorName | CppNames | BackwardName | Location | DtypeError | Assertion


def parse_query(text: str) -> Query:
    if len(text) > LONGEST_QUERY:
        raise UsageError(
            f"the query has {len(text):,} characters, over the limit of {LONGEST_QUERY:,}; paste less"
        )
    if not (text := cleaned(text)):
        raise UsageError("the query is empty; name an operator, such as: opfinder where torch.div")
    if (
        all(part.isidentifier() for part in text.split("."))
        and "Backward" not in text
        and not text.startswith("_Z")
    ):
        return PythonName(text)
    location = (found := re.search(_LOCATION, text)) and Location(found[1].replace("\\", "/"), int(found[2]))
    if found := re.search(_ASSERTION, text):
        function = re.search(r":\d+: (\w+): block", text)
        return Assertion(found[1], location, function[1] if function else "")
    if "not implemented for" in text and (found := re.search(_DTYPE_ERROR, text)):
        return DtypeError(found[1], found[2])
    if found := re.search(_MISSING_KERNEL, text):
        name, _, overload = found[1].partition(".")
        return OperatorName(name, overload, found[2] or found[3] or "")
    if location:
        return location
    if found := re.search(r"grad_fn\s*=\s*<(\w+)", text) or _backward_name(text):
        return BackwardName(found[1])
    text = re.sub(_ANONYMOUS, "", text)
    if re.fullmatch(r"[a-z]+(?: [a-z\d]+){1,4}", text.lower()) and not {"in", "not", "void"} & set(
        text.split()
    ):
        return PythonName(text.replace(" ", "_"))  # `cross entropy`
    if re.fullmatch(r"_Z\w+(?:\.\w+)*", text):
        return CppNames(mentioned_names(text))
    if (found := re.fullmatch(_OPERATOR, text)) and not found[1][0].isdigit():
        return OperatorName(found[1], found[2] and found[2][1:])
    if not re.match(_CPP_SIGNATURE, text) and (expression := parse_expression(text)):
        return expression
    if "::" in text or re.match(_CPP_SIGNATURE, text):
        return CppNames(tuple(dict.fromkeys(re.findall(_CPP_NAME, text))))
    raise NotFoundError(f"cannot read {text[:60]!r}; give a name or one call, such as torch.div or 'x / y'")


def cleaned(text: str) -> str:
    text = unicodedata.normalize("NFKC", re.sub("[\u200b-\u200f\ufeff]", "", text)).strip()
    while (
        len(text) > 1 and _QUOTES.get(text[0]) == text[-1] and text[-1] not in text.strip(text[0] + text[-1])
    ):
        text = text[1:-1].strip()
    text = re.sub(r"^(?:>>>|In \[\d+\]:)\s*", "", text).rstrip(";,? \t")
    return re.sub(r"(?<=\w) +::", "::", text).replace(":: ", "::")


def _backward_name(text: str) -> re.Match[str] | None:
    if "Backward" not in text:
        return None
    start = max(text.find("Function '"), 0)
    found = re.compile(_BACKWARD).match(text, start)
    is_whole = found and (start or re.fullmatch(r"(?: object at \w+)?>?", text[found.end() :]))
    return found if is_whole else None
