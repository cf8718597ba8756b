"""Parses C++ and CUDA with tree-sitter, after rewriting the constructs that derail it."""

import re
from functools import cache
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

from opfinder.indexers.cpp.text import newlines, replace_spans

# Macros and extensions that decorate a declaration or a block, and say nothing about its calls.
_ATTRIBUTE = re.compile(
    r"""(?:C10_LAUNCH_BOUNDS_\w+|C10_DEPRECATED_MESSAGE|C10_DIAGNOSTIC_\w+|C10_CLANG_DIAGNOSTIC_\w+
        |__launch_bounds__|__attribute__|__align__|__declspec|_Pragma
      )\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)
    |(?:[A-Z0-9_]+_(?:API|EXPORT|INLINE|DEVICE)
        |C10_HOST|C10_UNUSED|C10_NOINLINE|C10_NODISCARD|C10_RESTRICT|C10_DEPRECATED|CUDA_KERNEL_LOOP_UNROLL
        |__ubsan_\w+|__restrict|__restrict__|__forceinline__|__noinline__|__inline__|__shared__
        |HANDLE_TH_ERRORS|END_HANDLE_TH_ERRORS\w*(?:\([^)]*\))?
      )\b(?!\s*\()
    |__device__|__host__|GPU_LAMBDA  # these can stand before a lambda's parameters
    """,
    re.X,
)
# Where an attribute may start. A pattern that opens with a set of characters is searched much faster.
_SHOUTED_WORD = re.compile(r"[A-Z_](?<!\w.)[A-Z0-9_]")
_TWO_WORD_TYPE = re.compile(r"unsigned (int|long|char|short)(?=\s*,)")
_BRACED_DEFAULT = re.compile(r"=\s*\{\}(?=\s*[,)])")
_UNENDED_MACRO = re.compile(r"\)(?=\s*\n\}(?![;,)]))")  # as the last statement of a function
# `a.f<true>(b)`, which would be read as two comparisons
_METHOD_TEMPLATE = re.compile(r"\.(?=\s*\w+\s*<\s*(?:true|false|\d+)\s*>\s*\()")
_TEMPLATE_SLOT = re.compile(r"\$\{\w+\}")
# What only the CUDA grammar reads. Headers have it too, so a file's suffix does not tell.
_CUDA_SYNTAX = ("<<<", "__global__", "__constant__", "__managed__", "__grid_constant__")


class ParsedText(NamedTuple):
    """A syntax tree, and the text that its offsets index."""

    text: str
    root: Node


def parseable(text: str) -> str:
    """Rewrites what tree-sitter cannot read, keeping every line's number."""
    text = _without_attributes(text)
    text = _UNENDED_MACRO.sub(");", text)
    text = _TWO_WORD_TYPE.sub(r"unsigned_\1", text)
    text = _BRACED_DEFAULT.sub(lambda match: "=0" + newlines(match[0]), text)
    text = _METHOD_TEMPLATE.sub(".template ", text)
    return _TEMPLATE_SLOT.sub("", text)


def parse(text: str) -> ParsedText:
    """Parses with the C++ grammar, or with the CUDA one if the text needs it."""
    data = text.encode("ascii", "replace")  # tree-sitter counts bytes, and we count characters
    parser = _cuda_parser() if any(sign in text for sign in _CUDA_SYNTAX) else _cpp_parser()
    return ParsedText(data.decode(), parser.parse(data).root_node)


def _without_attributes(text: str) -> str:
    matches = (_ATTRIBUTE.match(text, word.start()) for word in _SHOUTED_WORD.finditer(text))
    return replace_spans(text, ((match.start(), match.end(), " ") for match in matches if match))


@cache
def _cpp_parser() -> Parser:
    import tree_sitter_cpp

    return Parser(Language(tree_sitter_cpp.language()))


@cache
def _cuda_parser() -> Parser:
    import tree_sitter_cuda

    return Parser(Language(tree_sitter_cuda.language()))
