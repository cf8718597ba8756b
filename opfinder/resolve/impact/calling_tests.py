"""Finds the tests that call some operators, functions or classes, and ranks them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from opfinder.aten.names import PYTHON_PREFIX, OpName, aten_op
from opfinder.aten.python_api import NAMESPACES, TENSOR_NAMESPACE, operator_of
from opfinder.indexers.facts import last_name
from opfinder.model import NamedTest
from opfinder.resolve.impact.outline import Function, Outline
from opfinder.resolve.impact.scope import Scope, only_device
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_names import METHODS, WrittenName

# What is added to the distance between a change and the thing that a test calls.
_THROUGH_HELPER = 0.1
_INFERRED = 0.2
_NOT_NAMED_AFTER = 1.0  # it may call `torch.sin` only to have something to compute
_NO_OPERATOR_SUITE = 0.5
_METHOD_NOT_SEEN = 2.0  # it makes the class, and may call the method elsewhere
_OTHER_AREA = 3.0
_NEEDS_GPU = 0.3  # of a change that is not to a GPU's code
_SHARED_WORD = -0.3  # with the changed code, as `test_fused_matches_forloop` has with `fused_adam_kernel`
_IN_AREA = -0.5  # it is in the suite of the changed device or part

_FILLER = frozenset(
    {"test", "kernel", "impl", "out", "cpu", "cuda", "mps", "tensor", "forward", "native", "op"}
)
# Operators that tests mostly write as a symbol.
_SYMBOLS = {"add": " + ", "sub": " - ", "mul": " * ", "div": " / ", "pow": "**", "matmul": " @ "}
_NOT_ONLY_TENSORS = frozenset(
    name for kind in (str, list, dict, set, re.Pattern) for name in dir(kind)
)  # `x.split()` says nothing of tensors
_OPERATOR_SUITE = re.compile(
    r"""/(?:nn/\w+|test_(?:nn|torch|linalg|transformers|autograd|indexing|reductions|foreach|optim|distributions
    |(?:shape|spectral|tensor_creation|view|scatter_gather)_ops|\w+_(?:ufuncs|select)))\.py""",
    re.X,
)
_OPTIMIZERS = "@optims("  # runs a test for each optimizer


class RankedTest(NamedTuple):
    """A test that reaches a change."""

    distance: float
    test: NamedTest
    only_on: str = ""  # the one device that it runs on
    is_generated: bool = False  # once for each optimizer


class Subject(NamedTuple):
    """An operator, function or class that reaches a change."""

    distance: float
    methods: frozenset[str] = frozenset()  # of a class that reaches it only if one of these is called


class _Call(NamedTuple):
    distance: float
    subject: str
    inferred: bool = False


class CallingTests:
    """Searches for `subjects`, by their names: `aten::sin`, or `torch.optim.adam.Adam`."""

    def __init__(
        self,
        graphs: Sequence[Graph],
        subjects: Mapping[str, Subject],
        scope: Scope,
        changed_names: Iterable[str] = (),
    ) -> None:
        self._graphs = graphs
        self._subjects = subjects
        self._scope = scope
        self._topic = {word for name in changed_names for word in _words(last_name(name))} - _FILLER
        self._spellings: dict[str, list[str]] = {}
        for subject in subjects:
            for spelling in _spellings(subject):
                self._spellings.setdefault(spelling, []).append(subject)
        self._optimizers = [
            name for name in subjects if _is_optimizer(graphs[-1], name) or _is_optimizer(graphs[0], name)
        ]
        self._meanings: dict[str, list[str]] = {}
        self.unread: list[str] = []

    def in_files(self, root: Path, paths: Sequence[str]) -> list[RankedTest]:
        """The tests in these files that call a subject, the nearest first."""
        found: list[RankedTest] = []
        for path in paths if self._subjects else ():
            try:
                text = (root / path).read_text(encoding="utf-8", errors="replace")
            except OSError:
                self.unread.append(path)
                continue
            spellings = [spelling for spelling in self._spellings if spelling in text]
            if spellings or (self._optimizers and _OPTIMIZERS in text):
                found += self._in_file(path, Outline(text), spellings)
        return sorted(found, key=lambda ranked: ranked.distance)

    def _in_file(self, path: str, outline: Outline, spellings: Sequence[str]) -> Iterator[RankedTest]:
        calls: dict[Function, set[_Call]] = {}
        for offset, call in self._calls(outline, spellings):
            if function := outline.function_at(offset):
                calls.setdefault(function, set()).add(call)
        best: dict[Function, tuple[float, _Call]] = {}
        nearest_first = dict(sorted(calls.items(), key=lambda pair: min(pair[1])))
        for test, helpers, made in outline.with_callers(nearest_first):
            if test.is_test:
                best[test] = min((self._distance(test, c) + helpers * _THROUGH_HELPER, c) for c in made)
        for test, (distance, call) in best.items():
            if self._scope.runs(path, outline, test):
                only_on = only_device(path, outline, test)
                yield RankedTest(
                    round(distance + self._remoteness(path, only_on), 2),
                    NamedTest(test.name, path, test.line, call.subject, call.inferred),
                    only_on,
                    is_generated=_OPTIMIZERS in outline.code_of(test),
                )

    def _calls(self, outline: Outline, spellings: Sequence[str]) -> Iterator[tuple[int, _Call]]:
        """Each use of a subject in a file, by its offset."""
        aliases = [alias for alias, name in outline.imports.items() if last_name(name) in spellings]
        for spelling in dict.fromkeys([*spellings, *aliases]):
            for match in re.finditer(rf"{spelling}\b(?<!\w{spelling})", outline.code):
                subjects, inferred = self._meant(outline, match)
                for subject in subjects:
                    if subject in self._subjects:
                        yield match.start(), self._call(outline, match.start(), subject, inferred)
            for test in outline.functions if spelling in _SYMBOLS and spelling in spellings else ():
                if _is_named_after(test, spelling) and _SYMBOLS[spelling] in outline.code_of(test):
                    yield from (
                        (test.start, self._call(outline, test.start, s, True))
                        for s in self._spellings[spelling]
                    )
        for match in re.finditer(re.escape(_OPTIMIZERS), outline.code):  # its filter may leave this one out
            yield from (
                (match.start(), self._call(outline, match.start(), name, True)) for name in self._optimizers
            )

    def _call(self, outline: Outline, offset: int, name: str, inferred: bool) -> _Call:
        distance, methods = self._subjects[name]
        function = outline.function_at(offset) if methods else None
        if function and not any(f".{method}" in outline.code_of(function) for method in methods):
            return _Call(distance + _METHOD_NOT_SEEN, name, inferred=True)
        return _Call(distance, name, inferred)

    def _meant(self, outline: Outline, match: re.Match[str]) -> tuple[Sequence[str], bool]:
        """What one occurrence of a name may stand for, and whether that is inferred."""
        name, code = match[0], outline.code
        before = code[code.rfind("\n", 0, match.start()) + 1 : match.start()]
        if before.endswith(("'", '"')):  # for getattr, or a helper that calls it
            test = outline.function_at(match.start())
            return (self._spellings.get(name, ()) if test and _is_named_after(test, name) else ()), True
        chain = re.search(r"[\w.]*$", before[-100:])
        first, dot, rest = f"{chain[0] if chain else ''}{name}".partition(".")
        if first in outline.imports or first in ("torch", "aten"):
            start = "torch.ops.aten" if first == "aten" else outline.imports.get(first, first)
            return self._meaning(start + dot + rest), False
        is_method = dot and f"{first}.{rest}" != f"self.{name}" and code.startswith("(", match.end())
        if is_method and name in _NOT_ONLY_TENSORS:
            test = outline.function_at(match.start())
            is_method = bool(test and _is_named_after(test, name))
        return (self._meaning(f"{TENSOR_NAMESPACE.path}.{name}") if is_method else ()), True

    def _meaning(self, dotted: str) -> list[str]:
        """The function, class or operator behind a name such as `torch.nn.LayerNorm`."""
        if dotted not in self._meanings:
            graphs = self._graphs if dotted.startswith("torch.") else ()
            self._meanings[dotted] = [name for graph in graphs for name in _look_up(graph, dotted)]
        return self._meanings[dotted]

    def _distance(self, test: Function, call: _Call) -> float:
        spellings = _spellings(call.subject)
        own_words = {word for spelling in spellings for word in _words(spelling)}
        shares_word = not self._topic.isdisjoint(set(_words(test.name)) - own_words)
        is_about_it = call.subject in self._optimizers and call.inferred
        is_about_it = is_about_it or any(_is_named_after(test, spelling) for spelling in spellings)
        return (
            call.distance
            + _INFERRED * call.inferred
            + _NOT_NAMED_AFTER * (not is_about_it)
            + _SHARED_WORD * shares_word
        )

    def _remoteness(self, path: str, only_on: str) -> float:
        scope = self._scope
        if not scope.covers(path):
            return _OTHER_AREA
        on_gpu = only_on not in ("", "cpu")
        if not Scope().covers(path) or (on_gpu and only_on in path and only_on in scope.devices):
            return _IN_AREA
        needs_gpu = on_gpu and only_on not in scope.devices
        return _NEEDS_GPU * needs_gpu + _NO_OPERATOR_SUITE * (not _OPERATOR_SUITE.search(path))


def _look_up(graph: Graph, dotted: str) -> list[str]:
    if dotted.startswith(PYTHON_PREFIX):
        return [OpName.parse(dotted).packet]
    name = last_name(dotted)
    is_method = dotted == f"{TENSOR_NAMESPACE.path}.{name}"
    meaning = graph.names.tensor_member(name) if is_method else graph.names.lookup(dotted)
    # Even a wrapper in Python, such as `F.relu`, calls the operator of its name.
    named_after = [operator.packet] if (operator := operator_of(dotted)) else []
    if not meaning:
        return named_after
    if isinstance(meaning.target, WrittenName):
        return [meaning.target.definition.name, *named_after]
    bound = aten_op(meaning.target.name).packet
    if meaning.target.owner == METHODS:
        return [bound] if any("method" in entry.variants for _, entry in graph.catalog.entries[bound]) else []
    return [bound, *named_after]


def _spellings(subject: str) -> list[str]:
    """The last words of the names that a test may call a subject by: `svd` too, for `aten::linalg_svd`."""
    name = OpName.parse(subject).base if "::" in subject else last_name(subject)
    prefixes = [home.prefix for home in NAMESPACES if home.prefix and "::" in subject]
    return list(dict.fromkeys([name, *(name.removeprefix(prefix) for prefix in prefixes)]))


def _words(name: str) -> list[str]:
    """`test_LayerNorm_3d` gives test, layer, norm and 3d."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+[a-z]?(?![a-z])|\d+", name)]


def _is_named_after(test: Function, name: str) -> bool:
    """Whether a test or its class has the name as whole words, or as initials: `sdpa`. `2d` is left out."""
    wanted = [word for word in _words(name) if not word[0].isdigit()]
    forms = {"".join(wanted), *(["".join(word[0] for word in wanted)] if len(wanted) > 2 else [])}
    held = _words(f"{test.owner}_{test.name}")
    runs = ("".join(held[start:end]) for start in range(len(held)) for end in range(start + 1, len(held) + 1))
    return not forms.isdisjoint(runs)


def _is_optimizer(graph: Graph, name: str) -> bool:
    return name.startswith("torch.optim.") and "torch.optim.optimizer.Optimizer" in graph.names.lineage(name)
