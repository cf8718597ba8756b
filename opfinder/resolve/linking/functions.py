"""Finds the definition that a C++ name refers to, from where it is used. Many definitions share a name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opfinder.aten.value_kinds import TENSOR, UNKNOWN, Kind, is_class
from opfinder.indexers.corpus import HEADERS
from opfinder.indexers.facts import Definition, Function, Mark, last_name
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.classes import CppClasses
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.linking.overloads import MISMATCH, fit_cost

Located = tuple[str, Function]
_NEVER_CALLED_BY_NAME = Mark.META | Mark.IMPL | Mark.CONSTRUCTOR | Mark.BOUND_LAMBDA
_BINDING_CODE = ("torch/csrc/", "c10/")  # calls into the rest of PyTorch, also from the core
_MOST_AMBIGUOUS_FILES = 2
_MOST_NAMESAKES_OF_A_RARE_METHOD = 3
# The first namespace makes all of the second its own.
_USING_DIRECTIVES = (("at", "c10"), ("torch", "at"))


def spellings_in_scope(name: str) -> list[str]:
    """A name, then the same in the namespaces that its own takes in: `torch::X`, `at::X` and `c10::X`."""
    spellings = [name]
    for outer, inner in reversed(_USING_DIRECTIVES):
        if spellings[-1].startswith(f"{outer}::"):
            spellings.append(inner + spellings[-1].removeprefix(outer))
    return spellings


class CallOrigin(NamedTuple):
    """The file and function in which a name is used."""

    path: str
    function: Function | None = None


class _Misfit(NamedTuple):
    """What speaks against a definition, gravest first. The least wins."""

    is_unusable: bool
    is_outside_caller: bool
    is_caller: bool
    mismatches: int
    lacks_arguments: bool
    is_not_included: bool
    is_for_other_device: bool
    is_in_other_file: bool
    is_of_other_class: bool
    missing_arguments: int
    conversion_cost: int


class FunctionFinder:
    """C++ name lookup and overload resolution, as far as the index allows."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.classes = CppClasses(catalog)

    def called(self, name: str, args: Sequence[Kind] | None, origin: CallOrigin) -> list[Located]:
        """The definitions that fit a call best. `args` is None for a name that is only passed."""
        qualifiers = [part for part in name.split("::")[:-1] if part not in ("", "CPU_CAPABILITY")]
        visible = [
            (path, function)
            for path, function in self._reachable(last_name(name), origin)
            if not function.marks & _NEVER_CALLED_BY_NAME
            and self._in_scope(path, function, qualifiers, origin)
        ]
        return self._best(visible, args, origin)

    def methods(
        self, name: str, owner: Kind, args: Sequence[Kind], origin: CallOrigin
    ) -> tuple[list[Located], bool]:
        """The methods that a receiver of class `owner` can mean, and whether that is a guess."""
        everywhere = [pair for pair in self._catalog.functions[name] if pair[1].marks & Mark.METHOD]
        everywhere = [pair for pair in everywhere if pair[1] is not origin.function]
        if everywhere and (owner == TENSOR or is_class(owner)):
            for ancestor in self.classes.lineage("Tensor" if owner == TENSOR else owner):
                if own := [pair for pair in everywhere if last_name(pair[1].scope) == ancestor]:
                    return self._best(own, args, origin), False
        found = [pair for pair in self._reachable(name, origin) if pair in everywhere]
        if owner != UNKNOWN and not is_class(owner):
            return [], False
        # The class may be a base or an alias, or unknown: only a near or rare name is evidence enough.
        candidates = [pair for pair in found if pair[0] == origin.path]
        if not candidates and len(found) <= _MOST_NAMESAKES_OF_A_RARE_METHOD and "_" in name.strip("_"):
            candidates = found
        return self._best(candidates, args, origin), True

    def overrides(self, name: str, owner: Kind, scope: str | None = None) -> list[Located]:
        """The methods that derived classes put in place of a virtual one, one for each class.

        `scope` is the caller's namespace, which tells apart two base classes of one name.
        """
        if not is_class(owner) or not self.classes.is_virtual(owner, name):
            return []
        homes = {layout.scope for _, layout in self._catalog.classes[owner]}
        foreign = [home for home in homes if scope is not None and not scope.startswith(home)]
        foreign = foreign if len(foreign) < len(homes) else []
        found: dict[str, Located] = {}
        for path, function in self._catalog.functions[name]:
            derived = last_name(function.scope)
            if function.scope.startswith(tuple(foreign)):
                continue
            if function.marks & Mark.METHOD and owner in self.classes.lineage(derived)[1:]:
                found.setdefault(derived, (path, function))
        return list(found.values())

    def python_kernel(self, path: str, name: str) -> Definition | None:
        """The function of a Python file that the same file registers."""
        table = self._catalog.definitions
        found = (table.read(row)[1] for row in self._catalog.index.in_file(path) if table.holds(row))
        return next((one for one in found if one.kind == "function" and last_name(one.name) == name), None)

    def constructors(self, name: str) -> list[Located]:
        return [pair for pair in self._catalog.functions[name] if pair[1].marks & Mark.CONSTRUCTOR]

    def registered(self, name: str, origin: CallOrigin) -> list[Located]:
        """The function that a registration's pointer names."""
        found = self.called(name, None, origin)
        if not found and "::" in name:  # a static member, perhaps inherited or of a template's alias
            owner = name.split("::")[-2]
            found = self.called(owner, None, origin) or self.called(last_name(name), None, origin)
        return found

    def _reachable(self, name: str, origin: CallOrigin) -> list[Located]:
        """The definitions of a name, without those that the core never calls."""
        is_outer = origin.path.startswith(_BINDING_CODE) or (
            origin.function and origin.function.marks & Mark.OUTER
        )
        found = self._catalog.functions[name]
        return [
            pair for pair in found if is_outer or pair[0] == origin.path or not pair[1].marks & Mark.OUTER
        ]

    def _best(
        self, candidates: list[Located], args: Sequence[Kind] | None, origin: CallOrigin
    ) -> list[Located]:
        """The candidates that tie for the best fit; none if they are spread over too many files."""
        ranked = [(misfit, pair) for pair in candidates if (misfit := self._misfit(*pair, args, origin))]
        if len(ranked) < 2:
            return [pair for _, pair in ranked]
        least = min(misfit for misfit, _ in ranked)
        best = [pair for misfit, pair in ranked if misfit == least]
        return best if len({path for path, _ in best}) <= _MOST_AMBIGUOUS_FILES else []

    def _misfit(
        self, path: str, function: Function, args: Sequence[Kind] | None, origin: CallOrigin
    ) -> _Misfit | None:
        """None if the call cannot mean this definition."""
        elsewhere = path != origin.path
        if elsewhere and function.marks & Mark.LOCAL and not path.endswith(HEADERS):
            return None
        here, there = device_of_path(origin.path), device_of_path(path)
        if here and there not in (here, "") and (there != "cpu" or path.endswith(HEADERS)):
            return None
        cost = missing = 0
        if args is not None and not function.marks & (Mark.CLASS | Mark.JITERATOR):
            if len(args) > len(function.params) and not function.marks & Mark.VARIADIC:
                return None
            cost = fit_cost(args, function.params)
            # Defaults stand in the declaration, which is not indexed, so too few arguments may be right.
            missing = max(function.required - len(args), 0)
            if cost >= MISMATCH and elsewhere:
                return None
        caller = origin.function
        is_nested = caller is not None and not elsewhere and caller.line < function.line <= caller.end_line
        return _Misfit(
            is_unusable=bool(function.marks & (Mark.PLACEHOLDER | Mark.OTHER_BUILD)),
            is_outside_caller=not is_nested,
            is_caller=function is caller,
            mismatches=cost // MISMATCH,
            lacks_arguments=missing > 0,
            is_not_included=elsewhere and not self._includes(origin.path, path),
            is_for_other_device=elsewhere and here != there,
            is_in_other_file=elsewhere,
            is_of_other_class=bool(function.marks & Mark.METHOD)
            and not (caller and caller.scope == function.scope),
            missing_arguments=missing,
            conversion_cost=cost,
        )

    def _in_scope(self, path: str, function: Function, qualifiers: list[str], origin: CallOrigin) -> bool:
        if qualifiers:
            scope = function.scope.split("::")
            written = qualifiers[-len(scope) :]
            return scope[-len(written) :] == written or (qualifiers[-1], function.scope) in _USING_DIRECTIVES
        if function.marks & Mark.METHOD and not function.marks & Mark.CLASS:
            caller = origin.function
            if caller is None or not caller.marks & (Mark.METHOD | Mark.CLASS):
                return False
            return path == origin.path or last_name(function.scope) in self.classes.lineage(
                last_name(caller.scope)
            )
        return True

    def _includes(self, includer: str, path: str) -> bool:
        """Whether a file includes a header, or the header of a source file."""
        stem = path.rpartition("/")[2].partition(".")[0]
        return any(stem in found.stems for _, found in self._catalog.includes[includer])


def by_element_type(
    found: list[Located], template: str, caller: Function | None
) -> tuple[list[Located], list[Located]]:
    """Splits a function's versions by dtype into the one asked for, else float32's, and the rest."""
    if len(found) < 2:
        return found, []
    for wanted in (template, caller.element_type if caller else ""):
        if wanted and (exact := [pair for pair in found if pair[1].element_type == wanted]):
            return exact, []
    for usual_type in ("float", ""):
        if usual := [pair for pair in found if pair[1].element_type == usual_type]:
            return usual, [pair for pair in found if pair not in usual]
    return found, []
