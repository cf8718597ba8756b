"""Which device a file is for, and which dispatch keys serve the calls made on a device."""

import re
from functools import cache, lru_cache

from opfinder.aten.dispatch_keys import COMPOSITE_KEYS, DispatchKey, backend

_DEVICE_PATHS = (
    ("mps", re.compile(r"/mps/|\.(?:mm|metal)$")),
    ("xpu", re.compile(r"/xpu/")),
    ("cuda", re.compile(r"/(?:cuda|cudnn|miopen)/|\.cuh?$|NCCL\w*\.")),
    ("cpu", re.compile(r"/(?:cpu|mkl|mkldnn|xnnpack)/|/CPU\w+\.\w+$|Gloo\.")),
)


@lru_cache(maxsize=4096)
def device_of_path(path: str) -> str:
    """The only backend that a file's code runs on; empty for shared code."""
    if path.startswith("/"):  # of an extension, whose parent folders say nothing
        path = "/" + "/".join(path.split("/")[-2:])
    return next((device for device, pattern in _DEVICE_PATHS if pattern.search(path)), "")


@cache
def key_order(device: str, unwrapped: bool) -> tuple[str, ...]:
    """The dispatch keys that can serve a call; the first that the operator has wins.

    `unwrapped` is for the calls inside a sparse, nested or quantized kernel, which are mostly on the dense
    tensors that it took out.
    """
    if unwrapped:
        return (backend(device), *COMPOSITE_KEYS, device)
    return DispatchKey.parse(device).fallback_order
