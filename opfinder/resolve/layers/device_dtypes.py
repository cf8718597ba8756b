"""The dtypes that a device cannot compute in, whatever kernels it has."""

from __future__ import annotations

import re
from collections.abc import Iterable

# The cases of `getMPSDataType`, in aten/src/ATen/native/mps/OperationUtils.mm.
_ON_MPS = {
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "complex32", "complex64"),
}
_ON_MPS_SINCE_2_9 = {"uint16", "uint32", "uint64"}


def lacking_dtypes(device: str, version: str, dtypes: Iterable[str]) -> tuple[str, ...]:
    """Those of `dtypes` that the device lacks in this version of PyTorch. Only MPS's limits are known."""
    if device != "mps":
        return ()
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    held = _ON_MPS | _ON_MPS_SINCE_2_9 if release >= (2, 9) else _ON_MPS
    return tuple(dtype for dtype in dtypes if dtype not in held)
