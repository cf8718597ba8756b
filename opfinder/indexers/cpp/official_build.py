"""Which `#if` conditions hold in the official Linux x86-64 build of PyTorch with CUDA."""

import re
from functools import lru_cache

Truth = bool | None  # None: it could go either way

_TOKEN = re.compile(r"\|\||&&|\bor\b|\band\b|[()]")
_NEGATION = re.compile(r"!(?!=)|not\b")
_NOT_IN_BUILD = re.compile(
    r"""ROCM|_HIP|MOBILE|FBCODE|_WIN32|_MSC_VER|aarch64|__ARM|ANDROID|APPLE|IOS\b|powerpc|s390x|_ACL_|POCKETFFT
    |VULKAN|USE_C10D_(?:MPI|UCC)|CAPABILITY_(?:VSX|ZVECTOR|SVE|NEON)|^0$""",
    re.X,
)
_IN_BUILD = re.compile(
    r"""AT_(?:MKL|MKLDNN|CUDNN|MAGMA|NNPACK)_ENABLED|AT_BUILD_WITH_|AT_USE_JITERATOR|CUDA(?:RT)?_VERSION|^1$
    |USE_(?:FBGEMM|CUDA|FLASH_ATTENTION|MEM_EFF_ATTENTION|LINALG_SOLVER|NUMPY)\b""",
    re.X,
)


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


@lru_cache(maxsize=4096)
def holds_in_build(text: str) -> Truth:
    """The truth of a directive's condition; None if it rests on a setting that is not known here."""
    text = text.strip()
    for operators, decisive in ((("||", "or"), True), (("&&", "and"), False)):
        if len(parts := _split(text, operators)) > 1:
            truths = [holds_in_build(part) for part in parts]
            if decisive in truths:
                return decisive
            return None if None in truths else not decisive
    if negation := _NEGATION.match(text):
        return _negated(holds_in_build(text[negation.end() :]))
    if text.startswith("(") and text.endswith(")"):
        return holds_in_build(text[1:-1])
    return _atom_holds(text)


def _negated(truth: Truth) -> Truth:
    return None if truth is None else not truth


def _atom_holds(text: str) -> Truth:
    if _NOT_IN_BUILD.search(text):
        return False
    if _IN_BUILD.search(text):
        return "<" not in text and "==" not in text  # the toolkit is a recent one
    return None
