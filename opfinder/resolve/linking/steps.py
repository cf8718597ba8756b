"""The graph that trails are cut from: steps, and the links between them. Neither depends on a query."""

from __future__ import annotations

from typing import Final, Literal, NamedTuple

from opfinder.indexers.facts import CallSite, Definition, Derivative, Function, Mark, OperatorEntry, last_name
from opfinder.model import Role
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.values import Surprise

# How a call passes its arguments. To an operator: `add(x, y)`, `x.add(y)`, `add_out(out, x, y)`,
# `add_outf(x, y, out)`, or as Python's `torch.add` does. To other code: to a `member` of an object, or to
# the `instance` of a class.
CallForm = Literal["function", "method", "out", "outf", "python", "member", "instance"]


class Tier:
    """How much a callee has to do with computing a result. A search tries the lower tiers first."""

    WORK: Final = 0
    MOVEMENT: Final = 1  # views, copies, casts and fills
    PLUMBING: Final = 2  # allocation, checks and shape helpers


class TrailStep:
    """A function, operator, stub or library call. Compared by identity: `Steps` makes one for each thing.

    At most one of `function`, `entry`, `definition` and `derivative` is set: the fact that it stands for.
    """

    __slots__ = (
        "definition", "derivative", "device", "end_line", "entry", "function", "generated", "known_links",
        "line", "marks", "name", "note", "path", "role", "undefined",
    )  # fmt: skip

    def __init__(
        self,
        role: Role,
        name: str,
        path: str | None = None,
        line: int = 0,
        *,
        end_line: int = 0,
        function: Function | None = None,
        entry: OperatorEntry | None = None,
        definition: Definition | None = None,
        derivative: Derivative | None = None,
        generated: bool = False,
        undefined: bool = False,
        note: str | None = None,
        device: str = "",
        known_links: list[Link] | None = None,
    ) -> None:
        self.role = role
        self.name = name
        self.path = path
        self.line = line
        self.end_line = end_line
        self.function = function
        self.entry = entry
        self.definition = definition
        self.derivative = derivative
        self.marks = function.marks if function else 0
        self.generated = generated
        self.undefined = undefined  # the source names it, and the index has no definition
        self.note = note
        self.device = device  # the only backend that can run it, if there is one
        self.known_links = known_links or []  # those that no body shows, such as a generated binding's

    @property
    def own_name(self) -> str:
        """The name without its Python module."""
        if self.role != "python":
            return self.name
        owner, _, name = self.name.rpartition(".")
        return f"{last_name(owner)}.{name}" if last_name(owner).lstrip("_")[:1].isupper() else name

    @property
    def is_dispatched(self) -> bool:
        """Whether it is an operator or a stub, which leads to another function on each device."""
        return self.role == "op" or self.role == "stub"


class Link(NamedTuple):
    """A call of a step, or the dispatcher's choice of it."""

    step: TrailStep
    flags: int = 0  # of `Use`
    depth: int = 0  # the number of open branches around the call
    line: int = 0  # of the call
    branch: int = 0
    inferred: bool = False
    tier: int = Tier.WORK
    role: Role | None = None  # what this link makes of the step: a function is an impl to its operator
    device: str = ""  # the dispatch key, in lower case, that registers the step
    sites: int = 1  # the number of likely calls that it stands for
    tie: bool = False  # inferred only in which overload it is
    site: CallSite | None = None
    form: CallForm = "function"
    surprise: int = Surprise.NONE  # that a call takes it
    is_for_other_dtype: bool = False  # the version of a function for another dtype than float32
    is_override: bool = False  # one of the methods that a virtual call may reach

    @property
    def is_call(self) -> bool:
        """False where the dispatcher, a stub or a binding leads to the step."""
        return self.line != 0

    @property
    def is_guess(self) -> bool:
        """Whether the callee itself is inferred, and not only its overload."""
        return self.inferred and not self.tie


def link_to(
    step: TrailStep,
    call: CallSite,
    *,
    inferred: bool = False,
    tier: int = Tier.WORK,
    flags: int = 0,
    tie: bool = False,
    form: CallForm = "function",
) -> Link:
    """The link that a call makes. `tie` says that several overloads fit it equally."""
    return Link(
        step,
        flags=call.flags | flags,
        line=call.line,
        branch=call.branch,
        inferred=inferred or tie,
        tier=tier,
        tie=tie and not inferred,
        site=call,
        form=form,
    )


class Steps:
    """Makes each step once."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, ...], TrailStep] = {}

    def once(self, step: TrailStep) -> TrailStep:
        """The first step that was made with this role, name and place."""
        return self._made.setdefault((step.role, step.name, step.path, step.line), step)

    def function(self, path: str, function: Function) -> TrailStep:
        # One macro use can define several overloads, all on its line.
        key = (function.name, path, function.line, function.marks, function.element_type, *function.params)
        if key not in self._made:
            self._made[key] = TrailStep(
                _role(function),
                _shown_name(function),
                path,
                function.line,
                end_line=function.end_line,
                function=function,
                device=device_of_path(path),
            )
        return self._made[key]

    def operator(self, path: str, entry: OperatorEntry) -> TrailStep:
        made = self._made.get(("op", entry.op, path, entry.line))
        return made or self.once(TrailStep("op", entry.op, path, entry.line, entry=entry))

    def backward(self, path: str, derivative: Derivative) -> TrailStep:
        return self.once(TrailStep("backward", derivative.node, path, derivative.line, derivative=derivative))

    def python(self, path: str, definition: Definition) -> TrailStep:
        line, end_line = definition.line, definition.end_line
        return self.once(
            TrailStep("python", definition.name, path, line, end_line=end_line, definition=definition)
        )


def _role(function: Function) -> Role:
    if function.marks & Mark.META:
        return "meta"
    if function.marks & Mark.IMPL:
        return "impl"
    if function.marks & Mark.BOUND_LAMBDA:
        return "binding"
    return "kernel" if function.marks & (Mark.GLOBAL | Mark.FUNCTOR | Mark.JITERATOR) else "helper"


def _shown_name(function: Function) -> str:
    owner = last_name(function.scope)
    return f"{owner}::{function.name}" if function.marks & Mark.METHOD and owner else function.name
