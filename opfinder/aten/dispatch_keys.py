"""Dispatch keys, and the order in which the dispatcher falls back from one to the next.

Results name a key in lower case, as in `sparsecuda`, and call that a device.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Final, NamedTuple

DEFAULT_DEVICES: Final = ("cpu", "cuda")
IMPLICIT: Final = "compositeimplicitautograd"
COMPOSITE_KEYS: Final = ("compositeexplicitautogradnonfunctional", "compositeexplicitautograd", IMPLICIT)

_BACKEND = re.compile(r"(?:cpu|cuda|mps|xpu|mtia|hpu|meta|privateuse\d)$")
_TENSOR_KINDS = ("", "sparse", "sparsecsr", "nestedtensor", "quantized", "mkldnn")
_KIND_OF_LAYOUT = {"strided": "", "sparse_coo": "sparse", "mkldnn": "mkldnn"}  # the rest are compressed
_NICKNAMES = {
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
# By layer, the dispatch keys that are no backend, and plainer words for them.
_LAYER_KEYS = {
    "autocast": r"autocast\w*",
    "autograd": r"autograd\w*|adinplaceorview",
    "vmap": r"vmap\w*|(?:functorch)?batched\w*|functorchvmapmode",
    "functionalize": r"functionali[sz]\w+",
    "meta": r"meta|fake",
    "decomposition": r"decomp\w*",
    "lowering": r"lowering|inductor",
}


class DispatchKey(NamedTuple):
    """`SparseCUDA` is the functionality `sparse` on the backend `cuda`. `str()` gives `sparsecuda`."""

    functionality: str  # empty for dense tensors
    backend: str  # empty for a key that serves every backend, such as `Autograd`

    @staticmethod
    @cache
    def parse(name: str) -> DispatchKey:
        """Reads a key in any letter case."""
        name = name.lower()
        backend = _BACKEND.search(name)
        return DispatchKey(name[: backend.start()], backend[0]) if backend else DispatchKey(name, "")

    @staticmethod
    def of_tensor(device: str, layout: str = "strided", dtype: str = "float32") -> DispatchKey:
        """The key of a tensor on `cuda:0` or the like, with this layout and dtype."""
        kind = "quantized" if dtype.startswith("q") else _KIND_OF_LAYOUT.get(layout, "sparsecsr")
        return DispatchKey(kind, device.partition(":")[0])

    def __str__(self) -> str:
        return self.functionality + self.backend

    @property
    def is_device(self) -> bool:
        """Whether it is a backend, or a kind of tensor on one."""
        return bool(self.backend) and self.functionality in _TENSOR_KINDS

    @property
    def is_composite(self) -> bool:
        """Whether its kernels serve every backend, by calling other operators."""
        return self.functionality.startswith("composite")

    @property
    def fallback_order(self) -> tuple[str, ...]:
        """The keys that can serve this one. The first that an operator has a kernel for wins."""
        if self.functionality == "nestedtensor":
            return (str(self), f"{IMPLICIT}nestedtensor", *COMPOSITE_KEYS)
        return (str(self), *COMPOSITE_KEYS)


def named_devices(names: Iterable[str]) -> tuple[str, ...]:
    """The devices that a user means by `cuda:1`, `SparseCPU`, `sparse_csr` or `cpu,mps`."""
    words = [word for name in names for word in name.lower().split(",") if word.strip()]
    words = [re.sub(r":.*|[\s_-]", "", word) for word in words]
    return tuple(dict.fromkeys(device for word in words for device in _NICKNAMES.get(word, (word,))))


@cache
def backend(device: str) -> str:
    """`cuda` for `sparsecuda`. A key that has no backend is returned whole."""
    return DispatchKey.parse(device).backend or device


def is_device(name: str) -> bool:
    """Whether a name is a backend, or a kind of tensor on one, even if no kernel exists for it."""
    return DispatchKey.parse(name).is_device


def layer_of_key(key: str) -> str | None:
    """The layer that `--device Autograd` or the like means; None for a backend."""
    if key in DEFAULT_DEVICES:  # spares most queries the patterns
        return None
    return next((layer for layer, pattern in _LAYER_KEYS.items() if re.fullmatch(pattern, key)), None)
