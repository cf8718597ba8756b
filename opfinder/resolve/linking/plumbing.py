"""Tells the code that computes from the code that only moves, allocates or checks."""

import re
from functools import lru_cache

from opfinder.aten.names import aten_op, base_name
from opfinder.aten.operator_roles import METADATA_KINDS, OperatorRole, operator_role, role_by_name
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import BOOL, TENSOR
from opfinder.indexers.facts import Function, Mark, OperatorEntry
from opfinder.resolve.linking.steps import Tier, TrailStep

_PLUMBING_FILE = re.compile(
    r"""^c10/core/|^torch/utils/_|^torch/_logging/
    |^aten/src/ATen/(?:core|detail|templates|ops)/|/cuda/(?:detail|tunable)/|^torch/csrc/utils/py
    |/(?:TensorIterator\w*|\w*Loops|Reduce\.cuh|Resize\w*|EmptyTensor|NamedTensorUtils|TensorUtils|WrapDimUtils\w*
    |\w*Context\w*|Parallel\w*|MemoryOverlap|TensorNames|Functional\w+|TensorGeometry
    |\w*Generator\w*|\w*Allocator|\w*Handles?(?:Pool)?|\w*Descriptors?|Exceptions|jit_utils|MemoryAccess|Atomic
    |KernelUtils|DeviceUtils|block_reduce|ScalarOps|ExpandUtils|DispatchStub|\w*Hooks\w*|\w*ApplyUtils|MPSStream
    |MPSProfiler|OperationUtils|MKLDNNCommon|wrap_outputs|python_arg_\w+)(?:\.\w+)?$|/cpu/Reduce\.h$""",
    re.X,
)
# Where operators are the work itself. Any other code calls them only on the side of its own job.
_TENSOR_CODE = re.compile(
    r"""(?!torch/|c10/|caffe2/)|torch/(?:nn/(?!parallel|modules/module\.)|ao/nn/|functional\.py|_tensor\.py|_lowrank|_lobpcg
    |(?:optim|distributions|masked|signal|fft|linalg|special|sparse|nested|_native|_higher_order_ops)/
    |csrc/(?:autograd/python_(?:variable|torch)|utils/tensor_new))""",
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
_TIERS = {
    OperatorRole.COMPUTES: Tier.WORK,
    OperatorRole.COPIES: Tier.MOVEMENT,
    OperatorRole.VIEWS: Tier.MOVEMENT,
    OperatorRole.ALLOCATES: Tier.PLUMBING,
}


@lru_cache(maxsize=8192)
def _schema_tier(schema: str) -> int:
    return _TIERS[operator_role(parse_schema(schema))]


def operator_tier(entry: OperatorEntry) -> int:
    """The tier of a call of an operator."""
    return Tier.PLUMBING if entry.op.startswith("profiler::") else _schema_tier(entry.schema)


@lru_cache(maxsize=4096)
def is_plumbing_file(path: str) -> bool:
    return bool(_PLUMBING_FILE.search(path))


def is_plain_reduction(operator: TrailStep) -> bool:
    """Whether an operator only adds up or tests a result, as a loss's `mean` does."""
    return base_name(operator.name) in ("sum", "mean", "any", "all")


def is_tensor_code(path: str) -> bool:
    return bool(_TENSOR_CODE.match(path))


def converts_for_python(path: str) -> bool:
    """Whether a file turns values into Python objects, or back."""
    return "/wrap_outputs." in path or "/python_arg_pars" in path


@lru_cache(maxsize=16384)
def is_plumbing_name(name: str) -> bool:
    return bool(_PLUMBING_NAME.search(name))


@lru_cache(maxsize=16384)
def is_check(name: str) -> bool:
    """Whether a name is that of a check: no answer, though the kernels that it runs are in the trail."""
    return bool(_CHECK.search(name))


@lru_cache(maxsize=1024)
def stub_tier(name: str) -> int:
    """The tier of a stub or its kernel, by the operator that it is named after."""
    role = role_by_name(aten_op(re.sub(r"_(?:stub|kernel).*", "", name)))
    return Tier.MOVEMENT if role in (OperatorRole.COPIES, OperatorRole.VIEWS) else Tier.WORK


def function_tier(path: str, function: Function) -> int:
    """The tier of a C++ function, by its file, its name and what it returns."""
    if is_plumbing_file(path):
        return Tier.PLUMBING
    if function.marks & Mark.GLOBAL:
        return Tier.WORK
    describes = function.returns in METADATA_KINDS or (function.returns == BOOL and not function.calls)
    describes |= is_check(function.name) and TENSOR not in function.params
    if (describes and not function.marks & Mark.LOOPS) or is_plumbing_name(function.name):
        return Tier.PLUMBING
    return Tier.WORK
