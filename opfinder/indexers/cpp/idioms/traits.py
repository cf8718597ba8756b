"""Whether a function loops over elements itself, and what in it bears on rounding."""

import re

from opfinder.indexers.cpp.idioms.idiom import FunctionText, Idiom
from opfinder.indexers.facts import Function, Mark
from opfinder.model import Trait, TraitKind

_LOOP_HELPER = re.compile(
    r"[cg]pu_(?:\w+_)?kernel|parallel_(?:for|reduce)|kernel_reduce|for_each\(|CPU_tensor_apply|CUDA_tensor_apply"
)
_RAW_DATA = re.compile(r"data_ptr|[aA]ccessor|(?:scalar_t|\bT|float|double)\s*\*")

_SIGNS: dict[TraitKind, tuple[str, ...]] = {
    "scalar-branch": ("is_cpu_scalar(", ".is_scalar("),
    "vectorized": ("_vec(", "_vec<", "Vectorized<", "vml::"),
    "parallel": ("parallel_for(", "parallel_reduce(", "_kernel_reduce"),
    "atomic": ("AtomicAdd", "atomicAdd", "atomic_add"),
    "tf32": ("allowTF32", "allow_tf32"),
}
_RECIPROCAL = re.compile(r"\b1(?:\.0*)?f?\s*\)?\s*/\s*\w+\s*\.\s*(?:original_)?scalar_value")
_LONGEST_ACCESSOR = 40  # characters; such a body only hands on a value or a setting


def _describe(function: Function, text: FunctionText) -> Function:
    if _loops_over_elements(text.signature, text.body):
        function = function._replace(marks=function.marks | Mark.LOOPS)
    if traits := _traits(text.body, text.body_line):
        function = function._replace(traits=traits)
    return function


def _loops_over_elements(signature: str, body: str) -> bool:
    if "<<<" in body:
        return True
    # Looking for plain words first is much faster than the patterns alone.
    may_call_helper = "kernel" in body or "parallel_" in body or "_each" in body or "_apply" in body
    if may_call_helper and _LOOP_HELPER.search(body):
        return True
    has_loop = "for (" in body or "for(" in body
    return has_loop and bool(_RAW_DATA.search(signature) or _RAW_DATA.search(body))


def _traits(body: str, first_line: int) -> list[Trait]:
    if len(body) <= _LONGEST_ACCESSOR:
        return []
    offsets: dict[TraitKind, int] = {}
    for kind, signs in _SIGNS.items():
        if found := [body.find(sign) for sign in signs if sign in body]:
            offsets[kind] = min(found)
    if "scalar-branch" in offsets and (match := _RECIPROCAL.search(body, offsets["scalar-branch"])):
        offsets["scalar-reciprocal"] = match.start()
    return [Trait(kind, first_line + body.count("\n", 0, offset)) for kind, offset in offsets.items()]


IDIOM = Idiom(describe=_describe)
