"""The results of a lookup, shared by the Python API, every renderer and the MCP server."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

Role = Literal[
    "python",
    "binding",
    "op",
    "meta",
    "impl",
    "stub",
    "kernel",
    "helper",
    "library",
    "backward",
    "raise",
    "rule",
]
SourceKind = Literal["bundled", "folder", "tarball", "checkout", "fetched", "installed"]
TraitKind = Literal["scalar-branch", "scalar-reciprocal", "vectorized", "parallel", "atomic", "tf32"]
NoteKind = Literal[
    "repeated",  # its children are at another mention
    "undefined",  # the index has no definition of it
    "macro",  # it is the definition of a macro
    "chooses",  # its result picks among its siblings
    "part",  # it computes one of a composite's main operators
    "override",  # one of the methods that a virtual call may reach
    "frame",  # the innermost function of PyTorch's in a traceback
    "caller",  # the function in which a library's call stands
    "candidate",  # another thing that the query may mean
]
ConditionKind = Literal["if", "else", "case"]
# In the order in which a call passes them.
LAYERS = ("autocast", "autograd", "vmap", "functionalize", "meta", "decomposition", "lowering")
# The gravest first.
SupportKind = Literal["missing", "decomposition", "fallback", "cpu only", "composite", "kernel"]


@dataclass(frozen=True)
class Source:
    """The PyTorch source that answers come from."""

    version: str
    kind: SourceKind
    root: Path | None = None  # None for the bundled index, which has no files on disk
    reason: str = ""  # why this source was chosen
    extras: tuple[Path, ...] = ()
    # Of an installed torch, which ships some files, and not where the repository has them.
    shipped_file: Callable[[str], Path | None] | None = field(default=None, compare=False, repr=False)

    def local_file(self, path: str) -> Path | None:
        """The file on disk behind a node's path. Paths in extras are absolute."""
        if Path(path).is_absolute():
            return Path(path)
        if self.shipped_file:
            return self.shipped_file(path)
        return self.root / path if self.root else None


class Trait(NamedTuple):
    """Something in a function's body that bears on its numerics, and the line that shows it."""

    kind: TraitKind
    line: int


class PrintedValue(NamedTuple):
    """An expression that a message prints, and what stood in its place in a paste."""

    expression: str
    value: str


class Place(NamedTuple):
    name: str
    path: str
    line: int


@dataclass(frozen=True, slots=True)
class Node:
    """One step of a trail. `docs/json.md` describes each field."""

    role: Role
    name: str
    path: str | None = None
    line: int | None = None
    url: str | None = None
    devices: tuple[str, ...] = ()
    generated: bool = False
    inferred: bool = False
    children: tuple[Node, ...] = ()
    end_line: int | None = None
    note: str | None = None  # a few words for the reader, such as why the trail ends here
    called_at: int | None = None  # the line of the call, in the parent's file
    condition: str | None = None  # the branch that the call stands in; needs the source on disk
    macro: Place | None = None  # the definition of the macro whose use made this code
    dtypes: tuple[str, ...] = ()
    traits: tuple[Trait, ...] = ()
    main: bool = False  # on the way to the answer; the short terminal view shows only these
    note_kind: NoteKind | None = None  # what the note says, where a program needs to know
    condition_kind: ConditionKind | None = None
    called_elsewhere: bool = False  # the parent also calls it outside the branch in `condition`
    ruled_out: bool = False  # the query's arguments keep its parent from calling it
    values: tuple[PrintedValue, ...] = ()  # of a message; needs the source on disk
    # Of an installed torch:
    file: Path | None = None  # where the wheel has the file
    version: str | None = None  # the earlier release that the line is from
    confirmed: bool = False  # the wheel's library has this function


Identity = tuple[str, str | None, int | None]


def identity(node: Node) -> Identity:
    """The same for every mention of one piece of code."""
    return node.name, node.path, node.line


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node of a trail, parents first."""
    for node in nodes:
        yield node
        yield from walk(node.children)


@dataclass(frozen=True)
class Operator:
    """One overload of an operator, and what its schema says about memory."""

    op: str  # aten::add_.Tensor
    schema: str
    path: str
    line: int
    variants: tuple[str, ...] = ()  # "function", "method"
    python_module: str | None = None  # "nn", "linalg", ...; None for `torch` itself
    dispatch_keys: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()  # arguments that the schema declares as written
    undeclared_writes: tuple[str, ...] = ()
    returns_view: bool = False
    in_place: str | None = None  # the in-place form of this overload
    out: str | None = None  # the out= form of this overload
    generated: bool = False
    binding: Place | None = None  # in a list of methods: the Python or C++ code that defines it by hand
    falls_back: bool = False  # in a list for a device: its kernel there computes on the CPU


class Reason(NamedTuple):
    """A feature of the ranking, and what it adds to the cost of a way."""

    feature: str
    weight: float


class Ranked(NamedTuple):
    """A function that could be the answer, and the features of the way to it. The cheapest is first."""

    node: Node
    reasons: tuple[Reason, ...]

    @property
    def cost(self) -> float:
        return round(sum(reason.weight for reason in self.reasons), 2)


class PastedLine(NamedTuple):
    """A frame of a pasted traceback. Its file is on the machine that ran the job."""

    path: str
    line: int
    function: str
    code: str
    package: str | None  # None for the user's own code


class Failure(NamedTuple):
    """The error that a log was answered for, and what the log says about it."""

    error: str  # its type and first line
    exception: str | None
    rank: int | None
    user_line: PastedLine | None  # the innermost frame outside PyTorch
    operator: str | None
    wrappers: tuple[str, ...]  # the types of the exceptions that carried it, outermost first
    others: tuple[str, ...]  # the log's other errors
    command: str | None  # an `opfinder run` command that would tell more
    command_tells: str | None
    why: tuple[Ranked, ...] = ()  # if it was asked for; here the highest sum of weights is first


class Displayed:
    """A result that IPython and Jupyter show as its report."""

    def report(self) -> str:
        """What the command prints for this result, as plain text."""
        # By name, since the views are a higher layer, and a lookup that prints nothing must not load them.
        text: str = import_module("opfinder.render.notebook").report_text(self)
        return text

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(self.report())


@dataclass(frozen=True)
class Answer(Displayed):
    """Where a query is implemented. `docs/json.md` describes each field."""

    query: str  # of a log, only the line of its error
    source: Source
    answer: Mapping[str, tuple[Node, ...]]  # per device: the code that does the work, best first
    nodes: tuple[Node, ...]  # the whole trail; the first node is where the call enters
    operators: tuple[Operator, ...] = ()  # the overloads that the query names, the one taken first
    reached_from: tuple[str, ...] = ()  # for a stub or C++ function: the operators that reach it
    notes: tuple[str, ...] = ()
    raised: tuple[Node, ...] = ()  # for a message: the lines that can have made it, the likeliest first
    failure: Failure | None = None  # for a message: the error that was answered
    file: str | None = None  # for a path: the file. `operators` then has those that it implements
    is_device_specific: bool = True  # False for code that is no kernel, and the same on every device
    why: Mapping[str, tuple[Ranked, ...]] = field(default_factory=dict)  # per device, if it was asked for
    layers: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)  # by `LAYERS`, if asked for
    compiled: str | None = None  # with the layers: what torch.compile does with the operator
    # Per device that was asked for, the operators on the call's way that have no kernel, or run on the CPU.
    unsupported: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    falls_back: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    is_search: bool = False  # nothing has the query's name; `nodes` has what a search for its words found

    @property
    def best(self) -> tuple[Node, ...]:
        """The line that made a message, or else each device's first hit, or else where the call enters."""
        return self.raised[:1] or tuple(nodes[0] for nodes in self.answer.values() if nodes) or self.nodes[:1]


@dataclass(frozen=True)
class Support:
    """How a device serves one operator."""

    op: str
    kind: SupportKind
    node: Node | None = None  # its kernel, composite, fallback or decomposition
    needs: tuple[str, ...] = ()  # the operators to implement for it: itself, its out= form, or those it calls


class NamedTest(NamedTuple):
    """An OpInfo entry or a test function."""

    name: str
    path: str
    line: int
    calls: str = ""  # the operator, function or class by which it reaches the change; empty if it changed
    inferred: bool = False  # that it calls this: a method's receiver is unknown, or the name is a string


@dataclass(frozen=True, kw_only=True)
class Affected:
    """What a change can reach, and the tests for it. Each list has the nearest first."""

    source: Source
    base: str | None = None  # the commit that the checkout was compared with
    functions: tuple[Node, ...] = ()  # those that changed
    operators: tuple[str, ...] = ()
    python: tuple[str, ...] = ()  # the public Python functions that reach them
    opinfos: tuple[NamedTest, ...] = ()
    tests: tuple[NamedTest, ...] = ()
    commands: tuple[str, ...] = ()
    is_broad: bool = False  # so much uses it that the lists hold only the nearest
    notes: tuple[str, ...] = ()
