"""Finds what a Python name or operator stands for: the steps at which its trail starts."""

from __future__ import annotations

from collections.abc import Sequence

from opfinder.aten.names import OpName, aten_op
from opfinder.aten.python_api import NAMESPACES, NICKNAMES, TENSOR_NAMESPACE, suggested_by
from opfinder.aten.python_syntax import AUGMENTED_METHODS
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_names import (
    EXTENSION,
    CompiledName,
    Meaning,
    WrittenName,
    is_written,
    scope_of,
)
from opfinder.resolve.queries.arguments import WrittenCall
from opfinder.resolve.queries.expression import PythonName, SpecialMethod
from opfinder.resolve.queries.operator_lookup import find_operator
from opfinder.resolve.queries.python_starts import start_at
from opfinder.resolve.queries.start import Instance, QueryWords, Start
from opfinder.resolve.queries.unplaced import is_obscure, members_named, receiver_words, top_level_named
from opfinder.resolve.words import is_dimension, words_of

# Operators have their own name in these, so people mix them up.
_MAIN_HOMES = ("torch", NICKNAMES["F"], TENSOR_NAMESPACE.path)
# What a bare name can be short for, likeliest first.
_HOMES = tuple(
    dict.fromkeys(
        [*_MAIN_HOMES, "torch.nn", "torch.optim", *(home.path for home in NAMESPACES), "torch.nn.init"]
    )
)
_NICKNAMES = {
    **NICKNAMES,
    "f": NICKNAMES["F"],
    "th": "torch",
    "pytorch": "torch",
    "dist": "torch.distributed",
    "mp": "torch.multiprocessing",
    "DDP": "torch.nn.parallel.DistributedDataParallel",
    "FSDP": "torch.distributed.fsdp.FullyShardedDataParallel",
}
# The packages whose submodules people import by their last name: `from torch.backends import cudnn`.
_PACKAGES = ("", "torch.", "torch.nn.", "torch.optim.", "torch.utils.", "torch.backends.", "torch.nn.utils.")
_OTHER_LIBRARIES = frozenset("""np numpy tf tensorflow keras jax jnp cupy cp scipy math pd pandas""".split())
_NEVER_VARIABLES = ("torch", "nn", "F", "optim", "aten", "_VF", "_C")
_PYTHON_OPERATORS = {"torch.ops.prims": "torch._prims", "torch.ops.higher_order": "torch._higher_order_ops"}
_MOST_CANDIDATES = 16


class PythonLookup:
    """Looks up names as people write them: in full, bare, by a nickname or on a variable."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def special_method(self, query: SpecialMethod) -> Start | None:
        start = start_at(self._graph, self._graph.names.tensor_member(query.method), query.call)
        if not start and query.method in AUGMENTED_METHODS:  # Python falls back from `@=` to `@`
            return self.special_method(query._replace(method="__" + query.method.removeprefix("__i")))
        if start:
            start.words = start.words._replace(arguments=frozenset(query.operators))
        return start

    def name(self, query: PythonName) -> Start | None:
        """A name in the places where PyTorch's public names usually are, or a member of a variable."""
        if query.name in _NICKNAMES:
            query = query._replace(name=_NICKNAMES[query.name])
        start = self._qualified(query) if "." in query.name else self._bare(query)
        if start and query.is_called and not query.call.given.then:
            start.shows_constructor = True
        if start and 0 < query.call.list_length <= 3 and not any(map(is_dimension, start.words.name)):
            start.words = start.words._replace(dimension=frozenset({f"{query.call.list_length}d"}))
        return start

    def module(self, name: str) -> Start | None:
        """A module, by its full name, its nickname, or the last name under which people import it."""
        from opfinder.resolve.queries.modules import find_module  # tried only after all else

        first, dot, rest = name.partition(".")
        names = (package + _NICKNAMES.get(first, first) + dot + rest for package in (*_PACKAGES, "torch._C."))
        return next(filter(None, (find_module(self._graph, full) for full in names)), None)

    def anywhere(self, query: PythonName) -> Start | None:
        """A bare name in any module, or else in any class. A variable that is called is a module."""
        if found := top_level_named(self._graph, query.name):
            return self._likeliest(found, query, is_guess=False)
        if query.is_called and "module" in receiver_words(query.name):
            return self._member("__call__", query.name, query)
        return self._member(query.name, "", query)

    def _bare(self, query: PythonName) -> Start | None:
        """An operator's name means the operator, by its Python binding if it has one."""
        op = aten_op(query.name)
        entries = self._graph.catalog.entries[op.packet] or self._graph.catalog.autogen[op.packet]
        modules = dict.fromkeys(entry.python_module for _, entry in entries if entry.python_module)
        compiled_homes = (*(f"torch._C._{module}" for module in modules), "torch", TENSOR_NAMESPACE.path)
        for home in compiled_homes if entries else _HOMES:
            start = self._dotted(f"{home}.{query.name}", query)
            if start and (
                not entries or start.operators or start.roots[0].function or start.roots[0].role == "python"
            ):
                return start
        if not entries:
            names = self._graph.catalog.entries.names_ending(f"::{query.name}")
            op = OpName.parse(names[0]) if names else op
        return self._operator(op, query)

    def _qualified(self, query: PythonName) -> Start | None:
        first, _, rest = query.name.partition(".")
        owner, _, last = query.name.rpartition(".")
        if not first:
            receiver = last_name(query.made_by.name) if query.made_by else ""
            return self._member_of_result(last, query) or self._member(last, receiver, query)
        if first in _OTHER_LIBRARIES:
            return None
        full = f"{_NICKNAMES[first]}.{rest}" if first in _NICKNAMES else self._completed(first, rest)
        if full and (start := self._dotted(full, query)):
            return start
        if not full and self._graph.names.written(first, "module"):  # another installed package
            return start_at(
                self._graph, self._graph.names.lookup(query.name, first), query.call, query.assigning
            )
        if (home := _PYTHON_OPERATORS.get(owner)) and (start := self._python_operator(home, last, query)):
            return start
        overload = OpName.parse(query.name)  # `div.Tensor`
        if self._graph.catalog.entries[overload.packet] and (start := self._operator(overload, query)):
            return start
        is_variable = first not in _NEVER_VARIABLES or owner == "torch.tensor"
        if is_variable and (start := self._member(last, last_name(owner), query)):
            return start
        # An operator asked for in a namespace that lacks it is still that operator.
        op = aten_op(last)
        if scope_of(full) in (*_MAIN_HOMES, "") and (start := self._operator(op, query)):
            start.notes.append(f"{query.name} does not exist in Python; this is the operator {op}")
            return start
        return None

    def _python_operator(self, home: str, name: str, query: PythonName) -> Start | None:
        """An operator that is an object of a Python package, which no schema in the source declares."""
        names = self._graph.catalog.definitions.names(f"{home}.")
        ours = [dotted for dotted in names if last_name(dotted) in (f"{name}_op", name)]
        return next(filter(None, (self._dotted(dotted, query) for dotted in reversed(ours))), None)

    def _completed(self, first: str, rest: str) -> str:
        """`optim.SGD` or `GradScaler.step` in full; empty if the first name is only a variable."""
        for package in _PACKAGES:
            meaning = self._graph.names.lookup(package + first)
            if meaning and (is_written(meaning, "module", "class") or meaning.target[1:] == ("",)):
                return f"{package}{first}.{rest}"
        if first[:1].isupper() and len(first) > 2:
            classes = [
                found for found in top_level_named(self._graph, first) if found.definition.kind == "class"
            ]
            return f"{classes[0].definition.name}.{rest}" if classes else f"torch._C.{first}.{rest}"
        return ""

    def _operator(self, op: OpName, query: PythonName) -> Start | None:
        if start := find_operator(self._graph, op, query.call.arguments):
            start.given, start.dtype = query.call.given, query.call.dtype
        return start

    def _member_of_result(self, name: str, query: PythonName) -> Start | None:
        """`optim.Adam(params, fused=True).step()`."""
        maker = query.made_by
        if not maker or not last_name(maker.name).lstrip("_")[:1].isalpha() or maker.name[0] == ".":
            return None
        made = self.name(maker) or (None if "." in maker.name else self.anywhere(maker))
        if not made or made.operators:
            return None
        root = made.roots[0]
        if not root.definition:
            return start_at(self._graph, Meaning(CompiledName(EXTENSION, f"{root.name}.{name}")), query.call)
        meaning = self._graph.names.member(WrittenName(root.path or "", root.definition), name)
        start = start_at(self._graph, meaning, query.call)
        if start and root.definition.kind == "class":
            start.instance = Instance(root, maker.call.given)
        return start

    def _member(self, name: str, receiver: str, query: PythonName) -> Start | None:
        """A member of a variable. That is a tensor, unless its name or the member's says otherwise."""
        graph = self._graph
        of_tensor = start_at(graph, graph.names.tensor_member(name), query.call.on_tensor(), query.assigning)
        if of_tensor and (not receiver or suggested_by(receiver)):
            return of_tensor
        candidates = members_named(graph, name, receiver)
        if not (candidates and candidates[0].fits_receiver):
            if of_tensor:
                return of_tensor
            compiled = CompiledName(EXTENSION, f"{receiver or '_'}.{name}")
            if graph.bindings.guessed(compiled.name) and (not candidates or receiver):
                return start_at(graph, Meaning(compiled), query.call, query.assigning)
        return self._likeliest([candidate.target for candidate in candidates], query, is_guess=True)

    def _likeliest(self, found: Sequence[WrittenName], query: PythonName, is_guess: bool) -> Start | None:
        if not found:
            return None
        first = found[0].definition
        meaning = self._graph.names.lookup(last_name(first.name), scope_of(first.name)) or Meaning(found[0])
        if not (start := start_at(self._graph, meaning, query.call, query.assigning)):
            return None
        others = [other for other in found[1:] if is_obscure(found[0]) or not is_obscure(other)]
        start.candidates = [self._graph.steps.python(*other) for other in others[:_MOST_CANDIDATES]]
        start.is_guess = is_guess
        if is_guess:
            start.notes.append(_class_note(found[0], others))
        return start

    def _dotted(self, name: str, query: PythonName) -> Start | None:
        graph = self._graph
        start = start_at(graph, graph.names.lookup(name), query.call, query.assigning)
        owner, _, last = name.rpartition(".")
        if not start and owner == "torch._C":  # a compiled class, which `lookup` takes for its namespace
            start = start_at(graph, Meaning(CompiledName(EXTENSION, last)), WrittenCall())
        holder = graph.names.lookup(owner)
        if not start and holder and is_written(holder, "value"):  # settings that one method serves
            method = "__setattr__" if query.assigning else "__getattr__"
            if is_written(meaning := graph.names.member(holder.target, method), "function"):
                start = start_at(graph, meaning, WrittenCall().naming(last))
        if not start:
            return None
        if (
            holder
            and isinstance(holder.target, WrittenName)
            and is_written(holder, "class")
            and start.instance
        ):
            start.instance = Instance(graph.steps.python(*holder.target))
        start.words = QueryWords(start.words.name | words_of(last))
        return start


def _class_note(first: WrittenName, others: Sequence[WrittenName]) -> str:
    owner, *classes = (last_name(scope_of(member.definition.name)) for member in (first, *others))
    if not classes:
        return f"the object is taken for a {owner}"
    listed = ", ".join(classes[:_MOST_CANDIDATES]) + (" and more" if classes[_MOST_CANDIDATES:] else "")
    member = last_name(first.definition.name)
    if first.definition.is_abstract:
        return f"{owner} leaves it to its subclasses: {listed}; ask for one, as in {classes[0]}.{member}"
    return f"the object is taken for a {owner}; {member} is also in {listed}"
