"""Operators defined and implemented in TORCH_LIBRARY blocks."""

import re

from opfinder.indexers.cpp.macros import FileExpansion
from opfinder.indexers.cpp.text import Lines, arguments, named_function, replace_spans
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import ENTRIES, OP_KERNELS, OperatorEntry, Registration, last_name

_BLOCK = re.compile(r"TORCH_LIBRARY(_IMPL|_FRAGMENT)?\w*\s*\(\s*(\w+)\s*,(?:\s*(\w+)\s*,)?\s*(\w+)\s*\)\s*\{")
_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')
_KEY = re.compile(r"DispatchKey::(\w+)|\bk(CPU|CUDA)\b")
# Bookkeeping for tensor features, hundreds of lines each and no kernel among them.
_BOOKKEEPING = re.compile(
    r"Named|Conjugate|Negative|ZeroTensor|Autocast|Batched|Vmap|Tracer|Functionalize|Python"
)
_DEFAULT_KEY = "CompositeImplicitAutograd"


def index_torch_library(text: str, expansion: FileExpansion, found: Extraction) -> str:
    """Returns the text without the blocks."""
    lines, spans = Lines(text), []
    for block in _BLOCK.finditer(text):
        namespace, key, variable = block[2], block[3] or _DEFAULT_KEY, block[4]
        if (end := arguments(text, block.end() - 1)[1]) < 0:
            continue
        spans.append((block.start(), end, ""))
        if _BOOKKEEPING.match(key):
            continue
        for call in re.compile(rf"(?:\b{variable}|\))\s*\.\s*(def|impl)\s*\(").finditer(
            text, block.end(), end
        ):
            args = arguments(text, call.end() - 1)[0]
            if not args or not (
                schema := "".join(_STRING.findall(args[0])[: None if "schema" not in args[0] else 1])
            ):
                continue
            op = schema.partition("(")[0].strip()
            op = op if "::" in op else f"{namespace}::{op}"
            line = expansion.use_line(lines.at(text.index('"', call.end())))
            if call[1] == "def":
                found.add(ENTRIES, op.partition(".")[0], OperatorEntry(op, schema.replace('\\"', '"'), line))
            if (
                len(args) > 1
                and not args[-1].startswith("{")
                and not re.search("[Ff]allthrough|tags", args[-1])
            ):
                own_key = _KEY.search(" ".join(args[1:]).partition("[")[0])
                kernel = named_function(args[-1])
                fact = Registration(op, own_key[1] or own_key[2] if own_key else key, kernel, line)
                found.add(OP_KERNELS, op, fact, last_name(kernel))
    return replace_spans(text, spans)
