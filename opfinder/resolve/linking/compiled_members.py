"""Finds the rows by which C++ gives Python a class, its members, or a function of a submodule."""

from __future__ import annotations

from opfinder.indexers.facts import Binding, Mark, last_name
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.functions import CallOrigin, FunctionFinder, Located
from opfinder.resolve.linking.steps import Link, Steps, TrailStep
from opfinder.resolve.words import shared_words, words_of

Row = tuple[str, Binding]
_CONSTRUCTORS = ("__new__", "__init__")


class CompiledMembers:
    """Submodules of `torch._C` are not told apart: a name's rows in the file most like its path are taken."""

    def __init__(self, catalog: Catalog, steps: Steps, functions: FunctionFinder) -> None:
        self._catalog = catalog
        self._steps = steps
        self._functions = functions

    def rows(self, dotted: str) -> list[Row]:
        """The overloads of a name such as `_distributed_c10d.ProcessGroup.allreduce`."""
        *owners, name = dotted.split(".")
        types = [row.type for _, row in self._catalog.bindings[owners[-1]] if row.type] if owners else []
        rows = self._catalog.bindings[name]
        if not types:
            return _nearest([pair for pair in rows if _is_of_module(pair[1])], owners)
        for owner in (base for bound in types for base in self._functions.classes.lineage(bound)):
            if found := [pair for pair in rows if pair[1].owner == owner]:
                return _nearest(found, owners)
        return []

    def guessed_rows(self, dotted: str) -> list[Row]:
        """For a member of an object of unknown class: those of the one class that fits."""
        *owners, name = dotted.split(".")
        rows = [pair for pair in self._catalog.bindings[name] if not pair[1].type]
        words = words_of(owners[-1]) if owners else frozenset()
        alike = [pair for pair in rows if shared_words(words, pair[1].owner) or pair[0].startswith("/")]
        if not alike and "_" not in name.strip("_"):  # one word is the name of too many methods
            return []
        return (alike or rows) if len({(path, row.owner) for path, row in alike or rows}) == 1 else []

    def step(self, path: str, row: Binding, assigning: bool = False) -> TrailStep:
        """The function of a table's row or a bound lambda; else the row, which leads to what it names."""
        name = "init" if row.name == "__init__" and not row.table else row.name
        for found_in, function in self._catalog.functions[name] if not row.table else ():
            if found_in == path and function.line == row.line and function.marks & Mark.BOUND_LAMBDA:
                return self._steps.function(path, function)
        written = row.setter if assigning and row.setter else row.function
        named = self._functions.registered(written, CallOrigin(path)) if written else []
        if named and row.table:
            return self._steps.function(*named[0])
        links = [Link(self._steps.function(*pair)) for pair in named[:1] or self._constructors(row)]
        owner = last_name(written.rpartition("::")[0])
        overrides = self._functions.overrides(last_name(written), owner) if owner else []
        links += (Link(self._steps.function(*pair), depth=1, is_override=True) for pair in overrides)
        if row.type:
            rows = (pair for name in _CONSTRUCTORS for pair in self._catalog.bindings[name])
            links += (Link(self.step(*pair)) for pair in rows if pair[1].owner == row.type)
        step = TrailStep("binding", name, path, row.line, known_links=links)
        return step if assigning else self._steps.once(step)  # the getter has the same name and place

    def _constructors(self, row: Binding) -> list[Located]:
        return self._functions.constructors(row.owner) if row.name == "__init__" else []


def _is_of_module(row: Binding) -> bool:
    """The tables of Tensor and Storage join their types only at run time, and so have no owner here."""
    return not row.owner and not row.table.startswith(("THPVariable", "THPStorage", "variable_", "extra_"))


def _nearest(rows: list[Row], owners: list[str]) -> list[Row]:
    words = words_of(" ".join(owners))
    best = max(rows, key=lambda pair: shared_words(words, pair[0]), default=None)
    return [pair for pair in rows if best and pair[0] == best[0]]
