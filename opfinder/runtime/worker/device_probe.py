"""A worker that imports torch and prints, as its last line, the devices that torch can use."""

import json


def devices() -> dict[str, str]:
    import torch

    found = {"cpu": f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"}
    for kind in ("cuda", "xpu"):
        backend = getattr(torch, kind, None)
        if backend and backend.is_available():
            found |= {f"{kind}:{n}": backend.get_device_name(n) for n in range(backend.device_count())}
    if torch.backends.mps.is_available():
        found["mps"] = "Apple GPU"
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(devices()))
