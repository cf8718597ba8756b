"""Tells the code that computes from the code that only moves, allocates or checks."""

import re
from functools import lru_cache

from opfinder.aten.schema import base_name, parse_schema
from opfinder.indexers.facts import BOOL, DTYPE, INT, INTS, STRING, TENSOR, Entry, Function, Mark
from opfinder.resolve.linking.steps import Tier

_ALLOCATION = re.compile(
    r"""\w*empty(?!_bag)\w*|_?resize\w*|set_\w*|record_stream|requires_grad_|\w*assert\w*|\w*with_dims\w*
    |(?:is|has|_use|can)_(?!nonzero)\w+|_fw_primal|_make_dual|_unpack_dual|_?efficientzerotensor|_coalesced_""",
    re.X,
)
_MOVEMENT = re.compile(
    r"""_?(?:to|to_copy|copy|copy_from|clone|contiguous|fill|zero|(?:new_)?(?:zeros|ones|full)|scalar_tensor|type_as
    |item|is_nonzero|local_scalar_dense|unsafe_view|unsafe_(?:chunk|split\w*)|detach|broadcast_tensors|atleast_\dd
    |squeeze|unsqueeze|t|transpose|as_strided|rename|pin_memory)(?:_like)?_?""",
    re.X,
)
_PLUMBING_FILE = re.compile(
    r"""^c10/core/|^aten/src/ATen/(?:core|detail|templates|ops)/|/cuda/(?:detail|tunable)/|^torch/csrc/utils/py
    |/(?:TensorIterator\w*|\w*Loops|Reduce\.cuh|Resize\w*|EmptyTensor|NamedTensorUtils|TensorUtils|WrapDimUtils\w*
    |\w*Context\w*|Parallel\w*|MemoryOverlap|TensorNames|Functional\w+|TensorGeometry
    |\w*Generator\w*|\w*Allocator|\w*Handles?(?:Pool)?|\w*Descriptors?|Exceptions|jit_utils|MemoryAccess|Atomic
    |KernelUtils|DeviceUtils|block_reduce|ScalarOps|ExpandUtils|DispatchStub|\w*Hooks\w*|\w*ApplyUtils|MPSStream
    |MPSProfiler|OperationUtils|MKLDNNCommon|wrap_outputs|python_arg_\w+)(?:\.\w+)?$|/cpu/Reduce\.h$""",
    re.X,
)
_PLUMBING_NAME = re.compile(
    r"""^_*(?:has|can|use|should|may|needs?|infer|warn|raise|resize|maybe_(?:resize|wrap|warn))_
    |_(?:shape|size|sizes|strides|dtype|warning)$|^_*get_\w*(?:enum|dim|mode|backend)
    |^(?:is|has|can|use|should|maybe|set)[A-Z]|^THPUtils_""",
    re.X,
)
_CHECK = re.compile(
    r"(?:^|_)(?:check(?!point)|validate|verify|assert)|Check(?!point)|^_*is_(?!nonzero)|_choice|_error$"
)
_METADATA = (INT, INTS, DTYPE, STRING, "TensorOptions", "MemoryFormat")


@lru_cache(maxsize=8192)
def _operator_tier(name: str, schema_text: str) -> int:
    schema = parse_schema(schema_text)
    if _ALLOCATION.fullmatch(name) or schema.result in _METADATA:
        return Tier.PLUMBING
    return Tier.MOVEMENT if schema.returns_view or _MOVEMENT.fullmatch(name) else Tier.WORK


def operator_tier(entry: Entry) -> int:
    return _operator_tier(base_name(entry.op), entry.schema)


@lru_cache(maxsize=4096)
def is_plumbing_file(path: str) -> bool:
    return bool(_PLUMBING_FILE.search(path))


def converts_for_python(path: str) -> bool:
    return "/wrap_outputs." in path or "/python_arg_pars" in path


@lru_cache(maxsize=16384)
def is_plumbing_name(name: str) -> bool:
    return bool(_PLUMBING_NAME.search(name))


@lru_cache(maxsize=16384)
def is_check(name: str) -> bool:
    """A check is no answer, but the kernels that it runs are part of the trail."""
    return bool(_CHECK.search(name))


@lru_cache(maxsize=1024)
def stub_tier(name: str) -> int:
    """Also for a stub's kernel."""
    return Tier.MOVEMENT if _MOVEMENT.fullmatch(re.sub(r"_(?:stub|kernel).*", "", name)) else Tier.WORK


def function_tier(path: str, function: Function) -> int:
    if is_plumbing_file(path):
        return Tier.PLUMBING
    if function.marks & Mark.GLOBAL:
        return Tier.WORK
    describes = function.returns in _METADATA or (function.returns == BOOL and not function.calls)
    describes |= is_check(function.name) and TENSOR not in function.params
    if (describes and not function.marks & Mark.LOOPS) or is_plumbing_name(function.name):
        return Tier.PLUMBING
    return Tier.WORK
