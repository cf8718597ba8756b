"""Collects the calls of one function body, in C++ or Python, with the branch that each stands in."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from opfinder.aten.value_kinds import BOOL, DTYPE, FLOAT, INT, INTS, LIST, TENSOR, TENSORS, UNKNOWN, Kind
from opfinder.indexers.conditions import branch_flags
from opfinder.indexers.facts import CallSite, Use, Value

# Reading a tensor's metadata is no step of a trail, but the result's kind helps to pick overloads.
_ACCESSORS = {
    INT: """size sym_size stride sym_stride dim ndim ndimension numel sym_numel storage_offset
        sym_storage_offset element_size itemsize nbytes get_device ninputs noutputs ntensors toInt toLong
        toInt64 toSymInt length""",
    INTS: "sizes sym_sizes strides sym_strides shape vec intlist symintlist",
    FLOAT: "toDouble toFloat",
    BOOL: """defined has_value empty toBool isNone is_contiguous is_cuda is_cpu is_sparse is_complex
        is_floating_point is_mkldnn is_quantized is_nested is_meta is_mps is_conj is_neg is_same
        requires_grad has_names""",
    DTYPE: "scalar_type common_dtype",
    "TensorOptions": "options dtype",
    "MemoryFormat": "suggest_memory_format",
    UNKNOWN: """device layout type begin end cbegin cend push_back emplace_back reserve insert data c_str
        data_ptr const_data_ptr mutable_data_ptr accessor packed_accessor32 packed_accessor64 append
        unsafeGetTensorImpl""",
}
ACCESSOR_KINDS = {name: kind for kind, names in _ACCESSORS.items() for name in names.split()}
_WORD = re.compile(r"[A-Za-z_]\w*")


def may_hold_tensor(values: Sequence[Value]) -> bool:
    """Whether one of the values is a tensor, or the result of a call, which may turn out to be one."""
    return TENSOR in values or any(isinstance(value, int) for value in values)


def sequence_kind(elements: Sequence[Value]) -> Kind:
    """The kind of a list that is written out."""
    if TENSOR in elements:
        return TENSORS
    return INTS if INT in elements else LIST


class BranchContext(NamedTuple):
    """What the enclosing code says about a call. The fields are those of `CallSite`."""

    flags: int = 0
    depth: int = 0
    branch: int = 0

    def flagged(self, flags: int) -> "BranchContext":
        return BranchContext(self.flags | flags, self.depth, self.branch)

    def split(self, condition: str, line: int) -> tuple["BranchContext", "BranchContext"]:
        """The contexts in which a condition holds, and in which it does not."""
        taken, skipped = branch_flags(condition)
        depth = self.depth if taken or skipped else self.depth + 1
        return BranchContext(self.flags | taken, depth, line), BranchContext(
            self.flags | skipped, depth, -line
        )


class CallLog:
    """The calls of one body in order, without repeats, and which of them make its result."""

    def __init__(self) -> None:
        self.context = BranchContext()
        self._calls: list[CallSite] = []
        self._positions: dict[tuple[object, ...], int] = {}
        self._made: list[int] = []  # the position of every call made, repeats included
        self._origins: dict[str, list[int]] = {}
        self._returned: set[int] = set()

    def add(
        self,
        name: str,
        line: int,
        args: Sequence[Value] = (),
        *,
        flags: int = 0,
        template: str = "",
        keywords: Sequence[str] = (),
        mode: str = "",
    ) -> int:
        """Logs a call in the current context, and returns its position, which stands for its result."""
        inherited, depth, branch = self.context
        flags |= inherited
        position = self._positions.setdefault((name, flags, branch, template, mode, *args), len(self._calls))
        if position == len(self._calls):
            self._calls.append(
                CallSite(
                    name,
                    line,
                    args=args,
                    flags=flags,
                    depth=depth,
                    branch=branch,
                    template=template,
                    keywords=keywords,
                    mode=mode,
                )
            )
        self._made.append(position)
        return position

    def mark(self) -> int:
        """The present point in the log, to pass to `assigned` or `returned` later."""
        return len(self._made)

    def assigned(self, variable: str, since: int) -> None:
        """Notes that the calls after the mark `since` went into a variable."""
        if since < len(self._made):
            self._origins.setdefault(variable, []).extend(self._made[since:])

    def returned(self, expression: str, since: int) -> None:
        """Notes that the calls after the mark `since`, and the variables in `expression`, are returned."""
        if not self.context.flags & Use.ELEMENT:
            self._returned.update(self._made[since:])
            for word in _WORD.findall(expression[:200]):
                self._returned.update(self._origins.get(word, ()))

    def calls(self) -> list[CallSite]:
        for position in self._returned:
            call = self._calls[position]
            self._calls[position] = call._replace(flags=call.flags | Use.RETURNED)
        return self._calls
