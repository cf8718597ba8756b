"""Collects the calls of one function body, in C++ or Python, with the branch that each stands in."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opfinder.aten.value_kinds import BOOL, DTYPE, FLOAT, INT, INTS, LIST, TENSOR, TENSORS, UNKNOWN, Kind
from opfinder.indexers.facts import CallSite, Use, Value
from opfinder.indexers.flow import Flow
from opfinder.indexers.terms import OPAQUE, Term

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
# The accessors whose owner a query can know. Any other is judged by its name alone.
SIZE_ACCESSORS = frozenset({"size", "empty"})
# Methods that change a list or a string in place.
MUTATORS = frozenset(
    """push_back emplace_back emplace insert erase clear resize assign reset pop_back
    append extend pop update""".split()
)
_WORD = re.compile(r"[A-Za-z_]\w*")


def may_hold_tensor(values: Sequence[Value]) -> bool:
    """Whether one of the values is a tensor, or the result of a call, which may turn out to be one."""
    return TENSOR in values or any(isinstance(value, int) for value in values)


def sequence_kind(elements: Sequence[Value]) -> Kind:
    """The kind of a list that is written out."""
    if TENSOR in elements:
        return TENSORS
    return INTS if INT in elements else LIST


class Body(NamedTuple):
    """What is stored of a body. The fields are those of `Function` and `Definition`."""

    calls: list[CallSite]
    terms: list[Term]
    result: int


class CallLog:
    """The calls of one body in order, without repeats, and which of them make its result."""

    def __init__(self) -> None:
        self.flow = Flow()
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
        values: Sequence[int] = (),
        template: str = "",
        template_values: Sequence[int] = (),
        keywords: Sequence[str] = (),
    ) -> int:
        """Logs a call in the current context, and returns its position, which stands for its result."""
        inherited, branch, guard = self.flow.context
        flags |= inherited
        key = (name, flags, branch, guard, template, *args, *values, *template_values)
        position = self._positions.setdefault(key, len(self._calls))
        if position == len(self._calls):
            self._calls.append(
                CallSite(
                    name,
                    line,
                    args=args,
                    flags=flags,
                    branch=branch,
                    guard=guard,
                    values=values,
                    template=template,
                    keywords=keywords,
                    template_values=template_values,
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
        if not self.flow.context.flags & Use.ELEMENT:
            self._returned.update(self._made[since:])
            for word in _WORD.findall(expression[:200]):
                self._returned.update(self._origins.get(word, ()))

    def body(self, result: int = OPAQUE) -> Body:
        """The calls, with just the terms that they and `result` need."""
        roots = [result]
        for call in self._calls:
            roots += (call.guard, *call.values, *call.template_values)
        terms, moved = self.flow.terms.extract(roots)
        calls = []
        for position, call in enumerate(self._calls):
            flags = call.flags | Use.RETURNED if position in self._returned else call.flags
            if terms or flags != call.flags:
                call = call._replace(
                    flags=flags,
                    guard=moved[call.guard],
                    values=_renumbered(call.values, moved),
                    template_values=_renumbered(call.template_values, moved),
                )
            calls.append(call)
        return Body(calls, terms, moved[result])


def _renumbered(positions: Sequence[int], moved: Mapping[int, int]) -> Sequence[int]:
    return [moved[position] for position in positions] if positions else ()


def known_values(values: list[int]) -> list[int]:
    """The terms of a call's arguments, without the opaque ones at their end."""
    while values and not values[-1]:
        values.pop()
    return values
