"""Finds what a Python name or operator stands for: the steps at which its trail starts."""

from __future__ import annotations

from opfinder.aten.names import OpName, aten_op
from opfinder.aten.python_api import NAMESPACES, NICKNAMES, TENSOR_NAMESPACE
from opfinder.aten.python_syntax import AUGMENTED_METHODS
from opfinder.aten.value_kinds import TENSOR
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.overloads import Arguments
from opfinder.resolve.linking.python_names import (
    EXTENSION,
    METHODS,
    TENSOR_CLASS,
    CompiledName,
    Meaning,
    WrittenName,
    scope_of,
)
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.queries.expression import PythonName, SpecialMethod
from opfinder.resolve.queries.operator_lookup import find_operator, operator_start
from opfinder.resolve.queries.start import QueryWords, Start
from opfinder.resolve.words import words_of

# Operators have their own name in these, so people mix them up.
_MAIN_HOMES = ("torch", NICKNAMES["F"], TENSOR_NAMESPACE.path)
# What a bare name can be short for, likeliest first.
_HOMES = tuple(
    dict.fromkeys(
        [*_MAIN_HOMES, "torch.nn", "torch.optim", *(home.path for home in NAMESPACES), "torch.nn.init"]
    )
)
_NICKNAMES = {**NICKNAMES, "f": NICKNAMES["F"], "th": "torch", "pytorch": "torch"}
_OTHER_LIBRARIES = frozenset(
    """np numpy tf tensorflow keras jax jnp cupy cp scipy math pd pandas torchvision""".split()
)
_NEVER_VARIABLES = ("torch", "nn", "F", "optim", "aten", "_VF", "_C")
_TENSOR_NAMES = ("torch.tensor", "torch.FloatTensor", "torch.LongTensor", "torch.cuda.FloatTensor")
_LONGEST_MODE = 29  # a longer string is data, and names no branch
_DEEPEST_BINDING_HELPER = 3


class PythonLookup:
    """Looks up names as people write them: in full, bare, by a nickname or on a variable."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def special_method(self, query: SpecialMethod) -> Start | None:
        start = self._start_at(self._graph.names.tensor_member(query.method), query.arguments)
        if not start and query.method in AUGMENTED_METHODS:  # Python falls back from `@=` to `@`
            return self.special_method(query._replace(method="__" + query.method.removeprefix("__i")))
        return start and _with_argument_words(start, query.modes)

    def name(self, query: PythonName) -> Start | None:
        start = self._qualified(query) if "." in query.name else self._bare(query)
        return start and _with_argument_words(start, query.modes)

    def _bare(self, query: PythonName) -> Start | None:
        """An operator's name means the operator, by its Python binding if it has one."""
        op = aten_op(query.name)
        entries = self._graph.catalog.entries[op.packet] or self._graph.catalog.autogen[op.packet]
        modules = dict.fromkeys(entry.python_module for _, entry in entries if entry.python_module)
        compiled_homes = (*(f"torch._C._{module}" for module in modules), "torch", TENSOR_NAMESPACE.path)
        for home in compiled_homes if entries else _HOMES:
            if start := self._dotted(f"{home}.{query.name}", query):
                return start
        if not entries:
            packets = self._graph.catalog.entries.names()
            op = next((OpName.parse(name) for name in packets if name.endswith(f"::{query.name}")), op)
        return find_operator(self._graph, op, query.arguments)

    def _qualified(self, query: PythonName) -> Start | None:
        first, _, rest = query.name.partition(".")
        owner, _, last = query.name.rpartition(".")
        if not first:
            return self._method(last, query)
        if first in _OTHER_LIBRARIES:
            return None
        full = f"{_NICKNAMES[first]}.{rest}" if first in _NICKNAMES else self._completed(first, rest)
        if full and (start := self._dotted(full, query)):
            return start
        overload = OpName.parse(query.name)  # `div.Tensor`
        if self._graph.catalog.entries[overload.packet] and (start := find_operator(self._graph, overload)):
            return start
        if (first not in _NEVER_VARIABLES or owner in _TENSOR_NAMES) and (start := self._method(last, query)):
            return start
        # An operator asked for in a namespace that lacks it is still that operator.
        op = aten_op(last)
        if scope_of(full) in (*_MAIN_HOMES, "") and (
            start := find_operator(self._graph, op, query.arguments)
        ):
            start.notes.append(f"{query.name} does not exist in Python; this is the operator {op}")
            return start
        return None

    def _completed(self, first: str, rest: str) -> str:
        """`optim.SGD` in full; empty if the first name is only a variable."""
        for home in ("", "torch.", "torch.nn.", "torch.optim."):
            meanings = self._graph.names.lookup(home + first)
            if meanings and _is_namespace(meanings[0].target):
                return f"{home}{first}.{rest}"
        return ""

    def _method(self, name: str, query: PythonName) -> Start | None:
        arguments = query.arguments and query.arguments._replace(kinds=[TENSOR, *query.arguments.kinds])
        return self._start_at(self._graph.names.tensor_member(name), arguments, query.assigning)

    def _dotted(self, name: str, query: PythonName) -> Start | None:
        start = self._start_at(self._graph.names.lookup(name), query.arguments, query.assigning)
        owner, _, last = name.rpartition(".")
        if not start and owner == "torch._C":  # a compiled class, which `lookup` takes for its namespace
            start = self._start_at([Meaning(CompiledName(EXTENSION, last))], None)
        if start:
            start.words = QueryWords(start.words.name | words_of(last))
        return start

    def _start_at(
        self, meanings: list[Meaning], arguments: Arguments | None, assigning: bool = False
    ) -> Start | None:
        """The start at the first meaning, under the aliases that led to it. They lead to the others too."""
        starts = [
            self._written(target)
            if isinstance(target, WrittenName)
            else self._compiled(target, arguments, assigning)
            for target, _ in meanings
        ]
        if not starts or not (start := starts[0]):
            return None
        found = enumerate(filter(None, starts))
        links = [Link(root, depth=position) for position, one in found for root in one.roots]
        for path, alias in reversed(meanings[0].aliases):
            step = TrailStep(
                "python", alias.name, path, alias.line, end_line=alias.end_line, known_links=links
            )
            start.roots, links = [step], [Link(step)]
        return start

    def _written(self, target: WrittenName) -> Start | None:
        definition = target.definition
        if definition.kind == "module":
            return None
        start = Start([self._graph.steps.python(*target)], QueryWords(words_of(last_name(definition.name))))
        if definition.name == TENSOR_CLASS:
            start.notes.append(
                "most of its methods are C++ bindings; to list them run: opfinder ops --methods"
            )
        return start

    def _compiled(self, target: CompiledName, arguments: Arguments | None, assigning: bool) -> Start | None:
        if not target.name:
            return None
        bound = self._graph.bindings.bound(target, arguments, assigning)
        bound = bound._replace(taken=bound.taken[:1], others=bound.taken[1:] if arguments else bound.others)
        entry = self._graph.bindings.entry(target, bound)
        if not entry and not bound.taken:
            return None
        start = operator_start([entry] if entry else bound.taken, bound.taken, bound.overloads)
        if bound.binding:
            if target.owner == METHODS and not bound.taken:
                start.tier = max(start.tier, Tier.MOVEMENT)
            start.words = QueryWords(words_of(target.name))
            if entry and entry.known_links and not self._calls(bound.binding, aten_op(bound.name)):
                entry.known_links = [link._replace(inferred=True) for link in entry.known_links]
        return start

    def _calls(self, function: TrailStep, op: OpName, depth: int = 0) -> bool:
        """Whether a hand-written binding's body, or a helper's, shows the call of its operator."""
        callees = [link.step for link in self._graph.links(function)]
        if any(step.role == "op" and OpName.parse(step.name).packet == op.packet for step in callees):
            return True
        helpers = [step for step in callees if step.role == "helper" and step.path == function.path]
        return depth < _DEEPEST_BINDING_HELPER and any(self._calls(step, op, depth + 1) for step in helpers)


def _is_namespace(target: WrittenName | CompiledName) -> bool:
    return (
        target.definition.kind in ("module", "class") if isinstance(target, WrittenName) else not target.name
    )


def _with_argument_words(start: Start, modes: tuple[str, ...]) -> Start:
    words = frozenset(word for mode in modes if len(mode) <= _LONGEST_MODE for word in words_of(mode))
    start.words = start.words._replace(arguments=words)
    return start
