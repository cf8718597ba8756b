"""What the check of a script found. `docs/run-json.md` describes each field."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from opfinder.kernels.results import Cause, Reproduction, TargetReport
from opfinder.model import Displayed, Node, Source
from opfinder.runtime.places import CallSite
from opfinder.runtime.places import Operand as Operand

DRAWS = "a draw of random numbers"  # the reason for an unchecked call that is never a gap

SiteKind = Literal["nonfinite", "own", "precision", "amplified", "raised", "gradient", "growth", "wrapped"]
EndingKind = Literal["exception", "exit", "crash", "timeout", "interrupt"]
ScriptVerdict = Literal["not compared", "identical", "within rounding", "beyond tolerance", "incomplete"]


@dataclass(frozen=True)
class Remedy:
    """A change that was tried on the job's own values, and removed the fault."""

    change: str
    before: str
    after: str


@dataclass(frozen=True, kw_only=True)
class Site(CallSite):
    """One operator call of a script, and what is wrong with it."""

    rank: int | None = None
    kind: SiteKind | None = None  # None for a difference that is only rounding
    charge: str = "differs"  # what follows the operator's name in a heading
    text: str = ""  # what was measured
    error: float | None = None  # relative to the size of the result
    target: str | None = None  # the one that is at fault, if that is known
    is_compiled: bool = False  # it was found under torch.compile
    fused_kernel: str | None = None  # the generated kernel that holds the call, under torch.compile
    fused_operators: tuple[str, ...] = ()  # all that this kernel holds
    source_line: str | None = None  # the text at `path` and `line`
    operands: tuple[Operand, ...] = ()  # of a call that raised
    rule: str | None = None  # the message of the check that it broke
    check: Node | None = None  # and the line of PyTorch that has that check
    answer: tuple[Node, ...] = ()  # the operator's kernels, from the source
    causes: tuple[Cause, ...] = ()
    remedy: Remedy | None = None
    reproduction: Reproduction | None = None
    spread: tuple[CallSite, ...] = ()  # some of the calls that carried a NaN on to `reaches`
    reaches: str | None = None
    magnitudes: tuple[tuple[int, float], ...] = ()  # by step, where growth is the cause


@dataclass(frozen=True, kw_only=True)
class Layer:
    """The errors of the calls that one module makes itself. All are relative."""

    module: str | None
    module_type: str | None
    calls: int = 0
    own_error: float = 0.0  # the largest of a call, on the same inputs
    error: float = 0.0  # the largest in the forward phase, with what it inherits
    share: float = 0.0  # an estimate of its part in the error of the script's result


@dataclass(frozen=True)
class Ending:
    """Why the script did not run to its end."""

    kind: EndingKind
    message: str


@dataclass(frozen=True)
class Process:
    """A watched process that called an operator."""

    pid: int
    rank: int | None
    calls: int
    is_loader: bool = False  # it is a DataLoader's worker


@dataclass(frozen=True, kw_only=True)
class ScriptRun(Displayed):
    """All that was found for one job, or for one block of code."""

    script: str
    verdict: ScriptVerdict
    arguments: tuple[str, ...] = ()  # without their values
    targets: tuple[TargetReport, ...]
    processes: tuple[Process, ...] = ()
    calls: int = 0  # without views and allocations
    compared: int = 0  # with another target
    steps: int = 0
    operators: Mapping[str, int] = field(default_factory=dict)  # how often each ran, with views
    dtypes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of each operator's tensors
    unseen: tuple[str, ...] = ()  # work whose operators are not in `operators`, as "the inside of cond"
    unchecked_reasons: Mapping[str, int] = field(default_factory=dict)
    first_difference: Site | None = None
    culprit: Site | None = None
    findings: tuple[Site, ...] = ()  # the culprit first
    layers: tuple[Layer, ...] = ()  # in the order in which they first ran
    result_error: float | None = None  # the largest relative error that reached a result or a gradient
    gradient_error: float | None = None  # the largest of a gradient alone
    notes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()  # work that matters and was not seen or not compared
    problems: tuple[str, ...] = ()  # why --check fails; empty if it passes
    ending: Ending | None = None
    source: Source | None = None

    @property
    def unchecked(self) -> int:
        """How many calls could not be checked in full."""
        return sum(self.unchecked_reasons.values())
