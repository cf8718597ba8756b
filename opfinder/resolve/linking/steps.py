"""The graph that trails are cut from: steps, and the links between them. Neither depends on a query."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final, NamedTuple

from opfinder.indexers.facts import CallSite, Definition, Derivative, Function, Mark, OperatorEntry
from opfinder.model import Role


class Tier:
    """How far a search must stoop to follow a link."""

    WORK: Final = 0
    MOVEMENT: Final = 1  # views, copies, casts and fills
    PLUMBING: Final = 2  # allocation, checks and shape helpers


class Step:
    """Compared by identity: `Steps` makes one for each thing."""

    __slots__ = (
        "device", "end_line", "fact", "fixed", "generated", "line", "name", "note", "path", "role",
        "undefined",
    )  # fmt: skip

    def __init__(
        self,
        role: Role,
        name: str,
        path: str | None = None,
        line: int = 0,
        fact: Function | OperatorEntry | Definition | Derivative | None = None,
        *,
        generated: bool = False,
        note: str | None = None,
        undefined: bool = False,
        device: str = "",
        fixed: list[Link] | None = None,
    ) -> None:
        self.role, self.name, self.path, self.line, self.fact = role, name, path, line, fact
        self.generated, self.note = generated, note
        self.undefined = undefined  # the source names it, and the index has no definition
        self.device = device  # the only backend that can run it, if there is one
        self.fixed = fixed  # links given at birth, beside any that its fact leads to
        self.end_line: int = getattr(fact, "end_line", 0)

    @property
    def marks(self) -> int:
        return self.fact.marks if isinstance(self.fact, Function) else 0


class Link(NamedTuple):
    step: Step
    flags: int = 0  # of `Use`
    depth: int = 0
    line: int = 0
    branch: int = 0
    inferred: bool = False
    tier: int = Tier.WORK
    role: Role | None = None  # what this link makes of the step: a function is an impl to its operator
    device: str = ""  # the dispatch key, in lower case, that registers the step
    sites: int = 1
    tie: bool = False  # inferred only in which overload it is
    mode: str = ""  # the string argument that selects it


def link_to(
    step: Step,
    call: CallSite,
    *,
    inferred: bool = False,
    tier: int = Tier.WORK,
    flags: int = 0,
    tie: bool = False,
) -> Link:
    return Link(
        step,
        call.flags | flags,
        call.depth,
        call.line,
        call.branch,
        inferred or tie,
        tier,
        tie=tie and not inferred,
    )


_DEVICE_PATHS = (
    ("mps", re.compile(r"/mps/|\.mm$")),
    ("xpu", re.compile(r"/xpu/")),
    ("cuda", re.compile(r"/(?:cuda|cudnn|miopen)/|\.cuh?$")),
    ("cpu", re.compile(r"/(?:cpu|mkl|mkldnn|xnnpack)/|/CPU\w+\.\w+$")),
)


@lru_cache(maxsize=4096)
def device_of_path(path: str) -> str:
    if path.startswith("/"):  # of an extension, whose parent folders say nothing
        path = "/" + "/".join(path.split("/")[-2:])
    return next((device for device, pattern in _DEVICE_PATHS if pattern.search(path)), "")


class Steps:
    """Makes each step once."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, ...], Step] = {}

    def once(self, step: Step) -> Step:
        return self._made.setdefault((step.role, step.name, step.path, step.line), step)

    def function(self, path: str, function: Function) -> Step:
        # One macro use can define several overloads, all on its line.
        key = (function.name, path, function.line, function.marks, function.element_type, *function.params)
        if (step := self._made.get(key)) is None:
            step = self._made[key] = Step(
                _role(function),
                _shown_name(function),
                path,
                function.line,
                function,
                device=device_of_path(path),
            )
        return step

    def operator(self, path: str, entry: OperatorEntry) -> Step:
        return self._made.get(("op", entry.op, path, entry.line)) or self.once(
            Step("op", entry.op, path, entry.line, entry)
        )

    def backward(self, path: str, derivative: Derivative) -> Step:
        return self.once(Step("backward", derivative.node, path, derivative.line, derivative))

    def python(self, path: str, definition: Definition) -> Step:
        return self.once(Step("python", definition.name, path, definition.line, definition))


def _role(function: Function) -> Role:
    if function.marks & (Mark.META | Mark.IMPL):
        return "meta" if function.marks & Mark.META else "impl"
    return "kernel" if function.marks & (Mark.GLOBAL | Mark.FUNCTOR | Mark.JITERATOR) else "helper"


def _shown_name(function: Function) -> str:
    owner = function.scope.rpartition("::")[2]
    return f"{owner}::{function.name}" if function.marks & Mark.METHOD and owner else function.name
