"""The kernels that a profiler shows although no source names them, and names that a table cut short."""

from __future__ import annotations

import re
from typing import NamedTuple

from opfinder.aten.names import ATEN
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.queries.cpp_lookup import find_cpp_name
from opfinder.resolve.queries.start import Start


class _MadeKernels(NamedTuple):
    """Kernels that a library or a generator makes, and a function by which PyTorch launches them."""

    pattern: str
    maker: str
    launcher: str


_LIBRARY = "a kernel inside {}, whose source is not PyTorch's; this is a call that launches such kernels"
_GENERATED = "a kernel that PyTorch's build generates from CUTLASS templates; this is what launches it"
_MADE_KERNELS = (
    _MadeKernels(r"fmha_cutlassF", _GENERATED, "_efficient_attention_forward"),
    _MadeKernels(r"fmha_cutlassB", _GENERATED, "_efficient_attention_backward"),
    _MadeKernels(r"flash_fwd", _GENERATED, "mha_fwd"),
    _MadeKernels(r"flash_bwd", _GENERATED, "mha_bwd"),
    _MadeKernels(
        r"^cudnn(?:::|_generated)|implicit_(?:gemm|convolve)|(?:xmma|tensorop)\w*(?:fprop|[dw]grad)|_s?cudnn_",
        _LIBRARY.format("cuDNN"),
        "cudnnBackendExecute",
    ),
    _MadeKernels(
        r"^(?:ampere|volta|turing|maxwell|sm\d+|cutlass)\w*_sgemm|gemm_f32f32",
        _LIBRARY.format("cuBLAS"),
        "cublasSgemm",
    ),
    _MadeKernels(
        r"^(?:ampere|volta|turing|maxwell|sm\d+|cutlass)\w*_d(?:884)?gemm",
        _LIBRARY.format("cuBLAS"),
        "cublasDgemm",
    ),
    _MadeKernels(
        r"^(?:ampere|volta|turing|maxwell|sm\d+|cutlass)\w*gemm|^nvjet|^gemv[2x]|splitKreduce",
        _LIBRARY.format("cuBLAS"),
        "cublasGemmEx",
    ),
    _MadeKernels(r"^nccl(?:Dev)?Kernel_AllReduce", _LIBRARY.format("NCCL"), "ncclAllReduce"),
    _MadeKernels(r"^nccl(?:Dev)?Kernel_AllGather", _LIBRARY.format("NCCL"), "ncclAllGather"),
    _MadeKernels(r"^nccl(?:Dev)?Kernel_ReduceScatter", _LIBRARY.format("NCCL"), "ncclReduceScatter"),
    _MadeKernels(
        r"^Memcpy_?[HD]to[HD]",
        "a copy by the CUDA runtime; this is the kernel that asks for most",
        "copy_kernel_cuda",
    ),
)


def find_made_kernel(graph: Graph, names: tuple[str, ...]) -> Start | None:
    for kernels in _MADE_KERNELS:
        name = next((name for name in names if re.search(kernels.pattern, name)), "")
        if name and (start := find_cpp_name(graph, kernels.launcher)):
            start.is_guess = True
            start.notes.append(f"{name[:100]} is {kernels.maker}")
            return start
    return None


def completions(graph: Graph, start: str) -> list[str]:
    """The operators, backward nodes or C++ functions whose name starts so."""
    catalog = graph.catalog
    if start.startswith(f"{ATEN}::"):
        return catalog.entries.names(start)
    last = last_name(start)
    names = catalog.backward_nodes.names(last) or catalog.functions.names(last)
    return [start.removesuffix(last) + name for name in names]
