"""The log of one process of a job: the records that a probe appends, and that the judges read.

A log is JSON, one record a line. It holds measurements and no verdicts. `docs/run-saved.md` has the format.
A probe may run under another interpreter, so this module needs only the standard library.
"""

from __future__ import annotations

import json
import os
import re
import time
import zlib
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Final, Literal

from opfinder.runtime.places import CallSite
from opfinder.runtime.protocol import Environment
from opfinder.scripts.results import Ending, Layer, Operand

LOG_FORMAT: Final = 1
LOG_SUFFIX: Final = ".jsonl"
LAUNCH_LOG: Final = "launch" + LOG_SUFFIX
A_RESULT: Final = "a result"  # in the place of an operator, for a value that was first seen as a result

# How a NaN or an infinity got into a process.
Source = Literal["computed", "literal", "unwritten", "loaded", "received", "shared", "unknown"]
# What it reached: `shown` is printed, read as a number, saved or handed to NumPy.
Sink = Literal["loss", "gradient", "weight", "output", "shown", "operand", "variable"]
History = tuple[tuple[int, float], ...]  # a magnitude by step


@dataclass(frozen=True, kw_only=True)
class Record:
    """One line of a log."""

    time: float = field(default_factory=time.time, compare=False)


# Parts of records


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A change that was tried on the recorded inputs, with what was measured before and after it."""

    change: str  # in the imperative: "use `torch.logsumexp`"
    before: str
    after: str
    worked: bool


@dataclass(frozen=True, kw_only=True)
class Spot:
    """One element of a call's result, beside the same element computed in float64."""

    site: CallSite
    value: float
    exact: float | None  # None if float64 could not be run
    operands: tuple[float, ...] = ()  # the same element of each operand, for an elementwise call
    count: int = 1  # how many elements are like it
    size: int = 1


@dataclass(frozen=True, kw_only=True)
class Study:
    """What experiments on the calls around a suspect showed."""

    spot: Spot | None = None  # the suspect's own result, with float64 on the same inputs
    upstream: Spot | None = None  # an earlier result that rounding had already ruined
    trials: tuple[Trial, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a NaN or an infinity was first seen in a process."""

    site: CallSite  # the call that made it, or else the one that first read it
    source: Source
    is_nan: bool
    count: int | None = None  # None if the values were gone by the time the statistics were read
    size: int = 0
    from_infinity: bool = False  # an infinity that was meant, such as a mask's
    is_opaque: bool = False  # the call is a compiled graph or a kernel whose inside was not seen
    is_compiled: bool = False  # it was found by running a compiled graph op by op
    is_scaled: bool = False  # a gradient scaler has seen it
    turned_by: CallSite | None = None  # the call that made NaN of the infinity
    came_in: CallSite | None = None  # the call that allocated, loaded or received the tensor
    came_in_by: str | None = None  # the Python function of that call, such as from_numpy
    tensor: str | None = None  # the name of the parameter, buffer or variable that held it
    signature: tuple[int, ...] = ()  # tells shared memory apart: its bytes, and how many are not finite
    magnitudes: History = ()  # of the call's result
    losses: History = ()
    study: Study | None = None


@dataclass(frozen=True, kw_only=True)
class Amplifier:
    """A call that turned a small difference of its inputs into a larger one."""

    site: CallSite
    before: float
    after: float
    gain: float
    is_choice: bool  # its result is an index or a truth value
    study: Study | None = None


# The record of the command that starts a job


@dataclass(frozen=True, kw_only=True)
class Launch(Record):
    """What was asked of one launch on one machine, and how that ended."""

    format: int
    script: str
    arguments: tuple[str, ...] = ()  # without their values
    devices: tuple[str, ...] = ("cpu",)
    nan_only: bool = False
    is_filtered: bool = False  # by --module or --steps
    ending: Ending | None = None
    gaps: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


# The life of a process


@dataclass(frozen=True, kw_only=True)
class Started(Record):
    """A process has imported torch, or was forked from one that had."""

    pid: int
    parent: int


@dataclass(frozen=True, kw_only=True)
class Joined(Record):
    """The process is a rank of a distributed job."""

    rank: int
    world_size: int


@dataclass(frozen=True, kw_only=True)
class Greeted(Record):
    """The process makes its first call. A target is its environment, or the reason why it is missing."""

    host: Environment | str
    other: Environment | str | None = None
    is_loader: bool = False  # it is a DataLoader's worker


@dataclass(frozen=True, kw_only=True)
class Progress(Record):
    """How far the process is."""

    calls: int
    step: int
    is_behind: bool = False  # statistics wait on a device, and are lost if the process is killed


@dataclass(frozen=True, kw_only=True)
class Counts(Record):
    """The totals so far. Each replaces the one before."""

    calls: int = 0
    steps: int = 0
    selected: int = 0  # by --module and --steps
    compared: int = 0
    narrow: int = 0  # the calls whose result is bfloat16 or float16
    operators: dict[str, int] = field(default_factory=dict)
    dtypes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unchecked: dict[str, int] = field(default_factory=dict)
    layers: tuple[Layer, ...] = ()
    result_error: float | None = None
    gradient_error: float | None = None
    losses: History = ()
    loss_site: CallSite | None = None


@dataclass(frozen=True, kw_only=True)
class Remark(Record):
    """A gap is work that matters and was not checked. `unseen` is work whose operators were not counted."""

    kind: Literal["gap", "note", "unseen"]
    text: str


@dataclass(frozen=True, kw_only=True)
class Ended(Record):
    """The probe has read all its statistics, and stops."""


# NaN and infinities


@dataclass(frozen=True, kw_only=True)
class Reached(Record):
    """A NaN or an infinity has reached a result."""

    origin: Origin
    sink: Sink
    what: str  # "the loss"
    is_nan: bool
    is_untouched: bool = False  # since its origin it was only copied and selected
    is_mask_like: bool = False  # the tensor holds -inf beside finite numbers, and nothing else
    spread: tuple[CallSite, ...] = ()  # some of the calls on its way, in order


@dataclass(frozen=True, kw_only=True)
class Unmasked(Record):
    """The origins of the NaN that no call has turned into finite numbers. Each replaces the one before."""

    origins: tuple[Origin, ...]


@dataclass(frozen=True, kw_only=True)
class Sent(Record):
    """A NaN or an infinity has left for another process."""

    origin: Origin
    step: int
    is_nan: bool
    signature: tuple[int, ...] = ()  # for shared memory; empty for a collective


@dataclass(frozen=True, kw_only=True)
class Skipped(Record):
    """A gradient scaler has found a NaN or an infinity so many times in a row."""

    origin: Origin
    times: int


# Replays


@dataclass(frozen=True, kw_only=True)
class Differed(Record):
    """The first call whose bits differ between the targets."""

    site: CallSite
    text: str
    error: float


@dataclass(frozen=True, kw_only=True)
class Deviated(Record):
    """On the same inputs, a call's result is further from another than rounding explains."""

    site: CallSite
    other: str | None = None  # the other target; None for float64
    largest: float = 0.0
    scale: float = 0.0
    score: float = 0.0  # in units of what rounding explains
    further: str | None = None  # the target that is further from float64
    nonfinite: int = 0  # the elements that are finite on one side only
    integers_differ: bool = False
    without_tf32: float | None = None  # the largest difference with TF32 off, if it was on


@dataclass(frozen=True, kw_only=True)
class Drifted(Record):
    """A result of the job differs from that of the reference run."""

    what: str
    other: str
    is_wider: bool  # the reference run has the higher precision
    size: float
    epsilon: float  # of the narrowest dtype on its way
    is_gradient: bool = False
    source: CallSite  # the call that has the largest share in it
    error: float  # what that call adds
    share: float
    wider_error: float | None = None  # that call's error in the reference run's dtype
    without_tf32: float | None = None
    amplifier: Amplifier | None = None
    out_of_range: Study | None = None  # of a call on its way whose result overflowed or underflowed


@dataclass(frozen=True, kw_only=True)
class Miscompiled(Record):
    """Compiled code differs from the same calls run eagerly."""

    site: CallSite
    text: str
    error: float | None = None
    is_amplified: bool = False
    fused_kernel: str | None = None
    fused_operators: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Updates(Record):
    """How a narrow parameter has moved, beside float32 master weights that got the same updates."""

    site: CallSite  # the call that makes the largest update
    name: str
    steps: int
    size: int  # how many of its elements were followed
    frozen: int  # those that never moved
    due: int  # those of them that the master weights have moved by a whole step of the dtype
    frozen_in_master: int
    update: float  # the typical size of an update of a frozen element
    spacing: float  # and the distance to its neighbour in the dtype


@dataclass(frozen=True, kw_only=True)
class Wrapped(Record):
    """An integer result that left the range of its dtype has reached a result of the job."""

    study: Study
    what: str


@dataclass(frozen=True, kw_only=True)
class Differentiated(Record):
    """The backward of a custom `autograd.Function`, beside autograd's derivative of its forward."""

    site: CallSite
    function: str
    argument: int
    error: float  # relative
    epsilon: float
    is_flat: bool = False  # the forward's derivative is zero everywhere
    is_identity: bool = False  # the forward returns its input
    quantises: bool = False  # the forward rounds, takes signs, draws or picks a code
    has_kinks: bool = False  # the forward clamps or selects
    passes_through: bool = False  # the backward returns a multiple of the upstream gradient
    ratio: float | None = None  # if the backward is the derivative times this


# Errors


@dataclass(frozen=True, kw_only=True)
class Refused(Record):
    """An operator has raised an error. The job may still catch it."""

    site: CallSite
    message: str
    operands: tuple[Operand, ...] = ()
    rule: str | None = None  # what was measured, such as an index beside the size
    trials: tuple[Trial, ...] = ()
    saved_by: CallSite | None = None  # for an in-place error, whose `site` overwrote the tensor


@dataclass(frozen=True, kw_only=True)
class Failed(Record):
    """The process, or one of its threads, ends in an exception."""

    summary: str  # its type and the start of its message, without the job's arguments
    quotes: tuple[int, ...] = ()  # a `digest` of each line, since it may repeat another process's error
    site: CallSite | None = None
    refusal: Refused | None = None  # the operator that raised it, if that was in this process
    is_own: bool = False  # the user's own code raised it
    is_contained: bool = False  # in a thread or a child, so the job may go on


RECORDS: Final = {kind.__name__: kind for kind in Record.__subclasses__()}


def digest(line: str) -> int:
    """A checksum of a line of an error's message, which ignores the error's type in front of it."""
    return zlib.crc32(re.sub(r"^[\w.]+Error: ", "", line.strip()).encode(errors="replace"))


def encode(value: Any) -> Any:
    """A record as JSON's types, without the fields that have their defaults."""
    if not is_dataclass(value):
        return [encode(item) for item in value] if isinstance(value, tuple) else value
    given = ((one, getattr(value, one.name)) for one in fields(value))
    return {one.name: encode(item) for one, item in given if item is not one.default}


class LogWriter:
    """Appends records to a file. Each is one write, so all that were appended survive a crash."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, record: Record) -> None:
        """Writes one record. The file is opened each time, since a job may close descriptors it has not."""
        line = json.dumps({"record": type(record).__name__, **encode(record)}) + "\n"
        with self.path.open("ab") as file:
            file.write(line.encode())

    @classmethod
    def of_this_process(cls, folder: Path) -> LogWriter:
        """Starts a new log in the folder. Its name begins with the process's id, which may come again."""
        log = cls(folder / f"{os.getpid()}-{time.time_ns()}{LOG_SUFFIX}")
        log.append(Started(pid=os.getpid(), parent=os.getppid()))
        return log
