"""Checks a module or a function under `torch.compile`, on a copy, against its eager result."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from opfinder.runtime.compile_stages import INDUCTOR, SKIPPED_ROUNDING, describe_stage, first_stage
from opfinder.runtime.worker.channel import describe_error
from opfinder.runtime.worker.compiler import must_compile
from opfinder.runtime.worker.tensors import leaves
from opfinder.scripts.results import Site
from opfinder.scripts.worker.calls import is_dense
from opfinder.scripts.worker.drift import harmless_error
from opfinder.scripts.worker.findings import Suspects
from opfinder.scripts.worker.fused_kernels import FusedKernel, kernel_of, kernels_recorded
from opfinder.scripts.worker.gaps import epsilon, gap_between
from opfinder.scripts.worker.localising import Localiser
from opfinder.scripts.worker.places import Places
from opfinder.scripts.worker.tally import Tally
from opfinder.scripts.worker.tape import Tape

_MOST_REGIONS = 4  # each takes seconds or minutes to compile
_GRADIENT_ROOM = 50  # a unit that flips between on and off changes gradients far more than results


class Region:
    """A call of a module or function, which can be made again with nothing of the script's changed."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.is_evaluated = False  # a module is put in eval mode
        self._arguments = (args, kwargs)
        self._result_count = 0

    @property
    def signature(self) -> tuple[object, ...]:
        """The same for calls that compile to the same kind of graph."""
        return id(self.function), getattr(self.function, "training", None), torch.is_grad_enabled()

    def prepared(
        self, compiler: Callable[[Any], Any] = lambda plain: plain
    ) -> Callable[[], list[torch.Tensor]]:
        """Copies what the call may change. The function that it returns gives the results, then gradients."""
        is_module = isinstance(self.function, torch.nn.Module)
        weights = list(self.function.parameters()) if isinstance(self.function, torch.nn.Module) else []
        given = [value for value in tree_leaves(self._arguments) if isinstance(value, torch.Tensor)]
        leaf_inputs = {id(one): one.detach().clone().requires_grad_(one.requires_grad) for one in given}
        copies: dict[int, Any] = {**{key: one.clone() for key, one in leaf_inputs.items()}}
        copies.update({id(weight): weight for weight in weights})
        function: Any = copy.deepcopy(self.function, copies) if is_module else self.function
        args, kwargs = copy.deepcopy(self._arguments, copies)
        if self.is_evaluated:
            function.eval()
        wanted = [tensor for tensor in (*weights, *leaf_inputs.values()) if tensor.requires_grad]
        compiled = compiler(function)

        def compute() -> list[torch.Tensor]:
            results = [t for _, t in leaves(compiled(*args, **kwargs), numbers=False) if is_dense(t)]
            self._result_count = len(results)
            return results + _gradients(results, wanted)

        return compute

    def run(self, compiler: Callable[[Any], Any] = lambda plain: plain) -> list[torch.Tensor]:
        with torch.random.fork_rng():
            return [tensor.detach() for tensor in self.prepared(compiler)()]

    def draws(self) -> bool:
        with torch.random.fork_rng():
            state = torch.get_rng_state()
            self.prepared()()
            return not torch.equal(state, torch.get_rng_state())

    def errors(self, compiled: list[torch.Tensor], eager: list[torch.Tensor]) -> tuple[float, float]:
        """The largest relative error of a result, and that of all the gradients together."""
        if len(compiled) != len(eager):
            return 1.0, 0.0
        count = self._result_count
        gaps = list(map(gap_between, compiled[:count], eager[:count]))
        if eager[count:]:
            gaps.append(
                gap_between(*(torch.cat([t.flatten() for t in side[count:]]) for side in (compiled, eager)))
            )
        sizes = [1.0 if gap.nonfinite else gap.relative for gap in gaps]
        return max(sizes[:count], default=0.0), max(sizes[count:], default=0.0)

    def differs(self, compiled: list[torch.Tensor], eager: list[torch.Tensor]) -> bool:
        limit = harmless_error(max((epsilon(tensor.dtype) for tensor in eager), default=0.0))
        if torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu"):
            limit = harmless_error(epsilon(torch.bfloat16))
        of_results, of_gradients = self.errors(compiled, eager)
        return of_results > limit or of_gradients > min(_GRADIENT_ROOM * limit, 0.5)


def _gradients(results: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    results = [result for result in results if result.requires_grad]
    if not results or not wanted:
        return []
    # All ones would zero the gradient of a softmax or a normalisation.
    weights = [(torch.arange(r.numel(), device=r.device) % 7 + 1).view(r.shape).to(r.dtype) for r in results]
    found = torch.autograd.grad(results, wanted, weights, allow_unused=True)
    return [
        torch.zeros_like(one) if gradient is None else gradient
        for one, gradient in zip(wanted, found, strict=True)
    ]


class CompileCheck:
    """Compiles the first call of each outermost module, and of each function that the script compiles."""

    def __init__(self, backend: str, suspects: Suspects, tally: Tally) -> None:
        self._backend = backend
        self._suspects = suspects
        self._tally = tally
        self._compile = torch.compile  # the script's own is replaced
        self._seen: set[tuple[object, ...]] = set()
        self.compiled = 0
        self.result_error: float | None = None

    def wants(self, region: Region) -> bool:
        if region.signature in self._seen:
            return False
        if len(self._seen) >= _MOST_REGIONS:
            self._tally.notes[f"Only the first {_MOST_REGIONS} modules or functions were compiled."] = None
        return len(self._seen) < _MOST_REGIONS

    def check(self, region: Region, whole: Site) -> None:
        """Call it with nothing watching. `whole` stands for the region where no single call can be named."""
        self._seen.add(region.signature)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._compare(region, whole)
        except Exception as error:
            self._tally.notes[f"{region.name} could not be compiled: {describe_error(error)}."] = None

    def _compare(self, region: Region, whole: Site) -> None:
        if isinstance(region.function, torch.nn.Module) and region.function.training and region.draws():
            region.is_evaluated = True
            self._tally.notes[f"{region.name} draws random numbers, so it was compiled in eval mode."] = None
        eager = region.run()
        with kernels_recorded() as kernels:
            compiled = self._run(region, self._backend)
        self.compiled += 1
        self._tally.compared += 1
        of_results, of_gradients = region.errors(compiled, eager)
        self.result_error = max(self.result_error or 0.0, of_results)
        outcome = f"the result of {region.name} differs by {of_results:.1e} of its size"
        outcome += f", and its gradients by {of_gradients:.1e}" if of_gradients else ""
        if (of_results or of_gradients) and not self._tally.first_difference:
            self._tally.first_difference = replace(whole, text=f"Compiled, {outcome}.", error=of_results)
        if not region.differs(compiled, eager):
            return
        stage = first_stage(self._backend, lambda stage: region.differs(self._run(region, stage), eager))
        site = self._localise(region, stage, whole, kernels)
        text = f"{site.text} In the end {outcome}. That first shows in {describe_stage(stage)}."
        if stage == INDUCTOR and site.kind == "own":
            with suppress(Exception):  # older releases lack the option
                if not region.differs(self._run(region, stage, keeps_roundings=True), eager):
                    text += f" {SKIPPED_ROUNDING}"
        self._suspects.add(replace(site, text=text, is_compiled=True), matters=True)

    def _run(self, region: Region, backend: str, keeps_roundings: bool = False) -> list[torch.Tensor]:
        with must_compile(keeps_roundings):
            return region.run(lambda function: self._compile(function, backend=backend))

    def _localise(self, region: Region, stage: str, whole: Site, kernels: Sequence[FusedKernel]) -> Site:
        places = Places()
        compute, tape = region.prepared(), Tape(places, whole.call, whole.step)
        places.start()
        try:
            with torch.random.fork_rng(), tape:
                results = compute()
        finally:
            places.stop()
        tape.finish(results)
        blamed = Localiser(tape, stage, region.differs, self._compile).blame()
        if blamed is None:
            text = "No stretch of its operators shows the difference when it is compiled on its own."
            return replace(whole, kind="own", text=text)
        site, company = blamed
        kernel = kernel_of([site, *company], kernels) if stage == INDUCTOR else None
        return replace(site, fused_kernel=kernel.name, fused_operators=kernel.operators) if kernel else site
