"""What an ordinary call is like, and so what the names in a condition say about it."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import NamedTuple

from opfinder.aten.dispatch_keys import DispatchKey
from opfinder.aten.dtypes import DTYPES, DType, find_dtype
from opfinder.resolve.values import OPEN, PREFERABLY, RARELY, USUALLY, Truth

FLOAT32 = next(dtype for dtype in DTYPES if dtype.name == "float32")

# Each row says what a word, or a run of words, in a name is about. A `^` is the start of the name.
_SPECIAL_TENSORS = {
    "sparse": "sparse csr csc bsr bsc coo compressed",
    "nested": "nested",
    "quantized": "quantized qint quint q_int",
    "mkldnn": "is_mkldnn k_mkldnn layout_mkldnn ^backend_mkldnn",
    "conj": "is_conj",
    "relu": "relu_fused",  # the flag of the quantized kernels that also serve `linear_relu` and the like
    "": "channels_last empty zerotensor zero_tensor subclass torch_function has_names is_neg symbolic",
}
# Settings that are off unless someone asks for them.
_MODES = {
    "": """deterministic tunable tracing scripting compiling capturing anomaly autocast has_attr bf_32 tf_32
        fw_grad pin_memory pinned_memory check_env get_env getenv"""
}
_BACKENDS = {
    "mps": "mps",
    "xpu": "xpu",
    "meta": "is_meta k_meta type_meta key_meta",
    "privateuse1": "private_use privateuseone privateuse",
    "": "xla lazy hip rocm miopen vulkan metal mtia hpu mobile acl xnnpack qnnp",
    "cuda": "cuda",
    "cpu": "is_cpu k_cpu type_cpu key_cpu backend_cpu",
}
_DTYPE_FAMILIES = {
    "reduced": "reduced_floating",
    "floating": "is_floating",
    "integer": "is_integral",
    "complex": "is_complex",
    "bfloat16": "bf_16 bfloat_16 b_float_16",
    "float16": "fp_16 float_16 is_half",
}
# What each backend uses where it can, and what is used only after that.
_FIRST_CHOICES = {"cuda": "cudnn cusolver foreach", "cpu": "mkldnn onednn"}
_SECOND_CHOICES = {"": "transposed magma"}
_GRADIENT = {"": "requires_grad"}
_ORDINARY = {"": "strided use_blas 32_bit"}
_LONGEST_PHRASE = 3
_DTYPE_NAME = re.compile(r"(?:ScalarType::|(?:^|::)k|^torch\.)(\w+)$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_BY_SCALAR_TYPE = {dtype.scalar_type: dtype for dtype in DTYPES}
_REDUCED = ("float16", "bfloat16")


class CallProfile(NamedTuple):
    """The tensors of a call. Unless the query says otherwise, they are dense, contiguous and float32."""

    device: str  # a dispatch key
    dtype: DType = FLOAT32
    named: frozenset[str] = frozenset()  # the words of the name asked for: `view_as_complex` is no usual call
    needs_gradient: bool = False

    def dense(self) -> CallProfile:
        """The profile of the tensors that a sparse, nested or quantized kernel takes out of its arguments."""
        return CallProfile(DispatchKey.parse(self.device).backend or self.device, self.dtype)


def dtype_of_symbol(name: str) -> DType | None:
    """The dtype that `kHalf`, `ScalarType::Half` or `torch.half` stands for."""
    if not (match := _DTYPE_NAME.search(name)):
        return None
    return find_dtype(match[1]) if name.startswith("torch.") else _BY_SCALAR_TYPE.get(match[1])


@lru_cache(maxsize=16384)
def judge(name: str, profile: CallProfile) -> Truth:
    """Whether a flag, a predicate or a comparison with an enumerator of this name holds for a call."""
    if dtype := dtype_of_symbol(name):
        return _as_expected(dtype == profile.dtype)
    phrases = _phrases(name)
    if profile.needs_gradient and "bw_grad" in phrases:  # as in `_may_require_fw_or_bw_grad`
        return USUALLY
    functionality, backend = DispatchKey.parse(profile.device)
    if (kind := _subject(_SPECIAL_TENSORS, phrases)) is not None:
        return PREFERABLY if kind and (kind in functionality or kind in profile.named) else RARELY
    if _subject(_MODES, phrases) is not None:
        return RARELY
    named = name if name == "cpu" else _subject(_BACKENDS, phrases)
    if named is not None and (not named or named != backend):
        return RARELY
    if (family := _subject(_DTYPE_FAMILIES, phrases)) is not None:
        return _judge_family(family, profile)
    if named:
        return USUALLY
    if (user := _subject(_FIRST_CHOICES, phrases)) is not None:
        return PREFERABLY if user == backend else RARELY
    if _subject(_GRADIENT, phrases) is not None:
        return USUALLY if profile.needs_gradient else PREFERABLY.negated()
    if _subject(_SECOND_CHOICES, phrases) is not None:
        return PREFERABLY.negated()
    return OPEN if _subject(_ORDINARY, phrases) is None else USUALLY


def _judge_family(family: str, profile: CallProfile) -> Truth:
    if family in profile.named:
        return OPEN
    dtype = profile.dtype
    return _as_expected(
        dtype.name in _REDUCED if family == "reduced" else family in (dtype.category, dtype.name)
    )


def _as_expected(is_expected: bool) -> Truth:
    return USUALLY if is_expected else RARELY


@lru_cache(maxsize=16384)
def _phrases(name: str) -> set[str]:
    """The runs of whole words in a name, so that `relationship` says nothing about HIP."""
    words = [word.lower() for word in _WORD.findall(name)]
    lengths = range(1, _LONGEST_PHRASE + 1)
    phrases = {"_".join(words[start : start + length]) for start in range(len(words)) for length in lengths}
    return phrases | {"^" + "_".join(words[:length]) for length in lengths}


def _subject(table: dict[str, str], phrases: set[str]) -> str | None:
    """What the first row of a table that has one of the phrases is about."""
    for subject, listed in table.items():
        if not phrases.isdisjoint(_split(listed)):
            return subject
    return None


@cache
def _split(listed: str) -> frozenset[str]:
    return frozenset(listed.split())
