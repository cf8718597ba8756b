"""Lists the definitions that a few words may mean, such as "flash attention", by names and docstrings."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from posixpath import basename
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.indexers.corpus import Depth, depth_of
from opfinder.indexers.facts import Mark, last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.plumbing import is_check, is_plumbing_name
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.place_lookup import definition_at, definitions_in

# The word that PyTorch's code has for a word of its documentation.
_WORDS_IN_CODE = {
    "backpropagation": "backward",
    "backprop": "backward",
    "broadcast": "expand",
    "concatenate": "cat",
    "concatenation": "cat",
    "convolution": "conv",
    "gradient": "grad",
    "initialization": "init",
    "multiplication": "mul",
    "multiply": "mul",
    "normalization": "norm",
    "optimizer": "optim",
}
_SAYS_NOTHING = frozenset("a an and do does for how impl implemented in is of the to util where".split())
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DEFINITION = re.compile(r"^ *(?:def|class) (\w+)", re.M)
_SUMMARY = re.compile(r""":\n\s*r?"{3}([^"]{0,600})""")
_SHORTEST_WORD = 3
_SHORTEST_ACRONYM = 4  # nearly any three letters, a slip of the hand too, are the initials of something
_MOST_RESULTS = 10
_MOST_OF_A_KIND = 4
_MOST_EXAMINED = 40  # names of each kind, the closest first

# What makes a definition less likely to be the one meant. Each word of its name beyond the query's costs 1.
_IN_FOLDER_ONLY = 1.5  # for each word that only its path has
_BY_DOCSTRING = 3.0  # up to 1 less where its name has some of the words
_MOST_EXTRA_IN_A_FILE = 1.5
_BY_ANOTHER_WORD = 0.5  # it has the code's word, and not the query's own
_SIDE_ISSUE = 2.0  # a method, or a function that only checks or fetches something
_PRIVATE = 1.5
_OUTSIDE_THE_CORE = 1.0
_BY_KIND = {"operator": 0.0, "python": 0.0, "file": 0.0, "cpp": 1.5, "docstring": 0.0}


class _Match(NamedTuple):
    cost: float
    kind: str
    step: TrailStep


def search_words(graph: Graph, text: str, read: Callable[[str], str]) -> list[TrailStep]:
    """The likeliest definitions, best first. `read` gives a file's text, or nothing if it is not on disk."""
    words = [stem for stem in map(_stem, text.lower().split()) if stem not in _SAYS_NOTHING]
    if not words or len("".join(words)) < _SHORTEST_WORD:
        return []
    search = _WordSearch(graph, words)
    matches = sorted(chain(search.by_name(), search.by_docstring(read)), key=search.unlikeliness)
    counts = Counter[str]()
    found: dict[str, TrailStep] = {}
    for _, kind, step in matches:
        if step.name not in found and counts[kind] < _MOST_OF_A_KIND:
            counts[kind] += 1
            found[step.name] = step
    return list(found.values())[:_MOST_RESULTS]


class _WordSearch:
    def __init__(self, graph: Graph, words: Sequence[str]) -> None:
        self._graph = graph
        self._words = words
        self._forms = [{word, _IN_CODE.get(word, word)} for word in words]
        self._any_form = re.compile("|".join(re.escape(form) for form in set().union(*self._forms)), re.I)

    def by_name(self) -> Iterator[_Match]:
        catalog, steps = self._graph.catalog, self._graph.steps
        for cost, name in self._closest(catalog.entries.names(), last_name):
            yield from (
                _Match(cost, "operator", step)
                for step in self._graph.dispatcher.overloads(OpName.parse(name))[:1]
            )
        for cost, name in self._closest(catalog.definitions.names(), last_name):
            for path, definition in catalog.definitions[name]:
                if definition.kind in ("function", "class") and not name.endswith("__"):
                    yield _Match(cost, "python", steps.python(path, definition))
        for cost, name in self._closest(catalog.functions.names(), last_name):
            for path, function in catalog.functions[name][:1]:
                if not function.marks & (Mark.BOUND_LAMBDA | Mark.PLACEHOLDER):
                    is_class = function.marks & Mark.CLASS
                    yield _Match(cost - bool(is_class), "cpp", steps.function(path, function))
        sources = [path for path in catalog.index.paths() if not path.endswith("__init__.py")]
        for cost, path in self._closest(sources, lambda path: basename(path).partition(".")[0]):
            if cost <= _MOST_EXTRA_IN_A_FILE and (main := self._most_used(path)):
                yield _Match(cost, "file", main)

    def _most_used(self, path: str) -> TrailStep | None:
        """The definition that stands for a file: its longest among those that other files use."""
        count = self._graph.catalog.index.count_mentions
        steps = [
            step for step in definitions_in(self._graph, path) if not step.marks & (Mark.METHOD | Mark.LOCAL)
        ]
        used = [step for step in steps if count(last_name(step.name)) > 1] or steps
        return max(used, key=lambda step: step.end_line - step.line, default=None)

    def by_docstring(self, read: Callable[[str], str]) -> Iterator[_Match]:
        """The public functions and classes whose docstrings have all the words near their start."""
        for path in self._graph.catalog.index.paths():
            is_public = path.endswith(".py") and "/_" not in path.replace("/__init__", "")
            text = read(path) if is_public and depth_of(path) >= Depth.CALLS else ""
            if not all(word in text for word in self._words):
                continue
            heads = list(_DEFINITION.finditer(text))
            for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(text)], strict=False):
                summary = _SUMMARY.search(text, head.end(), end) if head[1][0] != "_" else None
                if summary and set(self._words) <= set(_stems(summary[1])):
                    line = text.count("\n", 0, head.start()) + 1
                    if step := definition_at(self._graph, path, line, head[1]):
                        in_name = set(self._words) & set(_stems(head[1]))
                        yield _Match(_BY_DOCSTRING - len(in_name) / len(self._words), "docstring", step)

    def unlikeliness(self, match: _Match) -> float:
        step, path = match.step, match.step.path or ""
        name = last_name(step.name) if match.kind != "file" else ""
        is_private = name.startswith("_") or "/_" in path.replace("/__init__", "")
        is_method = bool(step.marks & Mark.METHOD) or (step.role == "python" and "." in step.own_name)
        uses = self._graph.catalog.index.count_mentions(OpName.parse(step.name).base if step.entry else name)
        return (
            match.cost
            + _BY_KIND[match.kind]
            + _SIDE_ISSUE * (is_method or is_check(name) or is_plumbing_name(name))
            + _PRIVATE * is_private
            + _OUTSIDE_THE_CORE * (Depth.CORE - depth_of(path))
            - min(math.log10(1 + uses), 1)
        )

    def _closest(self, names: Sequence[str], own_part: Callable[[str], str]) -> list[tuple[float, str]]:
        """The names that have all the words, with their costs. A word may be in a name's module or folder."""
        initial = self._words[0][0] if len(self._words) == 1 else ""
        costs = []
        for name in names:
            own = own_part(name)
            may_fit = self._any_form.search(own) or (own.lstrip("_")[:1].lower() == initial and len(own) > 12)
            if may_fit and (cost := self._cost(own, name)) is not None:
                costs.append((cost, name))
        return sorted(costs, key=lambda pair: (pair[0], len(pair[1])))[:_MOST_EXAMINED]

    def _cost(self, own: str, whole: str) -> float | None:
        stems = _stems(own)
        joined = "".join(self._words)
        if len(stems) >= _SHORTEST_ACRONYM and "".join(stem[0] for stem in stems) == joined:
            return -1.0  # an acronym, such as sdpa, names one thing
        if joined in stems:  # as "data loader" is in `dataloader`
            return len(stems) - 1
        missing = [forms for forms in self._forms if forms.isdisjoint(stems)]
        if len(missing) == len(self._forms) or any(forms.isdisjoint(_stems(whole)) for forms in missing):
            return None
        extra = set(stems) - _SAYS_NOTHING - set().union(*self._forms)
        is_translated = not missing and not set(self._words) <= set(stems)
        return len(extra) + _IN_FOLDER_ONLY * len(missing) + _BY_ANOTHER_WORD * is_translated


def _stems(text: str) -> list[str]:
    return [_stem(word.lower()) for word in _WORD.findall(text)]


def _stem(word: str) -> str:
    """The same for a word's plural, -ing and -ion forms: `cache`, `caches` and `caching` give `cach`."""
    return re.sub(r"(?<=\w{3})(?:ing|ion|es|e|(?<!s)s)$", "", word)


_IN_CODE = {_stem(word): _stem(in_code) for word, in_code in _WORDS_IN_CODE.items()}
