"""Operators defined and implemented in TORCH_LIBRARY blocks."""

import re
from collections.abc import Iterator

from opfinder.aten.names import OpName
from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, Span, arguments, named_function, replace_spans
from opfinder.indexers.facts import ENTRIES, OP_KERNELS, OperatorEntry, Registration, last_name

_BLOCK_MACRO = r"TORCH_LIBRARY\w*"
_ARGUMENT_WRAPPERS = r"TORCH_FN\w*|TORCH_SELECTIVE\w*"
_BLOCK = re.compile(
    rf"{_BLOCK_MACRO}\s*\(\s*(?P<namespace>\w+)\s*,(?:\s*(?P<key>\w+)\s*,)?\s*(?P<library>\w+)\s*\)\s*\{{"
)
_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')
_KEY = re.compile(r"DispatchKey::(\w+)|\bk(CPU|CUDA)\b")
_NOT_A_KERNEL = re.compile(r"^\{|[Ff]allthrough|tags")
# The keys of layers, with hundreds of lines each and no kernel among them. `layer_rules.py` reads some.
_BOOKKEEPING = re.compile(
    r"Named|Conjugate|Negative|ZeroTensor|Autocast|Batched|Vmap|Tracer|Functionalize|Python|FuncTorch"
)
_DEFAULT_KEY = "CompositeImplicitAutograd"


def blocks(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """The head of each block, with its `namespace`, `key` and `library`, and the offset after its end."""
    for block in _BLOCK.finditer(text):
        if (end := arguments(text, block.end() - 1).end) >= 0:
            yield block, end


def _index_blocks(file: CppFile) -> None:
    """Also removes the blocks, which are no functions."""
    lines = Lines(file.text)
    removed: list[Span] = []
    for block, end in blocks(file.text):
        removed.append((block.start(), end, ""))
        if not _BOOKKEEPING.match(block["key"] or ""):
            _index_block(file, block, end, lines)
    file.text = replace_spans(file.text, removed)


def _index_block(file: CppFile, block: re.Match[str], end: int, lines: Lines) -> None:
    text = file.text
    method_call = re.compile(rf"(?:\b{block['library']}|\))\s*\.\s*(?P<method>def|impl)\s*\(")
    for call in method_call.finditer(text, block.end(), end):
        args = arguments(text, call.end() - 1).items
        if not args or not (schema := first_string(args[0])):
            continue
        written = schema.partition("(")[0].strip()
        op = OpName.parse(written if "::" in written else f"{block['namespace']}::{written}")
        line = file.expansion.use_line(lines.at(text.index('"', call.end())))
        if call["method"] == "def":
            file.found.add(ENTRIES, op.packet, OperatorEntry(op=str(op), schema=schema, line=line))
        if len(args) > 2 and args[-1].lstrip().startswith("{"):  # tags, after the kernel
            args = args[:-1]
        if len(args) > 1 and not _NOT_A_KERNEL.search(args[-1]):
            key = _own_key(args[1:]) or block["key"] or _DEFAULT_KEY
            fact = Registration(target=str(op), key=key, kernel=named_function(args[-1]), line=line)
            file.found.add(OP_KERNELS, str(op), fact, last_name(fact.kernel))


def first_string(argument: str) -> str:
    """The schema or name in the first argument of `def` or `impl`, which may be several strings."""
    strings = _STRING.findall(argument)
    if "schema" in argument:  # torch::schema("...", "alias analysis")
        strings = strings[:1]
    return "".join(strings).replace('\\"', '"')


def _own_key(args: list[str]) -> str | None:
    """The dispatch key that one registration names, before any lambda."""
    match = _KEY.search(" ".join(args).partition("[")[0])
    return match[1] or match[2] if match else None


IDIOM = Idiom(macros=(_BLOCK_MACRO, _ARGUMENT_WRAPPERS), before_parsing=_index_blocks)
