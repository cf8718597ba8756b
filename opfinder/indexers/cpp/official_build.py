"""Which `#if` conditions hold in the official Linux x86-64 build of PyTorch with CUDA."""

import re
from functools import lru_cache

from opfinder.indexers.conditions import Truth, evaluate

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


@lru_cache(maxsize=4096)
def holds_in_build(directive_condition: str) -> Truth:
    """None if the condition rests on a setting that is not known here."""
    return evaluate(directive_condition, _atom_holds)


def _atom_holds(text: str) -> Truth:
    if _NOT_IN_BUILD.search(text):
        return False
    if _IN_BUILD.search(text):
        return "<" not in text and "==" not in text  # the toolkit is a recent one
    return None
