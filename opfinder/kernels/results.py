"""What a run or a sweep found. `docs/run-json.md` describes each field."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from opfinder.model import Displayed, Node, Source, TraitKind
from opfinder.runtime.protocol import Environment as Environment
from opfinder.runtime.settings import SettingName

Axis = str  # the name of one of `axes.AXES`
Verdict = Literal["not compared", "identical", "within rounding", "beyond tolerance"]
FailureKind = Literal["unsupported", "error", "crash", "timeout"]
CauseKind = Literal[
    "unsteady",
    "reciprocal",
    "rounded-reciprocal",
    "scalar-rounding",
    "settings",
    "vector",
    "level",
    "build",
    "single-rounding",
    "order",
    "range",
    "ties",
    "value",
    # The mechanisms that the check of a script names.
    "overflow",
    "underflow",
    "cancellation",
    "growth",
    "lost-update",
    "wrap-around",
    "domain",
    "uninitialised",
    "loaded-data",
]

VERDICTS: tuple[Verdict, ...] = ("not compared", "identical", "within rounding", "beyond tolerance")
ULP_BINS = ("0", "1", "2", "3-4", "5-16", "17-256", "257-64k", ">64k")
FAILED: Mapping[FailureKind, str] = {
    "crash": "crashed on",
    "timeout": "timed out on",
    "error": "fails on",
    "unsupported": "does not support",
}  # the gravest first
LOST: tuple[FailureKind, ...] = ("crash", "timeout")  # these end the worker
SAVED_PREFIX = "saved:"  # before the name of a target whose outputs come from a file


class SkipReason(Enum):
    """Why a sweep ran nothing of an operator. `SweepEntry.skipped` holds the value."""

    DTYPE = "does not support the dtype"
    NO_SPELLING = "has no plain spelling"
    NO_GUESS = "arguments cannot be guessed"
    NO_KERNEL = "no dense kernel for the device"
    REFUSED = "refuses the inputs"
    FATAL_GUESS = "crashes or hangs on the guessed inputs"
    LOST_WORKER = "lost a worker"


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    """The gravest of these; "not compared" if there is none."""
    return max(verdicts, key=VERDICTS.index, default=VERDICTS[0])


@dataclass(frozen=True)
class TargetReport:
    """A target, and what it ran on."""

    name: str
    device: str  # cpu, cuda, mps
    environment: Environment | None  # None if the target is unavailable
    reason: str | None = None  # why it is
    answer: tuple[Node, ...] = ()  # its kernels, from the source
    saved: bool = False  # its outputs come from a file

    @property
    def available(self) -> bool:
        return self.environment is not None


@dataclass(frozen=True, kw_only=True)
class Difference:
    """How two outputs differ."""

    elements: int
    differing: int = 0  # in bits, with all NaNs equal
    max_ulp: int = 0
    max_abs: float = 0.0
    nonfinite: int = 0  # the sides disagree on being finite, NaN, +inf or -inf; left out of the maxima
    zero_signs: int = 0  # equal but for the sign of a zero
    beyond: int = 0  # outside the tolerance
    max_scaled: float = 0.0  # the largest error over the largest magnitude, which does not explode near zero
    histogram: tuple[int, ...] = ()  # the differing finite elements, by ULP_BINS
    worst_index: int | None = None  # into the flattened output
    mismatch: str | None = None  # the shapes or dtypes, if they do not match

    @property
    def verdict(self) -> Verdict:
        if self.beyond:
            return "beyond tolerance"
        return "within rounding" if self.differing else "identical"


@dataclass(frozen=True, kw_only=True)
class Comparison(Difference):
    """One output of one case, computed in two ways that should agree."""

    axis: Axis
    a: str
    b: str
    case: str
    code: str
    dtype: str
    result_dtype: str
    output: str  # "" for the only one, else "values", "indices", "[0]", "x.grad"
    ordinary: bool  # the inputs hold no special or extreme values
    target: str | None = None  # where both sides ran, unless `a` and `b` are targets
    nearer: tuple[int, int] | None = None  # the elements in which a, and b, is nearer to the reference


@dataclass(frozen=True)
class Cause:
    """A statement that an experiment supports."""

    kind: CauseKind | SettingName
    summary: str  # in two or three words
    text: str  # with the experiment
    device: str | None = None  # whose kernel does it, if that is known
    node: Node | None = None  # the line of that kernel, read from the source


@dataclass(frozen=True)
class Reproduction:
    """A few lines of plain torch that show a difference."""

    code: str
    commands: tuple[str, ...]  # how to run it, saved as repro.py; two if the sides need two processes
    values: tuple[str, str]  # what it printed for a and for b
    shrunk: bool


@dataclass(frozen=True)
class Finding:
    """Differences of one kind, shown by the worst of them."""

    worst: Comparison
    count: int
    targets: tuple[str, ...]  # where it shows
    reproduction: Reproduction | None = None  # None if the finding was not looked into
    causes: tuple[Cause, ...] = ()  # none means unknown
    operators: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # seen to run only in a, only in b
    points: tuple[tuple[float, float], ...] = ()  # a sample of (magnitude, absolute error)


@dataclass(frozen=True)
class Failure:
    """A case that gave no result on a target."""

    target: str
    kind: FailureKind
    case: str
    dtype: str
    message: str
    everywhere: bool = False  # no target ran the case, so the targets agree
    raised: Node | None = None  # the check in PyTorch that made the message


@dataclass(frozen=True)
class SourceNote:
    """Something read from a kernel's source and not measured."""

    kind: TraitKind
    device: str
    text: str
    node: Node


@dataclass(frozen=True, kw_only=True)
class Run(Displayed):
    """All that was found for one operator or expression."""

    op: str
    verdict: Verdict
    ordinary_verdict: Verdict  # leaving out special and extreme values
    verdicts: Mapping[Axis, Verdict]
    dtypes: tuple[str, ...]
    seed: int
    tolerance: str
    cases: int
    calls: tuple[str, ...]  # the code of those cases
    targets: tuple[TargetReport, ...]
    comparisons: tuple[Comparison, ...]
    findings: tuple[Finding, ...]  # the gravest first
    failures: tuple[Failure, ...]
    random: bool  # some results depend on the seed; they are left out of `comparisons`
    seeded: tuple[Comparison, ...]  # those results, between targets that share a generator and a seed
    uninitialised: tuple[str, ...]  # outputs left out because nothing wrote them
    problems: tuple[str, ...]  # why --check fails; empty if it passes
    notices: tuple[str, ...] = ()
    source: Source | None = None
    parting: Node | None = None  # the last step that the devices' trails share
    source_notes: tuple[SourceNote, ...] = ()
    all_nan: tuple[str, ...] = ()  # outputs that are NaN in every element, on some ordinary input
    reference_flaw: str | None = None  # why widening the inputs gives no reference
    thorough: bool = False
    gaps: tuple[str, ...] = ()  # what the verdict does not cover: "cuda", "float16", "the gradients"
    cases_by_target: Mapping[str, int] = field(default_factory=dict)  # in how many each gave a result
    refused: int = 0  # the cases that every target refused, which `cases` leaves out


@dataclass(frozen=True, kw_only=True)
class SweepEntry:
    """What a sweep found for one operator."""

    op: str
    origin: Literal["opinfo", "schema"]
    verdict: Verdict = "not compared"
    cases: int = 0
    worst: Comparison | None = None
    failure: Failure | None = None  # the gravest
    random: bool = False
    uninitialised: bool = False
    skipped: str | None = None  # why nothing ran, in a few fixed words
    detail: str | None = None
    gaps: tuple[str, ...] = ()  # as a run's


@dataclass(frozen=True, kw_only=True)
class Sweep(Displayed):
    """Every operator that matches a pattern, measured briefly."""

    pattern: str
    verdict: Verdict
    dtypes: tuple[str, ...]
    seed: int
    backward: bool
    tolerance: str
    targets: tuple[TargetReport, ...]
    entries: tuple[SweepEntry, ...]  # the gravest first
    counts: Mapping[str, Mapping[str, int]]  # per origin: "ran", and each reason for not running
    verdicts: Mapping[Verdict, int]  # of the operators that ran
    problems: tuple[str, ...]
    interrupted: bool = False
    gaps: tuple[str, ...] = ()  # the unavailable targets, and how many operators were not compared in full
