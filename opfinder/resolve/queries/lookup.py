"""Finds what a Python or operator name stands for: the steps at which its trail starts."""

from __future__ import annotations

from dataclasses import dataclass, field

from opfinder.aten.names import base_name
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import TENSOR
from opfinder.indexers.facts import OperatorEntry
from opfinder.resolve.linking.bindings import Arguments, Bound, taken
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.plumbing import operator_tier
from opfinder.resolve.linking.python_names import EXTENSION, METHODS, TENSOR_CLASS, Compiled, Meaning, Written
from opfinder.resolve.linking.steps import Link, Step, Tier
from opfinder.resolve.linking.words import Intent, words_of
from opfinder.resolve.queries.expression import PythonName, Special

# What a name can be short for, likeliest first.
HOMES = (
    "torch",
    "torch.nn.functional",
    "torch.Tensor",
    "torch.nn",
    "torch.optim",
    "torch.linalg",
    "torch.special",
    "torch.fft",
    "torch.nn.init",
)
_NICKNAMES = {
    "F": "torch.nn.functional",
    "f": "torch.nn.functional",
    "th": "torch",
    "aten": "torch.ops.aten",
    "pytorch": "torch",
}
_OTHER_LIBRARIES = frozenset(
    """np numpy tf tensorflow keras jax jnp cupy cp scipy math pd pandas torchvision""".split()
)
_NAMESPACES = ("torch", "nn", "F", "optim", "aten", "_VF", "_C")  # any other first name may be a variable
_TENSOR_NAMES = ("torch.tensor", "torch.FloatTensor", "torch.LongTensor", "torch.cuda.FloatTensor")


@dataclass
class Start:
    """Where a trail starts, and what the query says about it."""

    roots: list[Step]
    intent: Intent = field(default_factory=Intent)
    tier: int = Tier.WORK
    operators: list[Step] = field(default_factory=list)  # the overloads of the name, the one taken first
    notes: list[str] = field(default_factory=list)
    is_internal: bool = False  # a stub or C++ function, whose callers are part of the answer
    specific: list[Step] = field(default_factory=list)  # the roots whose callers count, if not all
    is_sparse: bool = False
    device: str = ""  # one that the query itself names


class Lookup:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def special(self, query: Special) -> Start | None:
        start = self._meant(self._graph.python.tensor_member(query.method), query.arguments)
        if not start and query.method.startswith("__i"):  # Python falls back from `@=` to `@`
            return self.special(query._replace(method="__" + query.method[3:]))
        return start and _hinted(start, query.hints)

    def python(self, query: PythonName) -> Start | None:
        start = self._qualified(query) if "." in query.name else self._bare(query)
        return start and _hinted(start, query.hints)

    def operator(self, name: str, overload: str | None, arguments: Arguments | None = None) -> Start | None:
        dispatcher = self._graph.dispatcher
        overloads = dispatcher.overloads(name) + dispatcher.generated_overloads(name)
        exact = name if overload in (None, "", "default") else f"{name}.{overload}"
        chosen = [step for step in overloads if step.name == exact and not arguments]
        if not chosen and not overload:
            chosen = taken(overloads, arguments, False)[:1]
        return _operator_start(chosen, chosen, overloads) if chosen else None

    def _bare(self, query: PythonName) -> Start | None:
        """An operator's name means the operator, by its Python binding if it has one."""
        entries = self._graph.catalog.entries[f"aten::{query.name}"]
        modules = dict.fromkeys(entry.python_module for _, entry in entries if entry.python_module)
        for home in (
            (*(f"torch._C._{module}" for module in modules), "torch", "torch.Tensor") if entries else HOMES
        ):
            if start := self._dotted(f"{home}.{query.name}", query):
                return start
        others = (
            []
            if entries
            else [op for op in self._graph.catalog.entries.names() if op.endswith(f"::{query.name}")]
        )
        return self.operator(next(iter(others), f"aten::{query.name}"), None, query.arguments)

    def _qualified(self, query: PythonName) -> Start | None:
        first, _, rest = query.name.partition(".")
        owner, _, last = query.name.rpartition(".")
        if not first:
            return self._method(last, query)
        if first in _OTHER_LIBRARIES:
            return None
        full = f"{_NICKNAMES[first]}.{rest}" if first in _NICKNAMES else self._completed(first, rest)
        if start := full and self._dotted(full, query):
            return start
        if self._graph.catalog.entries[f"aten::{first}"] and (start := self.operator(f"aten::{first}", rest)):
            return start  # `div.Tensor`
        if (first not in _NAMESPACES or owner in _TENSOR_NAMES) and (start := self._method(last, query)):
            return start
        # An operator asked for in a namespace that lacks it is still that operator.
        home = full.rpartition(".")[0]
        if home in (*HOMES[:3], "") and (start := self.operator(f"aten::{last}", None, query.arguments)):
            start.notes.append(f"{query.name} does not exist in Python; this is the operator aten::{last}")
            return start
        return None

    def _completed(self, first: str, rest: str) -> str:
        """`nn.Linear` in full; empty if the first name is only a variable."""
        for home in ("", "torch.", "torch.nn.", "torch.optim."):
            for meaning in self._graph.names.lookup(home + first)[:1]:
                target = meaning.target
                if (
                    target.definition.kind in ("module", "class")
                    if isinstance(target, Written)
                    else not target.name
                ):
                    return f"{home}{first}.{rest}"
        return ""

    def _method(self, name: str, query: PythonName) -> Start | None:
        arguments = query.arguments and query.arguments._replace(kinds=[TENSOR, *query.arguments.kinds])
        return self._meant(self._graph.python.tensor_member(name), arguments, query.assigning)

    def _dotted(self, name: str, query: PythonName) -> Start | None:
        start = self._meant(self._graph.names.lookup(name), query.arguments, query.assigning)
        owner, _, last = name.rpartition(".")
        if not start and owner == "torch._C":  # a compiled class, which `lookup` takes for its namespace
            start = self._meant([Meaning(Compiled(EXTENSION, last))], None)
        if start:
            start.intent = Intent(start.intent.words | words_of(last))
        return start

    def _meant(
        self, meanings: list[Meaning], arguments: Arguments | None, assigning: bool = False
    ) -> Start | None:
        starts = [
            self._written(target)
            if isinstance(target, Written)
            else self._compiled(target, arguments, assigning)
            for target, _ in meanings
        ]
        if not starts or not (start := starts[0]):
            return None
        links = [
            Link(root, depth=turn) for turn, one in enumerate(filter(None, starts)) for root in one.roots
        ]
        for path, alias in reversed(meanings[0].aliases):
            step = Step("python", alias.name, path, alias.line, fixed=links)
            step.end_line = alias.end_line
            start.roots, links = [step], [Link(step)]
        return start

    def _written(self, target: Written) -> Start | None:
        if target.definition.kind == "module":
            return None
        name = target.definition.name.rpartition(".")[2]
        start = Start([self._graph.steps.python(*target)], Intent(words_of(name)))
        if target.definition.name == TENSOR_CLASS:
            start.notes.append(
                "most of its methods are C++ bindings; to list them run: opfinder ops --methods"
            )
        return start

    def _compiled(self, target: Compiled, arguments: Arguments | None, assigning: bool) -> Start | None:
        if not target.name:
            return None
        bound: Bound = self._graph.bindings.bound(target, arguments, assigning)
        bound = bound._replace(taken=bound.taken[:1], others=bound.taken[1:] if arguments else bound.others)
        entry = self._graph.bindings.entry(target, bound)
        if not entry and not bound.taken:
            return None
        start = _operator_start([entry] if entry else bound.taken, bound.taken, bound.overloads)
        if bound.binding:
            start.tier = max(
                start.tier, Tier.MOVEMENT if target.owner == METHODS and not bound.taken else Tier.WORK
            )
            start.intent = Intent(words_of(target.name))
            if entry and entry.fixed and not self._calls(bound.binding, f"aten::{bound.name}"):
                entry.fixed = [link._replace(inferred=True) for link in entry.fixed]
        if bound.row and target.name == f"sp{bound.name}":  # sparse BLAS names its routines so
            start.is_sparse = True
        return start

    def _calls(self, function: Step, operator: str, hops: int = 3) -> bool:
        """Whether a hand-written binding's body, or a helper's, shows the call of its operator."""
        callees = [link.step for link in self._graph.links(function, "")]
        return any(step.name.partition(".")[0] == operator for step in callees) or any(
            hops
            and step.role == "helper"
            and step.path == function.path
            and self._calls(step, operator, hops - 1)
            for step in callees
        )


def _operator_start(roots: list[Step], chosen: list[Step], overloads: list[Step]) -> Start:
    start = Start(roots, operators=[*chosen, *(step for step in overloads if step not in chosen)])
    for step in chosen[:1]:
        start.intent = Intent(words_of(base_name(step.name)))
        start.is_sparse = base_name(step.name).lstrip("_").startswith("sparse")
        if isinstance(entry := step.fact, OperatorEntry):
            # Working out sizes and strides is all that a view does.
            is_view = entry.dispatch and parse_schema(entry.schema).returns_view
            start.tier = Tier.PLUMBING if is_view else operator_tier(entry)
    return start


def _hinted(start: Start, hints: tuple[str, ...]) -> Start:
    words = frozenset(word for hint in hints if len(hint) < 30 for word in words_of(hint))
    start.intent = start.intent._replace(hints=words)
    return start
