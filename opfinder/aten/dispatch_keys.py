"""Device names. A device is a dispatch key in lower case: a backend, or a kind of tensor on one."""

import re
from collections.abc import Iterable
from functools import cache

DEFAULT_DEVICES = ("cpu", "cuda")
COMPOSITE_KEYS = (
    "compositeexplicitautogradnonfunctional",
    "compositeexplicitautograd",
    "compositeimplicitautograd",
)
IMPLICIT = COMPOSITE_KEYS[-1]
INSIDE = "inside "
_BACKEND = re.compile(r"(?:cpu|cuda|mps|xpu|mtia|hpu|meta|privateuse\d)$")
_FAMILIES = {
    "sparse": ("sparsecpu", "sparsecuda"),
    "sparsecoo": ("sparsecpu", "sparsecuda"),
    "sparsecsr": ("sparsecsrcpu", "sparsecsrcuda"),
    "nested": ("nestedtensorcpu", "nestedtensorcuda"),
    "nestedtensor": ("nestedtensorcpu", "nestedtensorcuda"),
    "quantized": ("quantizedcpu", "quantizedcuda"),
    "mkldnn": ("mkldnncpu",),
    "onednn": ("mkldnncpu",),
    "gpu": ("cuda",),
    "rocm": ("cuda",),  # ROCm builds compile the CUDA sources
}


def named_devices(names: Iterable[str]) -> tuple[str, ...]:
    """`cuda:1`, `SparseCPU`, `sparse_csr` and `cpu,mps` all name devices."""
    words = [
        re.sub(r":.*|[\s_-]", "", word.lower()) for name in names for word in name.split(",") if word.strip()
    ]
    return tuple(dict.fromkeys(device for word in words for device in _FAMILIES.get(word, (word,))))


@cache
def backend(device: str) -> str:
    return found[0] if (found := _BACKEND.search(device)) else device


def inside(device: str) -> str:
    """The device as a sparse, nested or quantized kernel sees it: its calls are mostly on dense values."""
    return INSIDE + device


def is_device(name: str) -> bool:
    """Whether a name is a backend, or a kind of tensor on one, even if this source has no kernel for it."""
    kind = name.removesuffix(backend(name))
    return bool(_BACKEND.search(name)) and (not kind or f"{kind}cpu" in _FAMILIES.get(kind, ()))


@cache
def key_order(device: str) -> tuple[str, ...]:
    """The dispatch keys that can serve a device; the first that an operator has wins."""
    if device.startswith(INSIDE):
        return (backend(device), *COMPOSITE_KEYS, device.removeprefix(INSIDE))
    nested = (f"{IMPLICIT}nestedtensor",) if device.startswith("nested") else ()
    return (device, *nested, *COMPOSITE_KEYS)
