"""Structured kernels, whose two halves are defined by TORCH_META_FUNC and TORCH_IMPL_FUNC."""

import re

from opfinder.indexers.cpp.idioms.idiom import CppFile, FunctionText, Idiom
from opfinder.indexers.cpp.text import newlines
from opfinder.indexers.facts import Function, Mark

_MACRO = r"TORCH_(?:PRECOMPUTE_)?(?P<half>META|IMPL)_FUNC2?"
_HEAD = re.compile(rf"{_MACRO}\s*\(\s*(?P<name>\w+)\s*(?:,\s*(?P<overload>\w+)\s*)?\)")
# A prefix on the function's name carries its half through the parser.
_PREFIX = "opfinder_structured_"
_MARKS = {"META": Mark.META, "IMPL": Mark.IMPL}


def _rewrite_heads(file: CppFile) -> None:
    file.text = _HEAD.sub(_ordinary_head, file.text)


def _ordinary_head(head: re.Match[str]) -> str:
    name = f"{head['name']}_{head['overload']}" if head["overload"] else head["name"]
    return f"void {_PREFIX}{head['half']}_{name}{newlines(head[0])}"


def _mark_half(function: Function, _text: FunctionText) -> Function:
    if not function.name.startswith(_PREFIX):
        return function
    half, _, name = function.name.removeprefix(_PREFIX).partition("_")
    return function._replace(name=name, marks=function.marks | _MARKS[half])


IDIOM = Idiom(macros=(_MACRO,), before_parsing=_rewrite_heads, describe=_mark_half)
