"""Guesses which way a condition goes for an ordinary call in the official build.

The guesses only rank branches. They never remove one from a trail.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from opfinder.indexers.facts import Use

Truth = bool | None  # None: it could go either way

_TOKEN = re.compile(r"\|\||&&|\bor\b|\band\b|[()]")
_NEGATION = re.compile(r"!(?!=)|not\b")
_WRAPPER = re.compile(r"(?:C10_(?:UN)?LIKELY)?\(")

_NOT_IN_BUILD = re.compile(
    r"""ROCM|_HIP|MOBILE|FBCODE|_WIN32|_MSC_VER|aarch64|__ARM|ANDROID|APPLE|IOS\b|powerpc|s390x|_ACL_|POCKETFFT
    |VULKAN|CAPABILITY_(?:VSX|ZVECTOR|SVE|NEON)|^0$""",
    re.X,
)
_IN_BUILD = re.compile(
    r"""AT_(?:MKL|MKLDNN|CUDNN|MAGMA|NNPACK)_ENABLED|AT_BUILD_WITH_|AT_USE_JITERATOR|CUDA(?:RT)?_VERSION|^1$
    |USE_(?:FBGEMM|CUDA|FLASH_ATTENTION|MEM_EFF_ATTENTION|LINALG_SOLVER|NUMPY)\b""",
    re.X,
)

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
        depth += (match[0] == "(") - (match[0] == ")")
        if depth == 0 and match[0] in operators:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def _truth(text: str, atom: Callable[[str], Truth]) -> Truth:
    text = text.strip()
    for operators, decisive in ((("||", "or"), True), (("&&", "and"), False)):
        if len(parts := _split(text, operators)) > 1:
            truths = [_truth(part, atom) for part in parts]
            return decisive if decisive in truths else None if None in truths else not decisive
    if negation := _NEGATION.match(text):
        return _negated(_truth(text[negation.end() :], atom))
    if (wrapper := _WRAPPER.match(text)) and text.endswith(")"):
        return _truth(text[wrapper.end() : -1], atom)
    return atom(text)


def _negated(truth: Truth) -> Truth:
    return None if truth is None else not truth


def _build_atom(text: str) -> Truth:
    if _NOT_IN_BUILD.search(text):
        return False
    if _IN_BUILD.search(text):
        return "<" not in text and "==" not in text  # the toolkit is a recent one
    return None


@lru_cache(maxsize=4096)
def holds_in_build(directive_condition: str) -> Truth:
    return _truth(directive_condition, _build_atom)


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
        truth = _truth(condition, lambda text: _call_atom(text, on_cuda))  # noqa: B023
        taken |= flag if truth is False else 0
        skipped |= flag if truth is True else 0
    return taken, skipped
