"""Whether this torch can run on a device."""

import torch


def why_unavailable(name: str) -> str | None:
    """Raises ValueError if `name` is no device at all."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"{name!r} is not a torch device; try cpu, cuda, cuda:1 or mps") from None
    if device.type in ("cpu", "meta"):
        return None
    if device.type == "cuda" and not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call, unused-ignore]
        return f"torch {torch.__version__} was built without CUDA"
    backend = getattr(torch, device.type, None)
    count = backend.device_count() if backend and backend.is_available() else 0
    if not count:
        return f"torch finds no {device.type} device"
    if (device.index or 0) >= count:
        return f"torch finds only {count} {device.type} device{'s' * (count > 1)}"
    return None
