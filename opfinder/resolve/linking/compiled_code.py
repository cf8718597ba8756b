"""Steps and links that only an installed torch's libraries can give: for code that is new or has changed."""

from __future__ import annotations

from functools import cache

from opfinder.aten.dispatch_keys import backend
from opfinder.aten.names import OpName
from opfinder.index.wheel.binary import CPU, CUDA, Binary, Symbol, is_in
from opfinder.indexers.facts import ENTRIES, CallSite, Function, Mark, OperatorEntry, Use, last_name
from opfinder.model import Role
from opfinder.resolve.linking.catalog import Catalog, FactTable
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.linking.steps import Link, Steps, TrailStep
from opfinder.resolve.values import Surprise

NO_LINE = -1  # of a call that is read from machine code
_WITHOUT_SOURCE = "new; the wheel has its name, and not its source"
_WITHOUT_SYMBOL = "new; not in this build, so the trail ends here"


class CompiledCode:
    """Made only for an index that has a `binary`."""

    def __init__(self, catalog: Catalog, steps: Steps, binary: Binary) -> None:
        assert catalog.index.earlier
        self._catalog = catalog
        self._earlier_entries = FactTable(catalog.index.earlier, ENTRIES)
        self._steps = steps
        self._binary = binary
        self._calls = cache(binary.calls)
        self._new_symbols: dict[TrailStep, list[Symbol]] = {}

    def earlier_entry(self, entry: OperatorEntry) -> OperatorEntry | None:
        """The overload as the bundled release has it, whose schema its functions fit."""
        entries = self._earlier_entries[OpName.parse(entry.op).packet]
        return next((earlier for _, earlier in entries if earlier.op == entry.op), None)

    def function(self, name: str, role: Role, key: str = "", marks: int = 0) -> TrailStep | None:
        """A function that the bundled index lacks, with its file if a symbol says which."""
        for library in (CUDA, CPU) if backend(key) == "cuda" else (CPU, CUDA):
            symbols = [
                one
                for one in self._binary.symbols(name, library)
                if one.scope.startswith("at::native") and one.marks & (Mark.IMPL | Mark.META) == marks
            ]
            if symbols:
                symbol = min(symbols, key=lambda one: (one.marks & Mark.LOCAL, not one.object))
                path = self._binary.path_of(symbol.object, library, f"{key} {name}")
                function = Function(name, 0, 0, "at::native", marks | Mark.UNREAD)
                step = self._step(role, function, path, _WITHOUT_SOURCE)
                self._new_symbols[step] = [one for one in symbols if one.object in (symbol.object, "")]
                return step
        return None

    def named_only(self, name: str, role: Role) -> TrailStep:
        """A function that the yaml names, and that neither the bundled index nor a library has."""
        step = self._step(role, Function(name, 0, 0, marks=Mark.UNREAD), None, _WITHOUT_SYMBOL)
        step.undefined = True
        return step

    def calls(self, step: TrailStep) -> list[CallSite]:
        """What the machine code of a function refers to. Of overloads, that of all."""
        symbols = self._new_symbols.get(step) or self._borrowed_symbol(step)
        names = dict.fromkeys(name for symbol in symbols for name in self._calls(symbol))
        return [CallSite(name, NO_LINE, flags=Use.PASSED) for name in names if name != last_name(step.name)]

    def _borrowed_symbol(self, step: TrailStep) -> list[Symbol]:
        """The symbol of a bundled function, if only one can be it."""
        if not step.function or not step.path or not self._catalog.index.is_borrowed(step.path):
            return []
        symbols = self._binary.of_function(step.path, step.function) or []
        symbols = [one for one in symbols if is_in(one, step.path)] or symbols
        return symbols if len(symbols) == 1 else []

    def updated(self, written: list[Link], compiled: list[Link]) -> list[Link]:
        """A bundled body's links. If its code now calls a new operator, the dropped ones are no answer."""
        new = [
            link
            for link in compiled
            if link.step.entry and not self._earlier_entries[OpName.parse(link.step.name).packet]
        ]
        if not new:
            return written
        called = {OpName.parse(link.step.name).packet for link in compiled if link.step.entry}
        kept = [
            link for link in written if not link.step.entry or OpName.parse(link.step.name).packet in called
        ]
        # Where the new call stands is not known, so the old ones may be alternatives to it.
        kept = [link._replace(surprise=max(link.surprise, Surprise.SECOND_CHOICE)) for link in kept]
        return [*(link._replace(flags=Use.RETURNED) for link in new), *kept]

    def stub(self, name: str) -> TrailStep | None:
        """A stub that the bundled index lacks."""
        if not self._binary.stub_kernels(last_name(name)):
            return None
        return self._steps.once(TrailStep("stub", last_name(name)))

    def _step(self, role: Role, function: Function, path: str | None, note: str) -> TrailStep:
        device = device_of_path(path) if path else ""
        return self._steps.once(
            TrailStep(role, function.name, path, function=function, note=note, device=device)
        )
