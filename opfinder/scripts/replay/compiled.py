"""Compiles the recorded calls of a module or graph, and logs where they part from the eager ones."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from opfinder.runtime.compile_stages import INDUCTOR, SKIPPED_ROUNDING, describe_stage, first_stage
from opfinder.runtime.places import CallSite
from opfinder.runtime.worker.compiler import must_compile
from opfinder.runtime.worker.observe.hiding import experimenting
from opfinder.scripts.log import Differed, Miscompiled
from opfinder.scripts.replay.fused_kernels import FusedKernel, kernel_of, kernels_recorded
from opfinder.scripts.replay.localising import Localiser
from opfinder.scripts.replay.recorder import Recorder, why_failed
from opfinder.scripts.replay.regions import Outcome, Region
from opfinder.scripts.replay.tape import Tape, computes

_MOST_REGIONS = 4  # each takes seconds or minutes to compile


class CompileCheck:
    """Checks the first call of each outermost module, and of each graph that the job compiles itself."""

    def __init__(self, backend: str, recorder: Recorder) -> None:
        self._backend = backend
        self._recorder = recorder
        self._seen: set[Hashable] = set()
        self._checked = 0

    def wants(self, key: Hashable) -> bool:
        """Whether to record a region. `key` is the same for calls that make the same kind of graph."""
        if key in self._seen:
            return False
        if self._checked >= _MOST_REGIONS:
            text = f"only the first {_MOST_REGIONS} modules or graphs were compiled; choose with --module"
            self._recorder.remark("gap", text)
            return False
        self._seen.add(key)
        return True

    def check(
        self,
        tape: Tape,
        results: Sequence[torch.Tensor],
        name: str,
        whole: CallSite,
        real: Sequence[torch.Tensor] = (),
    ) -> None:
        """`whole` is blamed where no single call can be.

        `real` are the results of the job's own compiled code.
        """
        nodes = [tape.node_of(result) for result in results]
        known = [node for node in nodes if node in tape.nodes]
        # After a call that was left out, such as a draw, the job's own results cannot be matched.
        real = [one for one, node in zip(real, nodes, strict=False) if node in known and tape.is_whole]
        has_backward = any(result.requires_grad for result in results)
        tape.close()
        if not known or not any(map(computes, tape.nodes)):
            return
        self._checked += 1
        try:
            with warnings.catch_warnings(), experimenting():
                warnings.simplefilter("ignore")
                self._compare(Region(tape, [node for node in known if node], has_backward), name, whole, real)
        except Exception as error:
            self._recorder.remark("gap", f"{name} could not be compiled ({why_failed(error)})")

    def _compare(self, region: Region, name: str, whole: CallSite, real: Sequence[torch.Tensor]) -> None:
        recorder = self._recorder
        with kernels_recorded() as kernels:
            compiled = _compiled(region, self._backend)
        is_jobs_own = (
            bool(real) and not region.differs(compiled) and region.differs(Outcome({}, list(real), []))
        )
        of_results, of_gradients = region.errors(Outcome({}, list(real), []) if is_jobs_own else compiled)
        recorder.compared += 1
        recorder.result_error = max(recorder.result_error or 0.0, of_results)
        recorder.gradient_error = max(recorder.gradient_error or 0.0, of_gradients) or None
        outcome = f"the result of {name} differs by {of_results:.1e} of its size"
        outcome += f", and its gradients by {of_gradients:.1e}" if of_gradients else ""
        if (of_results or of_gradients) and recorder.is_new(Differed, "first"):
            recorder.append(Differed(site=whole, text=f"Compiled, {outcome}.", error=of_results))
        if is_jobs_own:
            text = (
                f"With the script's own backend and options, {outcome}. "
                f"With plain {self._backend} it does not."
            )
            recorder.append(Miscompiled(site=whole, text=text, error=of_results))
        elif region.differs(compiled):
            recorder.append(self._explained(region, whole, kernels, outcome))

    def _explained(
        self, region: Region, whole: CallSite, kernels: Sequence[FusedKernel], outcome: str
    ) -> Miscompiled:
        stage = first_stage(self._backend, lambda stage: region.differs(_compiled(region, stage)))
        blamed = Localiser(region, lambda stretch: _compiled(region, stage, stretch)).blame()
        found, company = blamed or (
            Miscompiled(site=whole, text="No stretch of it shows that on its own."),
            [],
        )
        text = f"{found.text} In the end {outcome}. That first shows in {describe_stage(stage)}."
        if stage == INDUCTOR and not found.is_amplified:
            with suppress(Exception):  # older releases lack the option
                if not region.differs(_compiled(region, stage, keeps_roundings=True)):
                    text += f" {SKIPPED_ROUNDING}"
        if stage == INDUCTOR and (kernel := kernel_of(company, kernels)):
            found = replace(found, fused_kernel=kernel.name, fused_operators=kernel.operators)
        return replace(found, text=text)


def _compiled(
    region: Region, backend: str, stretch: range | None = None, keeps_roundings: bool = False
) -> Outcome:
    """Runs a region with a stretch of it compiled, or all. The job's own compiled code stays as it is."""
    whole = range(len(region.tape.nodes))
    with must_compile(keeps_roundings, forgets=False):
        return region.run(stretch or whole, lambda module: torch.compile(module.forward, backend=backend))
