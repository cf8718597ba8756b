"""Which files of a PyTorch tree are indexed. Asked about every file on every query, so kept light."""

import re

OPERATOR_TABLE = "aten/src/ATen/native/native_functions.yaml"
FOLDERS = ("aten/src/ATen", "c10", "tools/autograd", "torch", "torchgen")

HEADERS = (".h", ".cuh", ".hpp")
CPP = (".cpp", ".cc", ".cu", ".mm", *HEADERS)

# Tests, mobile and ROCm backends, vendored libraries and generated instantiations lead to no eager kernel.
_SKIPPED = re.compile(
    r"""/(?:\.[^/]*|__pycache__|tests?|benchmarks|generated|hip|native/vulkan|metal|nnapi|functorch|qnnpack|vec|boxing
    |op_registration|cutlass_extensions|flash_attn/kernels|mem_eff_attention/[^/]+|maskedtensor)$""",
    re.X,
)
_WHOLE = re.compile(
    r"""(?:aten/src/ATen|tools/autograd|torch/csrc/(?:autograd|tensor|utils)
    |torch/(?:_native|autograd|distributions|headeronly|masked|nn|optim|signal))(?:/|$)""",
    re.X,
)
# Folders of which only these files matter.
_PARTS = {
    "c10/core": r".*",
    "c10/util": r"generic_math\.h",
    "torch": r"(?!_\w+_docs|_meta_reg|overrides|hub|_lobpcg|_jit_int|_guards).*\.py",
    "torch/csrc": r".*\.cpp",
    "torch/csrc/cuda": r"Module\.cpp",
    "torch/csrc/distributed/c10d": r"(?:Ops|Functional)\.cpp",
    "torch/csrc/inductor": r"(?:inductor_ops|resize_storage_bytes)\.cpp",
    "torch/cuda": r"(?:__init__|memory|random)\.py",
    **{f"torch/{package}": r"__init__\.py" for package in ("fft", "linalg", "nested", "sparse", "special")},
    "torchgen": r"(?:gen_functionalization_type|native_function_generation)\.py",
    "torchgen/dest": r"ufunc\.py",
}
_ON_THE_WAY = {
    "/".join(folder.split("/")[:length])
    for folder in (*FOLDERS, *_PARTS)
    for length in range(1, folder.count("/") + 2)
}


def wanted_folder(path: str) -> bool:
    return path in _ON_THE_WAY or bool(_WHOLE.match(path) and not _SKIPPED.search(path))


def wanted_file(path: str) -> bool:
    """Whether to index a file of a wanted folder."""
    folder, _, name = path.rpartition("/")
    if name.endswith(".yaml"):
        return path == OPERATOR_TABLE or path == "tools/autograd/derivatives.yaml"
    if name.endswith(".py"):
        if not path.startswith("torch"):
            return path == "tools/autograd/gen_python_functions.py"
    elif not name.endswith(CPP) or name.endswith("_test.cpp"):
        return False
    if folder in _PARTS:
        return bool(re.fullmatch(_PARTS[folder], name))
    return bool(_WHOLE.match(folder))


def wanted_extra_file(path: str) -> bool:
    return path.endswith(CPP)
