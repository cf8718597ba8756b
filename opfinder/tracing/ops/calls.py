"""Turns a recording into calls: ops, grouped under their modules and autograd nodes, and folded."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote

from opfinder.aten.names import OpName, base_name
from opfinder.aten.operator_roles import operator_role, role_by_name
from opfinder.aten.schema import Schema
from opfinder.tracing.ops.arguments import describe_arguments, describe_value, fitting_schemas
from opfinder.tracing.ops.execution_trace import Record, RecordedTensor, tensors_in
from opfinder.tracing.ops.folding import KeyedCall, RepeatFolder
from opfinder.tracing.ops.recording import Recording, walk_records
from opfinder.tracing.protocol import MODULE
from opfinder.tracing.results import Call

_EVALUATE = "autograd::engine::evaluate_function: "
_OP_NAME = re.compile(r"\w+::\w+")
# The labels that Dynamo sets before it says that it is compiling.
_COMPILER_LABEL = re.compile(r"dynamo|\w+_data: .*compile_id=.*")
_MAX_NESTING = 100  # deeper calls are listed at this depth, which keeps every later walk within the stack


class _Module(NamedTuple):
    class_name: str
    path: str


_Stack = tuple[_Module, ...]  # the modules that are being called, outermost first


def is_op(record: Record) -> bool:
    """Whether a range is an operator's, and not a label or an autograd node."""
    return record.schema is not None or (not record.returned and bool(_OP_NAME.fullmatch(record.name)))


def raising_ops(recording: Recording) -> list[Record]:
    """The ops that were still running when an exception ended the statement, outermost first."""
    chain: list[Record] = []
    level = [root for root in recording.roots if root.thread]
    while level and not (level[-1].returned and is_op(level[-1])):
        chain += filter(is_op, level[-1:])
        level = level[-1].children
    return chain


class CallBuilder:
    """Builds the calls of each statement in turn.

    One serves a whole trace, because a backward pass is grouped by what earlier statements ran forward.
    """

    def __init__(self, overloads: Callable[[str], Sequence[Schema]]) -> None:
        self._overloads = overloads
        self._folder = RepeatFolder()
        self._forward: dict[tuple[int, int], _Stack] = {}
        self._variables: dict[int, str] = {}
        self._raising: set[int] = set()
        self._guarded = False

    def build(self, recording: Recording, raising: Sequence[Record], guarded: bool) -> tuple[Call, ...]:
        """`raising` holds the ops to mark as raised, and `guarded` says that the write guard was on."""
        self._variables = {tensor.identity: name for name, tensor in reversed(recording.before.items())}
        self._raising = set(map(id, raising))
        self._guarded = guarded
        return tuple(item.call for item in self._folder.fold(self._siblings(recording.roots, (), 0)))

    def _siblings(self, records: Sequence[Record], stack: _Stack, depth: int) -> list[KeyedCall]:
        if depth == _MAX_NESTING:
            return [self._op(record, stack, []) for record in walk_records(records) if is_op(record)]
        calls: list[KeyedCall] = []
        for backward, run in groupby(records, key=lambda record: record.name.startswith(_EVALUATE)):
            if backward:
                calls += self._by_module(list(self._autograd_nodes(list(run), depth)), ())
            else:
                calls += [self._call(record, stack, depth) for record in run if not _is_compilers(record)]
        return calls

    def _call(self, record: Record, stack: _Stack, depth: int) -> KeyedCall:
        if record.sequence:
            self._forward[record.sequence] = stack  # the last op to see a number made its node
        if record.name.startswith(f"{MODULE} "):
            module = _Module(*map(unquote, record.name.removeprefix(f"{MODULE} ").split(" ")))
            children = self._children(record, (*stack, module), depth)
            return self._folder.with_children(_module_call(module, stack, backward=False), children)
        children = self._children(record, stack, depth)
        if is_op(record):
            return self._op(record, stack, children)
        return self._folder.with_children(Call(record.name, "scope"), children)

    def _children(self, record: Record, stack: _Stack, depth: int) -> list[KeyedCall]:
        children: list[Record] = []
        launches = list(record.launches)
        for child in record.children:
            if self._repeats_parent(child, record):
                children += child.children
                launches += child.launches
            else:
                children.append(child)
        launched = [self._folder.with_children(Call(name, "launch"), ()) for name in launches]
        return self._siblings(children, stack, depth + 1) + launched

    def _repeats_parent(self, child: Record, parent: Record) -> bool:
        if child.is_autograd_node or (child.name == base_name(parent.name) and not is_op(child)):
            return True
        # The write guard dispatches the op that it let through a second time.
        same_op = child.name == parent.name and child.schema == parent.schema and len(parent.children) == 1
        return self._guarded and same_op and is_op(child)

    def _op(self, record: Record, stack: _Stack, children: list[KeyedCall]) -> KeyedCall:
        def variable_of(tensor: RecordedTensor) -> str | None:
            name = self._variables.get(tensor.identity)
            return _relative(name, stack) if name else None

        schema = record.schema
        if schema is None:  # it raised, or had a tensor that the execution trace cannot describe
            fitting = fitting_schemas(self._overloads(record.name), record.inputs)
            schema = fitting[0] if len(fitting) == 1 else None
        devices = [tensor.device for tensor in tensors_in((record.inputs, record.outputs)) if tensor.device]
        call = Call(
            str(schema.name) if schema else record.name,
            device=next((device for device in devices if device != "cpu"), "cpu"),
            inputs=describe_arguments(schema, record.inputs, variable_of),
            outputs=tuple(describe_value(value, lambda _: None) for value in record.outputs),
            raised=id(record) in self._raising,
            inferred=schema is None,
            role=(operator_role(schema) if schema else role_by_name(OpName.parse(record.name))).value,
        )
        return self._folder.with_children(call, children)

    def _autograd_nodes(self, records: list[Record], depth: int) -> Iterator[tuple[_Stack, KeyedCall]]:
        stack: _Stack = ()
        for record in records:
            sequence = next((child.sequence for child in record.children if child.is_autograd_node), None)
            # AccumulateGrad has no forward op. It runs right after the node that feeds it.
            stack = self._forward.get(sequence, stack) if sequence else stack
            name = record.name.removeprefix(_EVALUATE).removeprefix("torch::autograd::")
            children = self._children(record, stack, depth)
            yield stack, self._folder.with_children(Call(name, "autograd"), children)

    def _by_module(self, nodes: list[tuple[_Stack, KeyedCall]], outer: _Stack) -> list[KeyedCall]:
        calls = []
        for inner, run in groupby(nodes, key=lambda node: node[0][: len(outer) + 1]):
            if inner == outer:
                calls += [call for _, call in run]
            else:
                group = _module_call(inner[-1], outer, backward=True)
                calls.append(self._folder.with_children(group, self._by_module(list(run), inner)))
        return calls


def _is_compilers(record: Record) -> bool:
    """Whether a range is the compiler's own label, or holds nothing else."""
    if is_op(record):
        return False
    if _COMPILER_LABEL.fullmatch(record.name):
        return not any(map(is_op, walk_records(record.children)))
    return not record.thread and bool(record.children) and all(map(_is_compilers, record.children))


def _module_call(module: _Module, outer: _Stack, backward: bool) -> Call:
    name = _relative(module.path, outer)
    return Call(module.class_name, "module", modules=(name,) if name else (), backward=backward)


def _relative(path: str, stack: _Stack) -> str:
    return path.removeprefix(f"{stack[-1].path}.") if stack else path
