"""Where Python keeps PyTorch's operators, and how those names map to ATen's."""

OPS_PREFIX = "torch.ops.aten."
TENSOR_PREFIX = "torch.Tensor."

# Namespace -> the prefix of its operators in ATen. A bare name is looked up in this order.
NAMESPACES = {
    "torch": "",
    "torch.nn.functional": "",
    "torch.linalg": "linalg_",
    "torch.special": "special_",
    "torch.fft": "fft_",
    "torch.Tensor": "",
    "torch.sparse": "_sparse_",
    "torch.masked": "masked.",  # these two are written in Python: the prefixes match no operator
    "torch.signal.windows": "windows.",
}


def aten_name(function: str) -> str:
    """`linalg_svd` for `torch.linalg.svd`, `div` for `torch.ops.aten.div.Tensor`."""
    if function.startswith(OPS_PREFIX):
        return function.removeprefix(OPS_PREFIX).partition(".")[0]
    namespace, _, name = function.rpartition(".")
    return NAMESPACES[namespace] + name if namespace in NAMESPACES else ""


def named_overload(function: str) -> str:
    """`Tensor` for `torch.ops.aten.div.Tensor`; empty for a function that picks its own."""
    return function.removeprefix(OPS_PREFIX).partition(".")[2] if function.startswith(OPS_PREFIX) else ""


def homes(name: str) -> list[str]:
    """The functions that a bare name such as `relu` or `linalg_svd` may stand for, likeliest first."""
    prefixed = [
        f"{namespace}.{name.removeprefix(prefix)}"
        for namespace, prefix in NAMESPACES.items()
        if name.startswith(prefix)
    ]
    return list(dict.fromkeys([*prefixed, OPS_PREFIX + name, *(f"{space}.{name}" for space in NAMESPACES)]))
