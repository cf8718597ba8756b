"""Finds the definition that a C++ name refers to, from where it is used. Many definitions share a name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opfinder.indexers.corpus import HEADERS
from opfinder.indexers.facts import Function, Mark, last_name
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.overloads import MISMATCH, fit_cost
from opfinder.resolve.linking.steps import device_of_path

Located = tuple[str, Function]
_UNUSABLE = Mark.PLACEHOLDER | Mark.OTHER_BUILD
_MOST_AMBIGUOUS_FILES = 2


class Viewpoint(NamedTuple):
    """Where a name is used."""

    path: str
    function: Function | None = None


class FunctionFinder:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def called(self, name: str, args: Sequence[str] | None, origin: Viewpoint) -> list[Located]:
        """The best fits, which tie. `args` is None for a name that is passed instead of called."""
        qualifiers = [part for part in name.split("::")[:-1] if part not in ("", "CPU_CAPABILITY")]
        visible = [
            (path, function)
            for path, function in self._catalog.functions[last_name(name)]
            if not function.marks & (Mark.META | Mark.IMPL) and _in_scope(path, function, qualifiers, origin)
        ]
        return self.best(visible, args, origin)

    def methods(
        self, name: str, owner: str, args: Sequence[str], origin: Viewpoint
    ) -> tuple[list[Located], bool]:
        """The methods that a receiver of class `owner` can mean, and whether that is a guess."""
        found = [
            (path, function)
            for path, function in self._catalog.functions[name]
            if function.marks & Mark.METHOD and function is not origin.function
        ]
        owners = ("Tensor", "TensorBase") if owner == "t" else (owner,)
        if own := [pair for pair in found if last_name(pair[1].scope) in owners]:
            return self.best(own, args, origin), False
        if len(owner) == 1:
            return [], False
        # The class may be a base or an alias, or unknown: only a rare name is evidence enough.
        near = [pair for pair in found if pair[0] == origin.path]
        distinctive = len(found) <= 3 and "_" in name.strip("_")
        return self.best(near or (found if distinctive else []), args, origin), True

    def registered(self, name: str, origin: Viewpoint) -> list[Located]:
        """The function that a registration's pointer names."""
        found = self.called(name, None, origin)
        if not found and "::" in name:  # a static member, perhaps inherited or of a template's alias
            owner = name.split("::")[-2]
            found = self.called(owner, None, origin) or self.called(last_name(name), None, origin)
        return found

    def best(self, candidates: list[Located], args: Sequence[str] | None, origin: Viewpoint) -> list[Located]:
        ranked = [
            (rank, pair) for pair in candidates if (rank := self._rank(*pair, args, origin)) is not None
        ]
        if len(ranked) < 2:
            return [pair for _, pair in ranked]
        least = min(rank for rank, _ in ranked)
        best = [pair for rank, pair in ranked if rank == least]
        return best if len({path for path, _ in best}) <= _MOST_AMBIGUOUS_FILES else []

    def _rank(
        self, path: str, function: Function, args: Sequence[str] | None, origin: Viewpoint
    ) -> tuple[int, ...] | None:
        elsewhere = path != origin.path
        if elsewhere and function.marks & Mark.LOCAL and not path.endswith(HEADERS):
            return None
        here, there = device_of_path(origin.path), device_of_path(path)
        if here and there not in (here, "") and (there != "cpu" or path.endswith(HEADERS)):
            return None
        cost = too_few = 0
        if args is not None and not function.marks & (Mark.CLASS | Mark.JITERATOR):
            if len(args) > len(function.params) and not function.marks & Mark.VARIADIC:
                return None
            cost = fit_cost(args, function.params)
            # Defaults stand in the declaration, which is not indexed, so too few arguments may be right.
            too_few = max(function.required - len(args), 0)
            if cost >= MISMATCH and elsewhere:
                return None
        caller = origin.function
        nested = caller is not None and not elsewhere and caller.line < function.line <= caller.end_line
        return (
            function.marks & _UNUSABLE > 0,
            not nested,
            function is caller,
            cost // MISMATCH,
            min(too_few, 1),
            elsewhere and not self._includes(origin.path, path),
            elsewhere and here != there,
            elsewhere,
            too_few,
            cost,
        )

    def _includes(self, includer: str, path: str) -> bool:
        """A source file counts as included if its header is."""
        stem = path.rpartition("/")[2].partition(".")[0]
        return any(stem in found.stems for _, found in self._catalog.includes[includer])


def _in_scope(path: str, function: Function, qualifiers: list[str], origin: Viewpoint) -> bool:
    scope = function.scope.split("::")
    if qualifiers:
        written = qualifiers[-len(scope) :]
        # `at` and `torch` make all of `c10` and `at` their own.
        return scope[-len(written) :] == written or (qualifiers[-1], scope) in (
            ("at", ["c10"]),
            ("torch", ["at"]),
        )
    if function.marks & Mark.METHOD and not function.marks & Mark.CLASS:
        caller = origin.function
        is_member = caller is not None and bool(caller.marks & (Mark.METHOD | Mark.CLASS))
        return is_member and (path == origin.path or (caller is not None and caller.scope == function.scope))
    return True


def usual_and_other(
    found: list[Located], template: str, caller: Function | None
) -> tuple[list[Located], list[Located]]:
    """Of a function's versions for several dtypes: the one asked for, else float32's; and the rest."""
    if len(found) < 2:
        return found, []
    for wanted in (template, caller.element_type if caller else ""):
        if wanted and (exact := [pair for pair in found if pair[1].element_type == wanted]):
            return exact, []
    usual = [pair for pair in found if pair[1].element_type == "float"] or [
        pair for pair in found if not pair[1].element_type
    ]
    return (usual, [pair for pair in found if pair not in usual]) if usual else (found, [])
