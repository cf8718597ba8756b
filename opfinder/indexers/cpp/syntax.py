"""Parses C++ and CUDA with tree-sitter, after rewriting the constructs that derail it."""

import re
from functools import cache

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from opfinder.indexers.cpp.text import newlines

META_PREFIX, IMPL_PREFIX = "opfinder_meta_", "opfinder_impl_"

# Every alternative starts with one of a few letters, which keeps the scan fast.
_ATTRIBUTE = re.compile(
    r"""[CGTAHE_](?<!\w.)(?:
      (?:10_LAUNCH_BOUNDS_\w+|_launch_bounds__|_attribute__|10_DEPRECATED_MESSAGE|10_DIAGNOSTIC_\w+|_align__
        |10_CLANG_DIAGNOSTIC_\w+|Pragma|_declspec)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)
      |(?:[A-Z0-9_]*_(?:API|EXPORT|INLINE|DEVICE)|10_(?:HOST|UNUSED|NOINLINE|NODISCARD|RESTRICT|DEPRECATED)
        |PU_LAMBDA|_ubsan_\w+|_restrict(?:__)?|_(?:device|host|forceinline|noinline|inline|shared)__
        |ANDLE_TH_ERRORS|ND_HANDLE_TH_ERRORS\w*(?:\([^)]*\))?|UDA_KERNEL_LOOP_UNROLL)\b(?!\s*\()
      |_(?:device|host)__|PU_LAMBDA)""",
    re.X,
)
_STRUCTURED = re.compile(r"TORCH_(?:PRECOMPUTE_)?(META|IMPL)_FUNC2?\s*\(\s*(\w+)\s*(?:,\s*(\w+)\s*)?\)")
_TWO_WORD_TYPE = re.compile(r"unsigned (int|long|char|short)(?=\s*,)")
_BRACED_DEFAULT = re.compile(r"=\s*\{\}(?=\s*[,)])")
_UNENDED_MACRO = re.compile(r"\)(?=\s*\n\}(?![;,)]))")  # as the last statement of a function
_TEMPLATE_SLOT = re.compile(r"\$\{\w+\}")


def _structured_head(match: re.Match[str]) -> str:
    name = match[2] + (f"_{match[3]}" if match[3] else "")
    return f"void {META_PREFIX if match[1] == 'META' else IMPL_PREFIX}{name}{newlines(match[0])}"


def parseable(text: str) -> str:
    text = _ATTRIBUTE.sub(lambda match: " " + newlines(match[0]), text)
    text = _STRUCTURED.sub(_structured_head, text)
    text = _UNENDED_MACRO.sub(");", text)
    text = _TWO_WORD_TYPE.sub(r"unsigned_\1", text)
    text = _BRACED_DEFAULT.sub(lambda match: "=0" + newlines(match[0]), text)
    return _TEMPLATE_SLOT.sub("", text).encode("ascii", "replace").decode()


@cache
def _parser() -> Parser:
    # The CUDA grammar is the C++ one plus launches, and no slower.
    return Parser(Language(tree_sitter_cuda.language()))


def parse(text: str) -> Node:
    return _parser().parse(text.encode("ascii", "replace")).root_node
