"""Recognises calls that leave PyTorch for another library, where a trail ends."""

import re
from functools import lru_cache
from typing import NamedTuple


class Library(NamedTuple):
    name: str
    device: str


_LIBRARIES = (
    (Library("cuBLAS", "cuda"), r"cublas[A-Z]\w+"),
    (Library("cuDNN", "cuda"), r"cudnn[A-Z]\w+"),
    (Library("cuSOLVER", "cuda"), r"cusolver[A-Z]\w+"),
    (Library("cuSPARSE", "cuda"), r"cusparse[A-Z]\w+"),
    (Library("cuFFT", "cuda"), r"cufft\w*Exec\w*"),
    (Library("cuRAND", "cuda"), r"curand(?:4|_(?:uniform|normal|poisson|log_normal)\w*)?"),
    (Library("MAGMA", "cuda"), r"magma(?:blas)?_[sdcz][a-z]\w+"),
    (Library("Thrust", "cuda"), r"thrust::(?!make_|get$|cuda::|\w*(?:_ptr|_cast|iterator|pair|tuple|less|greater|plus|tie)$)[a-z_]+"),
    (Library("CUB", "cuda"), r"(?:\w*::)*cub::Device\w+::\w+"),
    (Library("CUDA runtime", "cuda"), r"cudaMem(?:cpy|set)(?:2D|Peer)?(?:Async)?|(?:\w+::)*memcpy_and_sync"),
    (Library("MIOpen", "cuda"), r"miopen[A-Z]\w+"),
    (Library("BLAS", "cpu"), r"cblas_\w+"),
    (Library("BLAS or LAPACK", "cpu"), r"(?:[sdcz]|sb|sh)(?:(?:ge|gb|sy|he|tr|po|or|un|la)[a-z0-9]{1,4}|dot[uc]?|axpy|copy|scal|nrm2)_"),
    (Library("MKL", "cpu"), r"DftiCompute\w+|mkl_(?:sparse_)?[sdcz]_?[a-z]\w+|mkl_sparse_sp\w+|v[msd][sd]?[A-Z]\w+|v[sdi]Rng\w+"),
    (Library("PocketFFT", "cpu"), r"pocketfft::[cr]2[cr]"),
    (Library("oneDNN", "cpu"), r"(?:ideep|dnnl)::\w+::compute\w*|dnnl_\w*gemm\w*"),
    (Library("FBGEMM", "cpu"), r"fbgemm::(?:fbgemm[A-Z]|Generate|cblas_|Quantize|Dequantize|Requantize|Float|Fused)\w*"),
    (Library("QNNPACK", "cpu"), r"pytorch_qnnp_run_operator|qnnpack::qnnpack\w+"),
    (Library("XNNPACK", "cpu"), r"xnn_run_operator"),
    (Library("NNPACK", "cpu"), r"nnp_convolution\w+"),
    (Library("SLEEF", "cpu"), r"Sleef_\w+"),
    (Library("the C++ library", ""), r"std::(?:stable_sort|sort|partial_sort|nth_element)"),
    (Library("Metal", "mps"), r"objc::(?:dispatchThread\w+|encode\w+|(?!graph|placeholder|constant|cast|reshape)\w+With\w*Tensors?)"),
)  # fmt: skip
_ANY = re.compile("|".join(f"({pattern})" for _, pattern in _LIBRARIES))
# Handles, descriptors, plans and workspace sizes compute nothing.
_SETUP = re.compile(
    r"""Create|Destroy|[SG]et[A-Z]|Descr|[bB]ufferSize|_t$|Find|Init|Finalize|Preference|Heuristic
    |Search|Derive|Restore|Query|workEstimation|analysis|_create_|_export_
    |magma_(?:setdevice|device|[sdcz]malloc)""",
    re.X,
)

# These serve a kernel more often than they are one.
_AUXILIARY = re.compile(r"curand|thrust::|cub::|std::|[mM]em(?:cpy|set)|^v[sdi]Rng|fbgemm::Float")


def is_auxiliary(call_name: str) -> bool:
    return bool(_AUXILIARY.search(call_name))


@lru_cache(maxsize=16384)
def library_of(call_name: str) -> Library | None:
    found = _ANY.fullmatch(call_name.removeprefix("::"))
    return (
        _LIBRARIES[found.lastindex - 1][0]
        if found and found.lastindex and not _SETUP.search(found[0])
        else None
    )
