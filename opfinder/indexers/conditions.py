"""Guesses which way a condition goes for an ordinary call.

The guesses only rank branches. They never remove one from a trail.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from opfinder.indexers.facts import Use

Truth = bool | None  # None: it could go either way

_TOKEN = re.compile(r"\|\||&&|\bor\b|\band\b|[()]")
_NEGATION = re.compile(r"!(?!=)|not\b")
_WRAPPER = re.compile(r"(?:C10_(?:UN)?LIKELY)?\(")

_RARE = re.compile(
    r"""sparse|nested|quantiz|qint|is_mkldnn|kmkldnn|zerotensor|is_meta|kmeta|mps\b|xla|lazy|xpu|hip|vulkan|metal
    |privateuse|miopen|nnpack|winograd|overrideable|depthwise|dilated|transpose|subclass|torch_function|has_names
    |is_?complex|kcomplex|::complex|is_conj|is_neg|isintegral|isreducedfloat|half|bfloat16|bf16|bf32|kbool|::bool
    |channels_?last|deterministic|tunable|is_?tracing|is_scripting|symbolic|::\w*empty|cublaslt|uselt|magma|has_out|\binplace\b|kbyte|cudnn_attention|\bfused\b|capturable|differentiable
    |mkldnn\w*_matmul
    |_acl|mobile|pyobject_hasattr
    |(?:numel|dim|size|nbytes)\(\w*\)\s*(?:[=!]=\s*[01]\b)|\.empty\(\)|^false$""",
    re.X,
)
_USUAL = re.compile(
    r"kstrided|is_?floating|kfloat\b|::float\b|use_blas|numel\(\)\s*>\s*0|32bit_?index|inner_size\s==\s1|^true$"
)
_CUDA = re.compile(r"cuda|cudnn|fused_kernel|\bforeach\b")
_CPU = re.compile(r"is_cpu\b|kcpu|::cpu\b|mkldnn|['\"]cpu")
_ANY_IDIOM = re.compile("|".join(["!=", *(idiom.pattern for idiom in (_RARE, _USUAL, _CUDA, _CPU))]), re.X)


def _split(text: str, operators: tuple[str, str]) -> list[str]:
    parts, start, depth = [], 0, 0
    for match in _TOKEN.finditer(text):
        if match[0] == "(":
            depth += 1
        elif match[0] == ")":
            depth -= 1
        elif depth == 0 and match[0] in operators:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def evaluate(text: str, atom: Callable[[str], Truth]) -> Truth:
    """The truth of a C++ or Python condition, given that of the atoms between its and, or and not."""
    text = text.strip()
    for operators, decisive in ((("||", "or"), True), (("&&", "and"), False)):
        if len(parts := _split(text, operators)) > 1:
            truths = [evaluate(part, atom) for part in parts]
            if decisive in truths:
                return decisive
            return None if None in truths else not decisive
    if negation := _NEGATION.match(text):
        return _negated(evaluate(text[negation.end() :], atom))
    if (wrapper := _WRAPPER.match(text)) and text.endswith(")"):
        return evaluate(text[wrapper.end() : -1], atom)
    return atom(text)


def _negated(truth: Truth) -> Truth:
    return None if truth is None else not truth


def _call_atom(text: str, on_cuda: bool) -> Truth:
    truth: Truth = None
    left, _, right = text.partition("!=")
    if left.strip() == right.strip():  # a test for NaN
        return False
    if _RARE.search(text):
        truth = False
    elif _USUAL.search(text):
        truth = True
    elif _CUDA.search(text):
        truth = on_cuda
    elif _CPU.search(text):
        truth = not on_cuda
    return _negated(truth) if "!=" in text else truth


@lru_cache(maxsize=16384)
def branch_flags(condition: str) -> tuple[int, int]:
    """The flags for calls made where the condition holds, and where it does not."""
    condition = condition.lower()
    if len(condition) > 1000 or not _ANY_IDIOM.search(condition):
        return 0, 0
    taken = skipped = 0
    for on_cuda, flag in ((False, Use.NOT_CPU), (True, Use.NOT_CUDA)):
        truth = evaluate(condition, partial(_call_atom, on_cuda=on_cuda))
        if truth is False:
            taken |= flag
        elif truth is True:
            skipped |= flag
    return taken, skipped
