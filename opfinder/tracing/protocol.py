"""What the parent and the worker tell each other, and the files that they do it through.

Files, not pipes: whatever the worker wrote is still there after it crashed or was killed.
"""

import io
import pickle
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opfinder.tracing.results import FailureKind

# Labels of the profiler ranges that the worker opens.
VARIABLES_BEFORE = "opfinder before"
VARIABLES_AFTER = "opfinder after"
MODULE = "opfinder module"

RESULT = "(result)"  # stands for the value of a bare expression; no variable can have this name

# Real-time signals with which the worker tells gdb what to do. Linux only, as `confirm` is.
GDB_NEXT_STATEMENT, GDB_STATEMENT_DONE, GDB_PAUSE, GDB_RESUME = 58, 59, 60, 61

SMALL_TENSOR = 48  # up to this many elements are compared one by one, and drawn
MAX_RECORDING_BYTES = 64 * 2**20  # per statement; an op takes a little over 1 kB
MAX_COMPARED_BYTES = 2**30  # per variable
MAX_OUTPUT_BYTES = 2**16  # per statement and stream


class Assumption(NamedTuple):
    name: str
    code: str
    statement: int  # the first that needs it, counting those of the set-up too
    is_tensor: bool


class Program(NamedTuple):
    filename: str
    text: str


@dataclass(frozen=True)
class Request:
    setup: Program
    snippet: Program
    script: str | None  # the file that the snippet came from
    assumptions: tuple[Assumption, ...]
    device: str
    under_gdb: bool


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


class Entry(NamedTuple):
    """What a statement's outermost operation turned out to be."""

    query: str | None  # a spelling for `where`
    name: str = ""  # for a Python function: where the running interpreter has it
    path: str | None = None
    line: int | None = None


class Raised(NamedTuple):
    kind: FailureKind
    message: str
    place: tuple[str, int] | None = None  # the innermost line of the user's code
    from_native_code: bool = False
    op: str | None = None
    hint: str | None = None


@dataclass(frozen=True)
class Ready:
    torch: str
    pid: int
    executable: str
    library_folder: str
    unavailable: str | None  # why the device cannot be used


@dataclass(frozen=True)
class Refused:
    reason: str


@dataclass(frozen=True)
class Assumed:
    name: str


@dataclass(frozen=True)
class Started:
    statement: int


@dataclass(frozen=True)
class Returned:
    """The snippet's code has stopped running, and the worker is writing its report."""


@dataclass(frozen=True)
class Finished:
    statement: int
    entry: Entry | None
    before: dict[str, Variable]
    after: dict[str, Variable]
    result: Variable | None
    spans: list[Span]
    truncated: bool
    guarded: bool


@dataclass(frozen=True)
class Ended:
    raised: Raised | None


Event = Ready | Refused | Assumed | Started | Returned | Finished | Ended


class Exchange:
    """The scratch folder of one trace."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "log"  # the worker's output outside any statement
        self.crash = folder / "crash"  # Python's stack at a fatal signal
        self._events = folder / "events"
        self._read_up_to = 0

    def recording(self, statement: int) -> Path:
        return self.folder / f"ops-{statement}.json"

    def output(self, statement: int, stream: int) -> Path:
        return self.folder / f"output-{statement}-{stream}"

    def write_request(self, request: Request) -> None:
        (self.folder / "request").write_bytes(pickle.dumps(request, protocol=4))

    def read_request(self) -> Request:
        request: Request = pickle.loads((self.folder / "request").read_bytes())
        return request

    def send(self, event: Event) -> None:
        data = pickle.dumps(event, protocol=4)
        with self._events.open("ab") as file:
            file.write(len(data).to_bytes(8, "big") + data)

    def receive(self) -> list[Event]:
        """The events that were written in full since the last call."""
        events = []
        with suppress(FileNotFoundError), self._events.open("rb") as file:
            size = file.seek(0, io.SEEK_END)
            while file.seek(self._read_up_to) + 8 <= size:
                length = int.from_bytes(file.read(8), "big")
                if self._read_up_to + 8 + length > size:
                    break
                events.append(pickle.loads(file.read(length)))
                self._read_up_to += 8 + length
        return events
