"""What a statement's ops stored to, and which tensors they made by copying, by their schemas."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opfinder.aten.names import base_name
from opfinder.aten.operator_roles import stores_of_call
from opfinder.tracing.ops.execution_trace import Record, RecordedTensor, tensors_in
from opfinder.tracing.ops.recording import Recording, walk_records
from opfinder.tracing.protocol import Region, Variable

# These are given a whole tensor, and store to some of its elements.
_SELECTIVE = re.compile(r"index|mask|scatter|put_|renorm|diagonal|tri[ul]_")
_COPIES = ("aten::clone", "aten::_to_copy")


class RecordedStore(NamedTuple):
    """One op's store to a region."""

    op: str  # the outermost op that declares a write to this storage
    target: str | None  # the variable that this op was given, if any
    region: Region
    selective: bool  # the op may have left some of the region's elements alone


def find_stores(recording: Recording, before: Mapping[str, Variable]) -> list[tuple[str, RecordedStore]]:
    """The distinct stores to storages that variables held at the start, each with one such variable."""
    names = {tensor.identity: name for name, tensor in reversed(recording.before.items())}
    owners = {
        tensor.storage: name
        for name, tensor in recording.before.items()
        if name in before and before[name].storage
    }
    stores: dict[tuple[str, RecordedStore], None] = {}
    pending: list[tuple[Record, dict[int, RecordedStore]]] = [
        (root, {}) for root in reversed(recording.roots)
    ]
    while pending:
        record, outer = pending.pop()
        for tensor in _written(record):
            owner = names.get(tensor.identity) or owners.get(tensor.storage)
            if record.schema and owner and owner in before:
                size = tensor.itemsize
                strides = tuple(stride * size for stride in tensor.strides)
                region = Region(
                    before[owner].storage.start + tensor.offset * size, tensor.shape, strides, size
                )
                selective = bool(_SELECTIVE.search(base_name(record.name)))
                store = RecordedStore(str(record.schema.name), names.get(tensor.identity), region, selective)
                if enclosing := outer.get(tensor.storage):
                    store = store._replace(op=enclosing.op, target=store.target or enclosing.target)
                else:
                    outer = {**outer, tensor.storage: store}
                stores[owner, store] = None
        pending += ((child, outer) for child in reversed(record.children))
    return list(stores)


def find_copies(recording: Recording) -> dict[str, str]:
    """For each variable that ended as an untouched copy of another's elements, that other's name."""
    names = {tensor.identity: name for name, tensor in reversed(recording.before.items())}
    owners = {tensor.storage: name for name, tensor in reversed(recording.before.items())}
    sources: dict[int, str | None] = {}
    for record in _in_order_of_end(recording.roots):
        given = list(tensors_in(record.inputs))
        if record.schema and not record.schema.returns_alias:
            # A freed block's id comes back with the block, so each new tensor overwrites its entry.
            copied = given[0] if record.name in _COPIES and given else None
            name = (names.get(copied.identity) or owners.get(copied.storage)) if copied else None
            reused = {tensor.storage for tensor in given}
            sources |= {
                made.storage: name for made in tensors_in(record.outputs) if made.storage not in reused
            }
        sources |= dict.fromkeys(tensor.storage for tensor in _written(record))
    return {name: source for name, made in recording.after.items() if (source := sources.get(made.storage))}


def _written(record: Record) -> Iterator[RecordedTensor]:
    """The tensors that an op stores to. An undeclared store belongs to the innermost op that makes it."""
    for tensor, declared in _stored_arguments(record):
        inner = (other for below in walk_records(record.children) for other, _ in _stored_arguments(below))
        if declared or all(other.storage != tensor.storage for other in inner):
            yield tensor


def _stored_arguments(record: Record) -> Iterator[tuple[RecordedTensor, bool]]:
    """Each tensor that the schema says is stored to, and whether it is marked as written."""
    schema = record.schema
    if schema and len(record.inputs) == len(schema.parameters):
        for position in stores_of_call(schema, record.inputs):
            for tensor in tensors_in(record.inputs[position]):
                yield tensor, schema.parameters[position].written


def _in_order_of_end(records: Sequence[Record]) -> list[Record]:
    pending, backwards = list(records), []
    while pending:
        backwards.append(pending.pop())
        pending += backwards[-1].children
    return backwards[::-1]
