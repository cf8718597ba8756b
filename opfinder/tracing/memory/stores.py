"""What a statement's ops stored to, and which tensors they made by copying, by their schemas."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opfinder.aten.names import base_name
from opfinder.tracing.ops.execution_trace import Record, Recorded, tensors_in
from opfinder.tracing.ops.recording import Recording
from opfinder.tracing.protocol import Region, Variable

# These are given a whole tensor, and store to some of its elements.
_SELECTIVE = re.compile(r"index|mask|scatter|put_|renorm|diagonal|tri[ul]_")
_COPIES = ("aten::clone", "aten::_to_copy")


class Store(NamedTuple):
    op: str  # the outermost op that declares a write to this storage
    target: str | None  # the variable that this op was given, if any
    region: Region
    selective: bool


def find_stores(recording: Recording, before: Mapping[str, Variable]) -> list[tuple[str, Store]]:
    """The distinct stores to storages that variables held at the start, each with one such variable."""
    names = {tensor.identity: name for name, tensor in reversed(recording.before.items())}
    owners = {
        tensor.storage: name
        for name, tensor in recording.before.items()
        if name in before and before[name].storage
    }
    stores: dict[tuple[str, Store], None] = {}
    pending: list[tuple[Record, dict[int, Store]]] = [(root, {}) for root in reversed(recording.roots)]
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
                store = Store(record.schema.op, names.get(tensor.identity), region, selective)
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
            # A freed block's id comes back with the block, so each new tensor starts with a clean slate.
            copied = given[0] if record.name in _COPIES and given else None
            name = (names.get(copied.identity) or owners.get(copied.storage)) if copied else None
            reused = {tensor.storage for tensor in given}
            sources |= {
                made.storage: name for made in tensors_in(record.outputs) if made.storage not in reused
            }
        sources |= dict.fromkeys(tensor.storage for tensor in _written(record))
    return {name: source for name, made in recording.after.items() if (source := sources.get(made.storage))}


def _written(record: Record) -> Iterator[Recorded]:
    if record.schema and len(record.inputs) == len(record.schema.parameters):
        for position in record.schema.writes(record.inputs):
            yield from tensors_in(record.inputs[position])


def _in_order_of_end(records: Sequence[Record]) -> list[Record]:
    pending, backwards = list(records), []
    while pending:
        backwards.append(pending.pop())
        pending += backwards[-1].children
    return backwards[::-1]
