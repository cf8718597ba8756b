"""Where Python keeps PyTorch's operators, and what the name of a variable says about its value."""

from __future__ import annotations

import re
from enum import Enum
from typing import Final, NamedTuple

from opfinder.aten.names import PYTHON_PREFIX, OpName, aten_op


class Namespace(NamedTuple):
    """A Python module or class that holds functions on tensors."""

    path: str
    prefix: str | None = ""  # before a function's name, in its operator's; None if it holds no operators
    python_module: str = ""  # what native_functions.yaml calls it, and `torch._C` its compiled half


TENSOR_NAMESPACE: Final = Namespace("torch.Tensor")
# A bare name is looked up in this order.
NAMESPACES: Final = (
    Namespace("torch"),
    Namespace("torch.nn.functional", python_module="nn"),
    Namespace("torch.linalg", "linalg_", "linalg"),
    Namespace("torch.special", "special_", "special"),
    Namespace("torch.fft", "fft_", "fft"),
    TENSOR_NAMESPACE,
    Namespace("torch.sparse", "_sparse_", "sparse"),
    Namespace("torch.nested", "nested_", "nested"),
    Namespace("torch.masked", None),
    Namespace("torch.signal.windows", None),
)
# The names under which people import them.
NICKNAMES: Final = {"F": "torch.nn.functional", "nn": "torch.nn", "aten": "torch.ops.aten"}

_PREFIXES = {namespace.path: namespace.prefix for namespace in NAMESPACES}


def operator_of(function: str) -> OpName | None:
    """The operator that a fully spelled function is named after: `linalg_svd` for `torch.linalg.svd`."""
    if function.startswith(PYTHON_PREFIX):
        return OpName.parse(function)
    namespace, _, name = function.rpartition(".")
    prefix = _PREFIXES.get(namespace)
    return None if prefix is None else aten_op(prefix + name)


class Suggestion(Enum):
    """What a variable holds, going by the conventional names. How the code uses it overrules this."""

    TENSOR = r"[abtxyz]\d?|input|other|tensor\d?"
    MASK = r"(?:\w*_)?(?:mask|cond|condition)"
    INDEX = r"(?:\w*_)?(?:index|indices|idx|ids)"
    DIM = r"(?:\w*_)?(?:dim|axis)"
    COUNT = r"(?:\w*_)?[ijkn]"
    SHAPE = r"(?:\w*_)?(?:shape|size)"
    FACTOR = r"(?:\w*_)?(?:alpha|eps|lr)"
    DTYPE = r"(?:\w*_)?dtype"


def suggested_by(variable: str) -> Suggestion | None:
    """What a variable of this name usually holds."""
    return next((suggestion for suggestion in Suggestion if re.fullmatch(suggestion.value, variable)), None)
