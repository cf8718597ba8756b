"""The kernels that a profiler shows although no source names them, and names that a table cut short."""

from __future__ import annotations

import re
from typing import NamedTuple

from opfinder.aten.dtypes import BY_SCALAR_TYPE
from opfinder.aten.names import ATEN
from opfinder.errors import NotFoundError
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.cpp_lookup import find_cpp_name, internal_start
from opfinder.resolve.queries.start import Start

_CUTLASS = "CUTLASS templates"


class KernelFamily(NamedTuple):
    """Kernels that a library or a generator makes, and how PyTorch ordinarily launches them."""

    pattern: str
    maker: str
    call: str = ""  # empty for the kernels of another package
    caller: str = ""  # the function that holds the call, where several have it
    operators: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        if self.maker == _CUTLASS:
            return f"a kernel that PyTorch's build generates from {_CUTLASS}"
        return (
            "a copy or fill by the GPU's runtime"
            if "runtime" in self.maker
            else f"a kernel inside {self.maker}"
        )


def _nccl(kernel: str, call: str, method: str, *operators: str) -> KernelFamily:
    pattern = rf"\b[nr]ccl(?:Dev)?(?:Kernel_)?{kernel}"
    return KernelFamily(pattern, "NCCL", call, f"ProcessGroupNCCL::{method}", operators)


_ARCHITECTURE = r"(?:\b(?:ampere|volta|turing|maxwell|hopper|sm\d+|cutlass_\d+|cutlass3x_sm\d+))"
_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm")
_GEMM = "gemm_internal_cublas"
_CONVOLUTION = ("cuDNN", "cudnnBackendExecute", "run_conv_plan")
_FORWARD, _BACKWARD = ("aten::convolution",), ("aten::convolution_backward",)
_ATTENTION = ("aten::scaled_dot_product_attention",)
# The first row that fits counts.
_FAMILIES = (
    KernelFamily(r"\bfbgemm_gpu::|\b(?:split|dense)_embedding_\w*kernel|\bpermute_pooled_embs", "FBGEMM"),
    KernelFamily(r"\btransformer_engine::", "Transformer Engine"),
    KernelFamily(r"\bvllm::", "vLLM"),
    KernelFamily(r"\bflashinfer::", "FlashInfer"),
    KernelFamily(r"(?<!\w)flash::|(?<![\w:])flash_[fb]wd\w*<Flash_", "the flash-attn package"),
    KernelFamily(
        r"(?<![\w:])(?:(?:Adam|AdamCapturable|SGD|Scale|Axpby|L2Norm|NovoGrad|LAMBStage\d)Functor"
        r"|cuApply(?:Layer|RMS)Norm)\b",
        "Apex, or of a copy such as DeepSpeed's",
    ),
    KernelFamily(r"fmha_cutlassF", _CUTLASS, "_efficient_attention_forward", "", _ATTENTION),
    KernelFamily(r"fmha_cutlassB", _CUTLASS, "_efficient_attention_backward", "", _ATTENTION),
    KernelFamily(r"flash_fwd", _CUTLASS, "mha_fwd", "", _ATTENTION),
    KernelFamily(r"flash_bwd", _CUTLASS, "mha_bwd", "", _ATTENTION),
    KernelFamily(r"cudnn\w*sdpa\w*bprop", "cuDNN", "run_cudnn_SDP_bprop", "", _ATTENTION),
    KernelFamily(r"cudnn\w*sdpa", "cuDNN", "run_cudnn_SDP_fprop", "", _ATTENTION),
    KernelFamily(
        r"\bbn_bw_|\bbatchnorm_bwtr",
        "cuDNN",
        "cudnnBatchNormalizationBackwardEx",
        operators=("aten::cudnn_batch_norm_backward",),
    ),
    KernelFamily(
        r"\bbn_fw_inf", "cuDNN", "cudnnBatchNormalizationForwardInference", "", ("aten::batch_norm",)
    ),
    KernelFamily(
        r"\bbn_fw_|\bbatchnorm_fwtr",
        "cuDNN",
        "cudnnBatchNormalizationForwardTrainingEx",
        "",
        ("aten::batch_norm",),
    ),
    KernelFamily(r"\b(?:LSTM|GRU|RNN)_(?:elementWise|blockPersist)|\belemWiseRNNcell", "cuDNN", "_cudnn_rnn"),
    KernelFamily(r"(?:xmma|tensorop|cudnn|\b)\w{0,40}?[dw]grad(?:_|2d)", *_CONVOLUTION, _BACKWARD),
    KernelFamily(
        r"implicit_convolve|(?:xmma|tensorop)\w{0,40}fprop|[sh]\d*cudnn_\w{0,40}relu", *_CONVOLUTION, _FORWARD
    ),
    KernelFamily(
        r"\b(?:cask_)?cudnn::|cutlass_+(?:5x_)?cudnn|\dcudnn|_s?cudnn_|implicit_gemm|winograd|\bfft2d_[rc]2[rc]_",
        *_CONVOLUTION,
        _FORWARD + _BACKWARD,
    ),
    KernelFamily(r"\bMIOpenBatchNormBwd", "MIOpen", "miopenBatchNormalizationBackward"),
    KernelFamily(r"\bMIOpenBatchNormFwd", "MIOpen", "miopenBatchNormalizationForwardTraining"),
    KernelFamily(
        r"\b(?:igemm_(?:bwd|wrw)|naive_conv_\w*(?:bwd|wrw))",
        "MIOpen",
        "miopenConvolutionBackwardData",
        "",
        _BACKWARD,
    ),
    KernelFamily(
        r"\b(?:miopenSp3AsmConv|MIOpenConv|igemm_fwd|naive_conv_)",
        "MIOpen",
        "miopenConvolutionForward",
        "",
        _FORWARD,
    ),
    KernelFamily(
        r"\bcublasLtEpilogue_t|\bcublasLt::", "cuBLAS", "cublasLtMatmul", "gemm_and_bias", _PRODUCTS
    ),
    KernelFamily(
        rf"{_ARCHITECTURE}\w{{0,40}}_d(?:884)?gemm|\bCijk_\w{{9}}_D",
        "cuBLAS",
        "cublasDgemm",
        _GEMM,
        _PRODUCTS,
    ),
    KernelFamily(rf"{_ARCHITECTURE}\w{{0,40}}_g?cgemm", "cuBLAS", "cublasCgemm", _GEMM),
    KernelFamily(
        rf"{_ARCHITECTURE}\w{{0,40}}(?:_sgemm|tensorop_s1688(?:tf32)?gemm_(?!b?f16)|gemm_(?:t?f32f32))"
        r"|\bCijk_\w{9}_S|\bsplitKreduce_kernel[\W\d]+float\W+float",
        "cuBLAS",
        "cublasSgemm",
        _GEMM,
        _PRODUCTS,
    ),
    KernelFamily(
        rf"{_ARCHITECTURE}\w{{0,40}}(?:gemm|tensorop)|\b(?:nvjet|Cijk_|splitKreduce)",
        "cuBLAS",
        "cublasGemmEx",
        _GEMM,
        _PRODUCTS,
    ),
    KernelFamily(
        r"\bgemv(?:2[NT]|x|k|NSP)\w*kernel|\bgemvx::",
        "cuBLAS",
        "gemm_internal_cublas",
        "",
        (*_PRODUCTS[:2], "aten::mv"),
    ),
    _nccl("AllReduce", "ncclAllReduce", "allreduce_impl", "c10d::allreduce_"),
    _nccl("AllGather", "ncclAllGather", "_allgather_base", "c10d::_allgather_base_"),
    _nccl("ReduceScatter", "ncclReduceScatter", "_reduce_scatter_base", "c10d::_reduce_scatter_base_"),
    _nccl("Broadcast", "ncclBcast", "broadcast", "c10d::broadcast_"),
    _nccl("Reduce_", "ncclReduce", "reduce", "c10d::reduce_"),
    _nccl("(?:SendRecv|Generic|_main_kernel)", "ProcessGroupNCCL::collective", "collective"),
    KernelFamily(
        r"\bMemcpy[_ ]?[HDP]to[HDP]|\bCUDA memcpy", "CUDA runtime", "copy_kernel_cuda", "", ("aten::copy_",)
    ),
)
_DTYPE_SIGNS = {
    "bfloat16": r"bf16|nvjet_(?:sm\d+_)?t|Cijk_\w{9}_B",
    "float16": r"fp?16|hgemm|_h\d+gemm|nvjet_(?:sm\d+_)?h|Cijk_\w{9}_H",
    "float64": r"_d(?:884)?gemm|Cijk_\w{9}_D",
}
_TELLING_LENGTH = 400  # characters of a name


def kernel_family(name: str) -> KernelFamily | None:
    """The family of a kernel that is not written in PyTorch's source."""
    if re.match(r"(?:void )?at::native::(?!.*flash_[fb]wd)", name):
        return None
    return next((family for family in _FAMILIES if re.search(family.pattern, name[:_TELLING_LENGTH])), None)


def kernel_dtype(name: str) -> str | None:
    """The dtype that a library's kernel is named for, if it is not float32."""
    return next(
        (dtype for dtype, sign in _DTYPE_SIGNS.items() if re.search(sign, name[:_TELLING_LENGTH])), None
    )


def find_made_kernel(graph: Graph, names: tuple[str, ...]) -> Start | None:
    """The call that ordinarily launches such a kernel."""
    text = " ".join(names)
    if not (family := kernel_family(text)):
        return None
    name = next((name for name in names if re.search(family.pattern, name)), text)[:100]
    if not family.call:
        raise NotFoundError(f"{name} is a kernel of {family.maker}, not of PyTorch")
    calls = _calls_in(graph, family, kernel_dtype(text))
    if start := internal_start(calls[:1]) if calls else find_cpp_name(graph, family.call):
        start.is_guess = True
        start.notes.append(f"{name} is {family.description}; this is what launches such kernels")
    return start


def _calls_in(graph: Graph, family: KernelFamily, dtype: str | None) -> list[TrailStep]:
    """The family's call in each function of its caller's name, first in that for the kernel's dtype."""

    def is_for_dtype(step: TrailStep) -> bool:
        own = BY_SCALAR_TYPE.get(last_name(step.function.element_type)) if step.function else None
        return bool(own and own.name == dtype)

    start = find_cpp_name(graph, family.caller) if family.caller else None
    callers = sorted(start.roots if start else [], key=is_for_dtype, reverse=True)
    return [link.step for caller in callers for link in graph.links(caller) if link.step.name == family.call]


def completions(graph: Graph, start: str) -> list[str]:
    """The operators, backward nodes or C++ functions whose name starts so."""
    catalog = graph.catalog
    if start.startswith(f"{ATEN}::"):
        return catalog.entries.names(start)
    last = last_name(start)
    names = catalog.backward_nodes.names(last) or catalog.functions.names(last)
    return [start.removesuffix(last) + name for name in names]
