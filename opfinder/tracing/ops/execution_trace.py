"""Reads the file of torch's execution trace observer, also when a crash cut it short."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from opfinder.aten.schema import Schema, parse_schema

_BACKWARD_SCOPE = 1  # at::RecordScope::BACKWARD_FUNCTION
_HEAD = re.compile(r'\s*"id": (?P<id>\d+), "name": "(?P<name>.*)", "ctrl_deps": (?P<parent>\d+),')
_ATTRIBUTE = re.compile(r'"name": "(rf_id|seq_id|scope|tid|fw_tid)", "type": "\w+", "value": (-?\d+)')
_SCHEMA = re.compile(r'"name": "op_schema", "type": "string", "value": ("[^"\\]*(?:\\.[^"\\]*)*")')
_ITEM_TYPE = re.compile(r"\w+\[.*?\]|[^,]+")
_DTYPES = {
    "float": "float32", "double": "float64", "c10::Half": "float16", "int": "int32",
    "long": "int64", "long int": "int64", "long long": "int64", "__int64": "int64",
    "short": "int16", "short int": "int16", "signed char": "int8", "unsigned char": "uint8",
    "short unsigned int": "uint16", "unsigned int": "uint32", "long unsigned int": "uint64",
    "unsigned short": "uint16", "unsigned long": "uint64", "unsigned long long": "uint64",
    "unsigned __int64": "uint64", "long long int": "int64", "long long unsigned int": "uint64",
    "c10::complex<float>": "complex64", "c10::complex<double>": "complex128",
    "c10::complex<c10::Half>": "complex32",
}  # fmt: skip


class RecordedTensor(NamedTuple):
    """A tensor as an op saw it. The ids hold within one statement."""

    shape: tuple[int, ...]
    dtype: str
    device: str | None
    identity: int = 0
    storage: int = 0
    offset: int = 0
    strides: tuple[int, ...] = ()
    itemsize: int = 0
    layout: str = "strided"


@dataclass(slots=True)
class Record:
    """One range: an op, an autograd node or a label."""

    name: str
    thread: int
    start: int  # comparable with other starts on its thread
    end: int  # comparable with other ends on its thread
    inputs: tuple[object, ...] = ()
    outputs: tuple[object, ...] = ()
    schema: Schema | None = None
    is_autograd_node: bool = False
    sequence: tuple[int, int] | None = None  # pairs an autograd node with its forward op
    returned: bool = True
    orphan: bool = False  # ran inside a range that was never written
    launches: tuple[str, ...] = ()
    children: list["Record"] = field(default_factory=list)


def read_execution_trace(path: Path) -> list[Record]:
    """The ranges in the order in which they ended. Their `start` counts the ranges of all threads."""
    records, known = [], set()
    parents: list[str] = []
    for head, inputs, outputs, attributes in _nodes(path):
        known.add(head["id"])
        if head["name"].startswith("[pytorch|profiler|"):
            continue
        numbers = {name: int(value) for name, value in _ATTRIBUTE.findall(attributes)}
        schema = _SCHEMA.search(attributes)
        backward = numbers["scope"] == _BACKWARD_SCOPE
        sequence = (numbers["fw_tid" if backward else "tid"], numbers["seq_id"])
        records.append(
            Record(
                head["name"],
                numbers["tid"],
                start=numbers["rf_id"],
                end=len(parents),
                inputs=_values(inputs),
                outputs=_values(outputs),
                schema=_schema(schema[1]) if schema else None,
                is_autograd_node=backward,
                sequence=sequence if numbers["seq_id"] >= 0 else None,
            )
        )
        parents.append(head["parent"])
    for record, parent in zip(records, parents, strict=True):
        record.orphan = parent not in known
    return records


def _nodes(path: Path) -> Iterator[tuple[re.Match[str], str, str, str]]:
    """Each node's head, inputs, outputs and attributes.

    Read by line, not as one JSON document: the file may be unfinished, and torch escapes only some text.
    """
    if not path.exists():
        return
    with path.open(encoding="utf-8", errors="replace") as lines:
        head, inputs, outputs = None, "", ""
        for line in lines:
            key, _, value = line.strip().partition(": ")
            if key == '"id"':
                head = _HEAD.match(line)
            elif key == '"inputs"':
                inputs = value
            elif key == '"outputs"':
                outputs = value
            elif key == '"attrs"' and head and line.endswith("\n"):
                yield head, inputs, outputs, value
                head = None


@cache
def _schema(quoted: str) -> Schema | None:
    text = json.loads(quoted, strict=False)
    return parse_schema(text) if text else None


def _values(text: str) -> tuple[object, ...]:
    try:
        fields = json.loads(text.rstrip(","), strict=False)
    except ValueError:
        return ()
    strides = fields.get("strides", fields["shapes"])  # recorded since torch 2.5
    return tuple(map(_value, fields["types"], fields["values"], fields["shapes"], strides))


def _value(kind: str, value: Any, shape: Any, strides: Any) -> object:
    if kind.startswith("Tensor("):
        if "uninitialized" in kind:
            return None
        identity, storage, offset, _elements, itemsize, device = value
        dtype = _dtype(kind)
        return RecordedTensor(
            tuple(shape),
            dtype,
            device or None,
            identity=identity,
            storage=storage,
            offset=offset,
            strides=tuple(strides),
            itemsize=itemsize,
        )
    if isinstance(value, list):
        if "Tensor(" not in kind:
            return tuple(None if item == "<None>" else item for item in value if not isinstance(item, list))
        return tuple(map(_value, _ITEM_TYPE.findall(kind[kind.index("[") + 1 : -1]), value, shape, strides))
    if kind == "Double":
        return float(value)  # inf and nan come as strings
    if kind in ("Int", "Bool", "String", "Device"):
        return value
    return None if kind == "None" else ...


@cache
def _dtype(kind: str) -> str:
    """The compiler spells the element's C++ type: MSVC writes `struct c10::complex<struct c10::Half>`."""
    name = re.sub(r"\b(?:struct|class) ", "", kind.removeprefix("Tensor(").removesuffix(")")).replace(
        " >", ">"
    )
    return _DTYPES.get(name, name.removeprefix("c10::").lower())


def tensors_in(values: object) -> Iterator[RecordedTensor]:
    """The tensors in a value, at any depth of lists."""
    if isinstance(values, RecordedTensor):
        yield values
    elif isinstance(values, tuple):
        for value in values:
            yield from tensors_in(value)
