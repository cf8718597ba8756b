"""What the check of a script found. `docs/run-json.md` describes each field."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from opfinder.kernels.results import Cause, Reproduction, TargetReport, Verdict
from opfinder.model import Node, Source

Phase = Literal["forward", "backward", "optimizer"]
SiteKind = Literal["nonfinite", "own", "precision", "amplified"]
EndingKind = Literal["exception", "exit", "crash", "timeout", "interrupt"]


@dataclass(frozen=True)
class Place:
    """Where a call is made. In the backward phase, that is where its forward call was made."""

    module: str | None = None  # its path below the outermost module, which is ""; None outside any module
    module_type: str | None = None
    path: str | None = None  # the innermost line of the user's own code
    line: int | None = None
    library_path: str | None = None  # the innermost line of a library other than torch, if that is nearer
    library_line: int | None = None


@dataclass(frozen=True, kw_only=True)
class Site(Place):
    """One operator call of a script, and what is wrong with it."""

    op: str
    phase: Phase
    step: int
    call: int  # how many calls came before it
    node: str | None = None  # the autograd node, in the backward phase
    device: str = "cpu"
    dtype: str = ""
    kind: SiteKind | None = None  # None for a difference that is only rounding
    text: str = ""  # what was measured
    error: float | None = None  # relative to the size of the result
    target: str | None = None  # the one that is at fault, if that is known
    is_compiled: bool = False  # it was found under torch.compile
    fused_kernel: str | None = None  # the generated kernel that holds the call, under torch.compile
    fused_operators: tuple[str, ...] = ()  # all that this kernel holds
    source_line: str | None = None  # the text at `path` and `line`
    answer: tuple[Node, ...] = ()  # the operator's kernels, from the source
    causes: tuple[Cause, ...] = ()
    reproduction: Reproduction | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """The same for this call in every step."""
        return self.op, self.module, self.path, self.line, self.library_line, self.phase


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


@dataclass(frozen=True, kw_only=True)
class Observations:
    """What watching the calls showed, so far."""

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
    result_error: float | None = None  # the largest relative error that reached a result
    notes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()  # what was asked for and did not happen

    @property
    def unchecked(self) -> int:
        """How many calls could not be checked in full."""
        return sum(self.unchecked_reasons.values())


@dataclass(frozen=True, kw_only=True)
class ScriptRun(Observations):
    """All that was found for one script, or for one block of code."""

    script: str
    arguments: tuple[str, ...] = ()
    targets: tuple[TargetReport, ...]
    verdict: Verdict
    problems: tuple[str, ...] = ()  # why --check fails; empty if it passes
    ending: Ending | None = None
    source: Source | None = None
