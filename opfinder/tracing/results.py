"""What a trace returns. `docs/trace.md` describes each field."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Literal, NamedTuple, TypeAlias

from opfinder.model import Displayed, Node, Source
from opfinder.runtime.places import Operand

CallKind = Literal["op", "module", "autograd", "scope", "repeat", "launch"]
CallRole = Literal["computes", "copies", "views", "allocates"]
TracePhase = Literal["forward", "backward", "optimizer", "other"]
EffectKind = Literal["write", "view", "new", "rebind", "metadata"]
FailureKind = Literal["syntax", "exception", "read-only", "exit", "crash", "timeout", "interrupt"]

# The file names of code that came from no file.
SNIPPET = "<snippet>"
SETUP = "<setup>"

# Scopes that opfinder adds to those of the snippet.
FORMATTING = "formatting a tensor as text"
OTHER_THREADS = "in other threads"
UNFINISHED = "inside a call whose record was lost"


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor that an op took or gave."""

    shape: tuple[int, ...]
    dtype: str
    device: str | None  # None if torch did not record it
    variable: str | None = None
    layout: str = "strided"  # or sparse_coo, sparse_csr, mkldnn, ...


# An ellipsis stands for a value that differs between folded repeats, or that torch does not record.
Value: TypeAlias = "TensorInfo | tuple[Value, ...] | str | float | bool | EllipsisType | None"


class Argument(NamedTuple):
    """One argument of an op. `name` is empty if the overload is unknown."""

    name: str
    value: Value
    by_keyword: bool = False  # it has a default, or can only be given by name


@dataclass(frozen=True, slots=True)
class Call:
    """An op that ran, or a group of them."""

    op: str  # aten::select.int; for the other kinds a class, autograd node, label or GPU kernel
    kind: CallKind = "op"
    device: str | None = None
    inputs: tuple[Argument, ...] = ()  # those left at their default are omitted
    outputs: tuple[Value, ...] = ()
    answer: tuple[Node, ...] = ()  # the code that does the work, best first
    children: tuple[Call, ...] = ()
    count: int = 1  # how many identical calls in a row this stands for
    modules: tuple[str, ...] = ()  # for a module: its name in its parent, one per distinct repeat
    backward: bool = False  # for a module: this is its share of a backward pass
    raised: bool = False
    inferred: bool = False  # the op or its overload was deduced, not recorded
    entered: tuple[str, ...] = ()  # with `confirm`: the names in `answer` that gdb saw entered
    note: str | None = None  # why `answer` is empty
    role: CallRole | None = None  # for an op: what it does with elements, by its schema and name


def walk_calls(calls: Iterable[Call]) -> Iterator[Call]:
    """Every call of a tree, parents first."""
    for call in calls:
        yield call
        yield from walk_calls(call.children)


def is_memory_transfer(launch: str) -> bool:
    """Whether a launch of this name is the driver's own copy or fill, and so no kernel."""
    return launch.startswith(("Memcpy", "Memset"))


@dataclass(frozen=True)
class Layout:
    """How a tensor or array reads its storage. Strides and offset count elements, for NumPy too."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: str
    device: str
    cells: tuple[int, ...] = ()  # if small: the storage cell of each element, in row-major order


@dataclass(frozen=True)
class Effect:
    """What one statement did to one variable."""

    variable: str
    kind: EffectKind
    layout: Layout
    shares_with: tuple[str, ...] = ()
    holder: str = "tensor"  # or "NumPy array", "buffer", "sparse_coo tensor", ...
    mapped_file: str | None = None  # the file whose pages are this memory; Linux only
    read_only: bool = False  # the operating system refuses stores to this memory; Linux only
    before: Layout | None = None  # for `metadata` and `rebind`
    same_storage: bool | None = None  # for `metadata` and `rebind`
    same_as: str | None = None  # another name for this very object
    copy_of: str | None = None
    left_behind: tuple[str, ...] = ()  # shared memory with the variable before, and no longer does
    by: tuple[str, ...] = ()  # for `write`: the ops whose schema declares it; empty if none does
    through: str | None = None  # for `write`: the alias that the op was given
    changed: bool | None = None  # for `write`: whether any byte differs; None if not compared
    written: tuple[int, ...] = ()  # for a `write` to a small tensor: which elements, row-major
    hint: str | None = None


class KeyPass(NamedTuple):
    """One stop of a call in the dispatcher."""

    op: str
    key: str
    because: str  # the arguments or the mode that put the key there
    depth: int  # how many stops it is inside of
    is_composite: bool = False  # the kernel for the key only calls other operators


@dataclass(frozen=True)
class Step:
    """One top-level statement."""

    code: str
    line: int
    entry: Node | None = None
    ops: tuple[Call, ...] = ()
    effects: tuple[Effect, ...] = ()
    result: Effect | None = None  # the tensor that a bare expression gave, if no variable holds it
    stdout: str = ""
    stderr: str = ""
    op_count: int = 0  # before folding
    notes: tuple[str, ...] = ()
    keys: tuple[KeyPass, ...] = ()  # if they were asked for


@dataclass(frozen=True)
class Failure:
    """Why the code ended early."""

    kind: FailureKind
    message: str
    code: str | None = None  # the line that failed
    file: str | None = None  # a path, <snippet> or <setup>
    line: int | None = None
    op: str | None = None
    places: tuple[Node, ...] = ()  # where that op is declared and implemented
    hint: str | None = None
    raised: Node | None = None  # the check in PyTorch that made the message
    module: str | None = None  # the one that made the call, such as `head.0 (Linear)`
    operands: tuple[Operand, ...] = ()  # those of the call that variables still hold
    bad_index: str | None = None  # the index that is out of range, with its position and the size

    def __str__(self) -> str:
        where = f"`{self.code}`: " if self.code else ""
        return f"{where}{self.message}"


@dataclass(frozen=True)
class KernelCount:
    """How often an op computed in one phase of a script."""

    phase: TracePhase
    op: str
    count: int
    kernel: Node | None


@dataclass(frozen=True)
class Trace(Displayed):
    """What a piece of code did, statement by statement."""

    torch: str | None  # None if the snippet never reached a worker
    device: str
    executed: bool
    source: Source
    assumed: Mapping[str, str]
    steps: tuple[Step, ...] = ()
    failure: Failure | None = None
    notes: tuple[str, ...] = ()
    not_executed_because: str | None = None  # why the device cannot be used
    confirmed: bool = False  # ran under gdb, so `Call.entered` is filled in
    gdb_script: str | None = None
    summary: tuple[KernelCount, ...] = ()  # for a script

    @property
    def error(self) -> str | None:
        return str(self.failure) if self.failure else None


class TraceInterrupted(KeyboardInterrupt):
    """Ctrl-C during a trace. `trace` holds what was recorded until then."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace
