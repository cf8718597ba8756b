"""The device as the kernel of a sparse, nested or quantized tensor sees it."""

from functools import cache

from opfinder.aten.dispatch_keys import COMPOSITE_KEYS, DispatchKey, backend

INSIDE = "inside "


def inside(device: str) -> str:
    return INSIDE + device


@cache
def key_order(device: str) -> tuple[str, ...]:
    if device.startswith(INSIDE):
        return (backend(device), *COMPOSITE_KEYS, device.removeprefix(INSIDE))
    return DispatchKey.parse(device).fallback_order
