"""Runs one call of the script, hands it to each search, and sums up what they found."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from opfinder.aten.operator_roles import OperatorRole
from opfinder.runtime.settings import AUTOCAST, COMPILE
from opfinder.runtime.worker.channel import describe_error
from opfinder.scripts.options import CheckOptions
from opfinder.scripts.protocol import Snapshot
from opfinder.scripts.results import Observations, Site
from opfinder.scripts.worker.calls import DRAWS, Call, is_dense, tensors_in
from opfinder.scripts.worker.comparing import Comparer, Twin
from opfinder.scripts.worker.findings import SeenCall, Suspects
from opfinder.scripts.worker.fingerprints import FingerprintWriter, SavedComparer, fingerprint
from opfinder.scripts.worker.nonfinite import NonfiniteSearch
from opfinder.scripts.worker.places import Places
from opfinder.scripts.worker.tally import Tally

if TYPE_CHECKING:
    from opfinder.scripts.worker.compiled import CompileCheck

_READS_NUMBER = "aten::_local_scalar_dense"
_COMMUNICATES = ("c10d", "_c10d_functional", "c10d_functional", "symm_mem")  # a replay would wait for ever
_WATCHED_ROLES = (OperatorRole.COMPUTES, OperatorRole.COPIES)


class Searches:
    """All that is looked for in one script. The paths are those of fingerprints to write and to compare."""

    def __init__(
        self, options: CheckOptions, twin: Twin | None, save_to: Path | None = None, saved: Path | None = None
    ) -> None:
        self.options = options
        self.places = Places()
        self.places.after_step = self._end_step
        self.tally = Tally()
        self.suspects = Suspects()
        self.after_call: Callable[[], None] = lambda: None
        self.after_result: Callable[[], None] = lambda: None
        self._nonfinite = NonfiniteSearch(self.suspects)
        self._comparer = (
            None if options.nan_only else Comparer(options.host.name, twin, self.suspects, self.tally)
        )
        self._writer = FingerprintWriter(save_to, self.tally) if save_to else None
        self._saved = SavedComparer(saved, self.suspects, self.tally) if saved else None
        self._ledgers = [search.ledger for search in (self._saved, self._comparer) if search]
        self._lock = threading.RLock()
        self._selected = 0
        self._narrow_calls = 0
        self._last_step = 0
        self.compile_check: CompileCheck | None = None
        if backend := next(filter(None, (target.settings.get(COMPILE) for target in options.targets)), None):
            from opfinder.scripts.worker import compiled  # it imports the compiler

            self.compile_check = compiled.CompileCheck(str(backend), self.suspects, self.tally)

    def run(self, call: Call) -> Any:
        """Makes the call, and returns its result untouched."""
        self.places.remember(call)
        self.tally.operators[call.traits.schema.name] += 1
        if call.traits.role not in _WATCHED_ROLES:
            result = self._call(call)
            if (
                "empty" in call.traits.schema.name.base
                and isinstance(result, torch.Tensor)
                and is_dense(result)
            ):
                self._nonfinite.allocated(result)
            return result
        is_plain = all(map(is_dense, call.tensors))
        is_selected = bool(self._ledgers or self._writer) and self._is_selected()
        before = None if call.traits.may_write else call
        if is_selected and is_plain:
            before = call.isolated()
        result = self._call(call)
        outputs = call.outputs(result)
        if call.name == _READS_NUMBER:
            self.reaches(call.args[0], "a number that the script reads")
        if outputs and not outputs[0].is_meta:  # a model that is built on the meta device computes nothing
            with self._lock:
                seen = SeenCall(call, before, outputs, self.tally.calls, self.places.step, self.places.locate)
                self._examine(seen, is_plain and all(map(is_dense, outputs)), is_selected)
                self.after_call()
        return result

    def _call(self, call: Call) -> Any:
        result = call.op(*call.args, **call.kwargs)
        self.tally.dtypes[call.traits.schema.name].update(
            tensor.dtype for tensor in tensors_in((call.tensors, result))
        )
        return result

    def _examine(self, seen: SeenCall, is_plain: bool, is_selected: bool) -> None:
        self.tally.calls += 1
        self._last_step = seen.step
        if not is_plain:
            self.tally.skip(seen.call.name, "has a sparse, quantized, nested or subclassed tensor")
            self.tally.unseen["the kernels for sparse, quantized, nested or subclassed tensors"] = None
            return
        try:
            self._nonfinite.check(seen)
            self._narrow_calls += seen.outputs[0].dtype in (torch.bfloat16, torch.float16)
            self._compare(seen, is_selected)
        except Exception as error:  # the script must not fail for what we could not do
            self.tally.skip(seen.call.name, f"could not be examined ({describe_error(error)})")

    def _compare(self, seen: SeenCall, is_selected: bool) -> None:
        written, comparer = seen.call.written, self._comparer
        self._selected += is_selected
        if is_selected and (self._writer or self._saved):
            record = fingerprint(seen)
            if self._writer:
                self._writer.add(record)
            if self._saved:
                self._saved.check(seen, record)
        if not comparer:
            return
        comparer.forget_weights(written)
        reason = DRAWS if seen.call.draws else None
        if seen.call.traits.schema.name.namespace in _COMMUNICATES:
            reason = "talks to other processes"
        if is_selected and not reason:
            comparer.check(seen)
            return
        comparer.restart(written)
        if is_selected and reason:
            self.tally.skip(seen.call.name, reason)

    def _is_selected(self) -> bool:
        if not self.options.selects_step(self.places.step):
            return False
        return not self.options.modules or self.options.selects_module(self.places.locate().place.module)

    def reaches(
        self, value: object, what: str, *, is_final: bool = False, is_module_output: bool = False
    ) -> None:
        """Judges the tensors in a result. A NaN that is not final may still be masked."""
        with self._lock, _disable_current_modes():
            for tensor in _dense_tensors(value):
                spoils = is_final or (is_module_output and self._nonfinite.holds_nan(tensor))
                self._nonfinite.reaches(tensor, what, is_final=spoils)
                is_summary = tensor.numel() == 1 and not is_module_output and self.places.has_modules
                for ledger in self._ledgers:
                    ledger.reaches(tensor, what, is_summary=is_summary)
            self.after_result()

    def gradients_reach(self, weights: Iterable[torch.Tensor]) -> None:
        """Looks for NaN and infinities in weights and their gradients."""
        if not self._nonfinite:
            return
        with self._lock, _disable_current_modes():
            for weight in filter(is_dense, weights):
                if weight.grad is not None and is_dense(weight.grad):
                    self._nonfinite.reaches(weight.grad, "a gradient", is_final=True)
                self._nonfinite.reaches(weight, "a weight", is_final=True)

    def finish(self, variables: Mapping[str, object]) -> None:
        """Judges what the code leaves behind. Call it once nothing is watched any more."""
        self.gradients_reach(
            weight for root in list(self.places.roots.values()) for weight in root.parameters()
        )
        for name, value in list(variables.items()):
            if isinstance(value, torch.Tensor) and is_dense(value):
                if value.is_leaf and value.requires_grad:
                    self.gradients_reach([value])
                if not self._nonfinite.is_masked(value):
                    self.reaches(value, f"the variable {name}")

    def close(self) -> None:
        if self._comparer:
            self._comparer.close()

    def check_compiled(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Compares one call of a module or function with its compiled form, unless one like it was."""
        from opfinder.scripts.worker.compiled import Region

        region, step = Region(function, args, kwargs), self.places.step
        if self.compile_check and self.options.selects_step(step) and self.compile_check.wants(region):
            place = vars(self.places.locate().place)
            whole = Site(**place, op="torch.compile", phase="forward", step=step, call=self.tally.calls)
            self.places.stop()
            try:
                self.compile_check.check(region, whole)
            finally:
                self.places.start()

    def snapshot(self) -> Snapshot:
        """What was found so far."""
        with self._lock:
            ranked = self.suspects.ranked(self._nonfinite.open_suspects())
            culprit = ranked[0] if ranked and ranked[0].matters else None
            ledger = self._ledgers[0] if self._ledgers else None
            measured = self.compile_check or ledger
            observations = Observations(
                calls=self.tally.calls,
                compared=self.tally.compared,
                steps=self._last_step + 1 if self.tally.calls else 0,
                operators={str(op): count for op, count in self.tally.operators.most_common()},
                dtypes={
                    str(op): tuple(sorted(str(dtype).removeprefix("torch.") for dtype in dtypes))
                    for op, dtypes in list(self.tally.dtypes.items())
                },
                unseen=(*self.tally.unseen, *("compiled code" for _ in self._notes_on_compiling())),
                unchecked_reasons=self.tally.unchecked_reasons(),
                first_difference=self.tally.first_difference,
                culprit=culprit.site if culprit else None,
                findings=tuple(suspect.site for suspect in ranked),
                layers=self.tally.layers(ledger.module_shares if ledger and measured is ledger else {}),
                result_error=measured.result_error if measured else None,
                notes=(*self.tally.notes, *self._notes_on_compiling()),
                gaps=tuple(self._gaps()),
            )
            return Snapshot(observations, culprit.evidence if culprit else None)

    def _end_step(self) -> None:
        if self._comparer:
            self._comparer.end_step()

    def _notes_on_compiling(self) -> Iterator[str]:
        dynamo = sys.modules.get("torch._dynamo.utils")
        counters = getattr(dynamo, "counters", None)
        if not self.compile_check and counters and counters["stats"]["unique_graphs"]:
            yield "The script's fused kernels are not seen; add a +compile=inductor target to check them."

    def _gaps(self) -> Iterator[str]:
        """The controls: each setting and each filter must be seen to have had an effect."""
        if not self.tally.calls:
            yield "the script called no operator"
            return
        yield from self.tally.gaps
        if self._ledgers and not self._selected:
            yield "--module and --steps select no call"
        if self.options.host.settings.get(AUTOCAST) and not self._narrow_calls:
            yield f"no call ran under the autocast of {self.options.host.name}"
        if self.compile_check and not self.compile_check.compiled:
            yield "nothing was compiled: it takes a module, or a function that the script compiles"


def _dense_tensors(value: object) -> Iterator[torch.Tensor]:
    items = value.values() if isinstance(value, dict) else tree_leaves(value)
    return filter(is_dense, tensors_in(items))
