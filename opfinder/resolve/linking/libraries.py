"""Recognises calls that leave PyTorch for another library, where a trail ends."""

import re
from functools import lru_cache
from typing import NamedTuple


class Library(NamedTuple):
    """The names of one library's functions that compute."""

    name: str
    device: str
    sign: str  # a part of every name, so that few patterns need compiling
    pattern: str


_BLAS_FAMILIES = r"(?:ge|gb|sy|he|tr|po|or|un|la)[a-z0-9]{1,4}|dot[uc]?|axpy|copy|scal|nrm2"
_THRUST_PARTS = r"make_|get$|\w*(?:_ptr|_cast|iterator|pair|tuple|less|greater|plus|tie)$"
_LIBRARIES = (
    Library("cuBLAS", "cuda", "cublas", r"cublas[A-Z]\w+"),
    Library("cuDNN", "cuda", "cudnn", r"cudnn[A-Z]\w+"),
    Library("cuSOLVER", "cuda", "cusolver", r"cusolver[A-Z]\w+"),
    Library("cuSPARSE", "cuda", "cusparse", r"cusparse[A-Z]\w+"),
    Library("cuFFT", "cuda", "cufft", r"cufft\w*Exec\w*"),
    Library("cuRAND", "cuda", "curand", r"curand(?:4|_(?:uniform|normal|poisson|log_normal)\w*)?"),
    Library("MAGMA", "cuda", "magma", r"magma(?:blas)?_(?!setdevice|device|.malloc)[sdcz][a-z]\w+"),
    Library("Thrust", "cuda", "thrust::", rf"thrust::(?!{_THRUST_PARTS})[a-z_]+"),
    Library("CUB", "cuda", "cub::Device", r"(?:\w*::)*cub::Device\w+::\w+"),
    Library("CUDA runtime", "cuda", "cudaMem", r"cudaMem(?:cpy|set)(?:2D|Peer)?(?:Async)?"),
    Library("CUDA runtime", "cuda", "memcpy_and_sync", r"(?:\w+::)*memcpy_and_sync"),
    Library("MIOpen", "cuda", "miopen", r"miopen[A-Z]\w+"),
    Library("NCCL", "cuda", "nccl", r"nccl(?:All[A-Z]\w+|Broadcast|Bcast|Reduce|ReduceScatter|Send|Recv)"),
    Library("Gloo", "cpu", "gloo::", r"gloo::(?:all\w+|barrier|broadcast|gather|reduce|scatter)"),
    Library("BLAS", "cpu", "cblas_", r"cblas_\w+"),
    Library("BLAS or LAPACK", "cpu", "_", rf"(?:[sdcz]|sb|sh)(?:{_BLAS_FAMILIES})_"),
    Library("MKL", "cpu", "Dfti", r"DftiCompute\w+"),
    Library("MKL", "cpu", "mkl_", r"mkl_(?:sparse_)?[sdcz]_?[a-z]\w+|mkl_sparse_sp\w+"),
    Library("MKL", "cpu", "v", r"v[msd][sd]?[A-Z]\w+|v[sdi]Rng\w+"),
    Library("PocketFFT", "cpu", "pocketfft::", r"pocketfft::[cr]2[cr]"),
    Library("oneDNN", "cpu", "ideep::", r"ideep::\w+::compute\w*"),
    Library(
        "FBGEMM", "cpu", "fbgemm::", r"fbgemm::(?:fbgemm[A-Z]|Generate|cblas_|\w*uantize|Float|Fused)\w*"
    ),
    Library("QNNPACK", "cpu", "qnnp", r"pytorch_qnnp_run_operator|qnnpack::qnnpack\w+"),
    Library("XNNPACK", "cpu", "xnn_", r"xnn_run_operator"),
    Library("NNPACK", "cpu", "nnp_", r"nnp_convolution\w+"),
    Library("SLEEF", "cpu", "Sleef_", r"Sleef_\w+"),
    Library("the C++ library", "", "std::", r"std::(?:stable_sort|sort|partial_sort|nth_element)"),
    Library("Metal", "mps", "objc::", r"objc::(?:dispatchThread|encode)\w+"),
    Library(
        "MPSGraph", "mps", "objc::", r"objc::(?!graph|placeholder|constant|cast|reshape)\w+With\w*Tensors?"
    ),
)
# Handles, descriptors, plans and workspace sizes compute nothing.
_SETUP = (
    r"Create|Destroy|[SG]et[A-Z]|Descr|[bB]ufferSize|_t$|Find|Init|Finalize|Preference|Heuristic"
    r"|Search|Derive|Restore|Query|workEstimation|analysis|_create_|_[sg]et_|_export_"
)
_AUXILIARY = (
    "curand",
    "thrust::",
    "cub::",
    "std::",
    "emcpy",
    "emset",
    "Rng",
    "fbgemm::Float",
    "fbgemm::ReQuantize",
)


def is_auxiliary(call_name: str) -> bool:
    """Whether a library call serves a kernel more often than it is one."""
    return any(sign in call_name for sign in _AUXILIARY)


@lru_cache(maxsize=16384)
def library_of(call_name: str) -> Library | None:
    name = call_name.removeprefix("::")
    for library in _LIBRARIES:
        if library.sign in name and re.fullmatch(library.pattern, name):
            return None if re.search(_SETUP, name) else library
    return None
