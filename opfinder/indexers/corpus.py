"""Which files of a PyTorch tree are indexed, and how deeply. Asked about every file on a query, so light."""

import re
from enum import IntEnum
from functools import lru_cache

OPERATOR_TABLE = "aten/src/ATen/native/native_functions.yaml"
FOLDERS = ("aten/src/ATen", "c10", "caffe2/serialize", "tools/autograd", "torch", "torchgen")

TESTS = "test"  # the folder is searched as text when it is there, and never indexed
OPINFO_FILES = re.compile(
    r"torch/testing/_internal/(?:common_methods_invocations|opinfo/definitions/\w+)\.py"
)

HEADERS = (".h", ".cuh", ".hpp")
CPP = (".cpp", ".cc", ".cu", ".mm", *HEADERS)


class Depth(IntEnum):
    """How much of a file is stored."""

    NOTHING = 0
    DEFINITIONS = 1  # its names, so a trail ends there
    CALLS = 2  # also what each function calls
    CORE = 3  # all that the idioms can read: the code between an operator's name and its kernels


# Tests, mobile and ROCm backends, vendored libraries and generated instantiations.
_SKIPPED = re.compile(
    r"""/(?:\.[^/]*|__pycache__|tests?|generated|hip|native/vulkan|metal|nnapi|qnnpack|cutlass_extensions
        |flash_attn/kernels|mem_eff_attention/[^/]+|_vendor|serialized_patterns)(?:/|$)
    |^(?:aten/src/ATen|c10)/(?:benchmarks?|mobile)(?:/|$)
    |^aten/src/ATen/cpu/vec/(?:sve|vec\d+/(?:vsx|zarch))(?:/|$)
    |^torch/testing/_internal/(?!opinfo(?:/definitions)?$)
    |^torch/(?:lib|include|bin|share|_export/db/examples|_inductor/autoheuristic/artifacts)(?:/|$)
    |^torch/csrc/(?:lazy|deploy|inductor/[^/]+|jit/(?:backends|codegen|mobile|tensorexpr))(?:/|$)
    |^torchgen/(?!dest$)""",
    re.X,
)
# The first pattern that matches the start of a path decides.
_PYTHON_DEPTHS = (
    (Depth.DEFINITIONS, OPINFO_FILES.pattern),
    (Depth.NOTHING, r"torch/(?:csrc/|_\w+_docs\.py|testing/_internal/)"),
    (Depth.DEFINITIONS, r"torch/(?:_meta_reg|overrides)"),
    (Depth.CALLS, r"torch/(?:hub|_lobpcg|_jit_int|_guards|masked/maskedtensor/)"),
    (
        Depth.CORE,
        r"""torch/(?:[^/]+$|(?:_native|autograd|distributions|masked|nn|optim|signal)/
            |cuda/(?:__init__|memory|random)\.py|(?:fft|linalg|nested|sparse|special)/__init__\.py)
        |tools/autograd/gen_python_functions\.py
        |torchgen/(?:gen_functionalization_type|native_function_generation|dest/ufunc)\.py""",
    ),
    # The doors of the compilers and exporters. Behind them, a trail would be a tour of the whole package.
    (
        Depth.CALLS,
        r"""torch/(?:(?:_dynamo|_inductor|_export|onnx)/__init__|_dynamo/(?:eval_frame|decorators|convert_frame)
            |onnx/utils|fx/(?:_symbolic_trace|graph|graph_module|interpreter|node|proxy))\.py
        |torch/ao/(?:nn/quantized/|quantization/(?:quantize|quantize_fx|fake_quantize|observer|fuse_modules)\.py)
        |torch/_functorch/(?:apis|vmap|eager_transforms|functional_call|autograd_function)\.py""",
    ),
    (
        Depth.DEFINITIONS,
        r"""torch/(?:_decomp|_dynamo|_export|_functorch|_inductor|_lazy|_numpy|_prims\w*|_refs
            |_subclasses|ao|fx|onnx|package|sparse
            |distributed/(?:_shard\w*|_tools|checkpoint|elastic|pipelining|tensor/(?:_ops|debug|examples|experimental))
            |utils/(?:_sympy|benchmark|data/datapipes|hipify|tensorboard))/""",
    ),
    (Depth.CALLS, r"torch/"),
)
_CPP_DEPTHS = (
    (Depth.DEFINITIONS, r"aten/src/ATen/(?:functorch|cpu/vec|core/boxing|core/op_registration)/"),
    (
        Depth.CORE,
        r"""aten/|tools/autograd/|c10/core/[^/]+$|c10/util/generic_math\.h|torch/headeronly/
        |torch/csrc/(?:(?:autograd|tensor|utils)/|[^/]+\.cpp|cuda/Module\.cpp
            |distributed/c10d/(?:Ops|Functional)\.cpp|inductor/(?:inductor_ops|resize_storage_bytes)\.cpp)""",
    ),
    (Depth.NOTHING, r"torchgen/"),
    (Depth.CALLS, r"torch/csrc/jit/(?:api|python|serialization)/"),
    (
        Depth.DEFINITIONS,
        r"torch/[^/]+$|c10/(?:util|macros)/|torch/csrc/(?:jit|dynamo|inductor|distributed/(?:rpc|autograd))/",
    ),
    (Depth.CALLS, r"c10/|caffe2/|torch/csrc/"),
)
_ON_THE_WAY = {
    "/".join(folder.split("/")[:length]) for folder in FOLDERS for length in range(1, folder.count("/") + 2)
}
_INSIDE = tuple(f"{folder}/" for folder in FOLDERS)


@lru_cache(maxsize=4096)
def wanted_folder(path: str) -> bool:
    return path in _ON_THE_WAY or (path.startswith(_INSIDE) and not _SKIPPED.search(path))


def wanted_file(path: str) -> bool:
    return depth_of(path) != Depth.NOTHING


def wanted_extra_file(path: str) -> bool:
    return path.endswith((*CPP, ".py", ".metal", "/native_functions.yaml"))


@lru_cache(maxsize=16384)
def depth_of(path: str) -> Depth:
    """How much the index holds of a file. An extension's files, whose paths are absolute, are read whole."""
    if path.startswith("/") or path in (OPERATOR_TABLE, "tools/autograd/derivatives.yaml"):
        return Depth.CORE
    if not path.startswith(_INSIDE) or not wanted_folder(path.rpartition("/")[0]):
        return Depth.NOTHING
    if path.endswith(".py"):
        return _first_match(_PYTHON_DEPTHS, path)
    if path.endswith(".metal"):
        return Depth.DEFINITIONS
    if path.endswith(CPP) and not path.endswith(("_test.cpp", "_test.cc")):
        return _first_match(_CPP_DEPTHS, path)
    return Depth.NOTHING


def _first_match(depths: tuple[tuple[Depth, str], ...], path: str) -> Depth:
    return next((depth for depth, pattern in depths if re.match(pattern, path, re.X)), Depth.NOTHING)
