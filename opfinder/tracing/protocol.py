"""What the parent and the worker tell each other, and the files that they do it through.

Files, not pipes: whatever the worker wrote is still there after it crashed or was killed.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opfinder.runtime.messages import MessageFile
from opfinder.runtime.operands import Assumption
from opfinder.runtime.places import Operand
from opfinder.tracing.results import FailureKind, KeyPass

# Labels of the profiler ranges that the worker opens.
VARIABLES_BEFORE = "opfinder before"
VARIABLES_AFTER = "opfinder after"
MODULE = "opfinder module"

RESULT = "(result)"  # stands for the value of a bare expression; no variable can have this name

# Real-time signals with which the worker tells gdb what to do. Linux only, as `confirm` is.
GDB_NEXT_STATEMENT = 58
GDB_STATEMENT_DONE = 59
GDB_PAUSE = 60
GDB_RESUME = 61

SMALL_TENSOR = 48  # up to this many elements are compared one by one, and drawn
MAX_RECORDING_BYTES = 64 * 2**20  # per statement; an op takes a little over 1 kB
MAX_COMPARED_BYTES = 2**30  # per variable
MAX_KEY_PASSES = 500  # per statement
MAX_OUTPUT_BYTES = 2**16  # per statement and stream


class SourceText(NamedTuple):
    """The set-up or the snippet, as the worker compiles it."""

    filename: str
    text: str


@dataclass(frozen=True)
class TraceRequest:
    """All that the worker is told."""

    setup: SourceText
    snippet: SourceText
    script: str | None  # the file that the snippet came from, as the user named it
    assumptions: tuple[Assumption, ...]
    device: str
    under_gdb: bool
    keys: bool = False  # record the dispatch keys
    arguments: tuple[str, ...] = ()  # of the script
    provided: tuple[str, ...] = ()  # the names, such as `torch`, that the code may use without importing them


class Region(NamedTuple):
    """The bytes that a tensor or array reads."""

    address: int  # of the first element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int

    def extent(self) -> range:
        """The addresses from its lowest byte to its highest."""
        if 0 in self.shape:
            return range(self.address, self.address)
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(step, 0) for step in reach), sum(max(step, 0) for step in reach)
        return range(self.address + below, self.address + above + self.itemsize)


@dataclass(frozen=True)
class Variable:
    """A tensor, array or buffer as it stood between two statements."""

    identity: int  # equal for the same Python object, within one statement
    holder: str
    dtype: str
    device: str
    shape: tuple[int, ...]
    region: Region | None = None  # None without dense memory of its own: sparse, nested, wrappers
    storage: range = range(0)  # the addresses of the whole allocation; empty on the meta device
    storage_identity: int = 0  # survives a move of the allocation
    content: bytes | None = None  # the elements if few, else their digest; None if not read
    too_large: bool = False  # why it was not read
    mapped_file: str | None = None
    read_only: bool = False  # a store would kill the process
    version: int | None = None  # torch's count of in-place ops; only where there is no region


class ProfiledTensor(NamedTuple):
    """A tensor as the profiler describes it."""

    shape: tuple[int, ...]
    dtype: str
    device: str
    layout: str


class Span(NamedTuple):
    """One range from the profiler. Unlike the execution trace, it has the ops that raised."""

    name: str
    thread: int
    start: int
    end: int
    inputs: tuple[object, ...]
    launches: tuple[str, ...]


class ObservedEntry(NamedTuple):
    """What a statement's outermost operation turned out to be."""

    query: str | None  # a spelling for `where`
    name: str = ""  # for a Python function: where the running interpreter has it
    path: str | None = None
    line: int | None = None


class Raised(NamedTuple):
    """Why the code ended early, before the parent adds the line's text and the op's places."""

    kind: FailureKind
    message: str
    place: tuple[str, int] | None = None  # the innermost line of the user's code
    from_native_code: bool = False
    op: str | None = None
    hint: str | None = None
    module: str | None = None  # such as `head.0 (Linear)`
    operands: tuple[Operand, ...] = ()
    bad_index: str | None = None


@dataclass(frozen=True)
class Ready:
    """The worker has loaded torch."""

    torch: str
    pid: int
    executable: str
    library_folder: str
    unavailable: str | None  # why the device cannot be used


@dataclass(frozen=True)
class Refused:
    """The worker cannot serve the request."""

    reason: str


@dataclass(frozen=True)
class Assumed:
    """An undefined name got its value."""

    name: str


@dataclass(frozen=True)
class Started:
    """A statement is about to run."""

    statement: int


@dataclass(frozen=True)
class Returned:
    """The snippet's code has stopped running, and the worker is writing its report."""


@dataclass(frozen=True)
class Finished:
    """The report on one traced statement, also one that raised."""

    statement: int
    entry: ObservedEntry | None
    before: dict[str, Variable]
    after: dict[str, Variable]
    result: Variable | None
    spans: list[Span]
    keys: tuple[KeyPass, ...]
    truncated: bool  # the recording reached its limit
    guarded: bool  # the write guard was on, which records each op that writes twice
    watched_all: bool  # no variable that it may have reached was left out
    missed_gpu: bool  # the statement began to use the GPU while the profiler was not watching it


@dataclass(frozen=True)
class Ended:
    """No further statement will run."""

    raised: Raised | None


Event = Ready | Refused | Assumed | Started | Returned | Finished | Ended


class ScratchFolder:
    """The files of one trace. A statement's index counts those of the set-up too."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "log"  # the worker's output outside any statement
        self.crash = folder / "crash"  # Python's stack at a fatal signal
        self.request = MessageFile[TraceRequest](folder / "request")
        self.events = MessageFile[Event](folder / "events")

    def recording(self, statement: int) -> Path:
        """The file of torch's execution trace."""
        return self.folder / f"ops-{statement}.json"

    def output(self, statement: int, stream: int) -> Path:
        """The file that takes what is written to descriptor 1 or 2."""
        return self.folder / f"output-{statement}-{stream}"
