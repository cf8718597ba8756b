"""The recorded calls of a module or graph, which can be run eagerly or compiled without its Python code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import fx

from opfinder.scripts.limits import harmless_error
from opfinder.scripts.replay.gaps import epsilon, gap_between
from opfinder.scripts.replay.tape import Compiler, Tape, Values


class Outcome(NamedTuple):
    """What one run of a region computed."""

    values: Values
    results: list[torch.Tensor]
    gradients: list[torch.Tensor]


class Errors(NamedTuple):
    """How far a run is from the eager one."""

    of_results: float  # the largest relative error of a result
    of_gradients: float  # that of all the gradients together


class Region:
    """A tape with its results. Making one runs it eagerly, with the backward pass if `has_backward`."""

    def __init__(self, tape: Tape, results: Sequence[fx.Node], has_backward: bool) -> None:
        self.tape = tape
        self._results = results
        self._has_backward = has_backward
        self.eager = self.run()
        tensors = (value for value in self.eager.values.values() if isinstance(value, torch.Tensor))
        self._epsilon = max(epsilon(tensor.dtype) for tensor in tensors)

    def run(self, stretch: range = range(0), compiler: Compiler | None = None) -> Outcome:
        """Runs the calls, with those in `stretch` compiled together."""
        leaves: list[torch.Tensor] = []

        def as_leaf(node: fx.Node, tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.detach()
            if self._has_backward and node in self.tape.needs_gradient:
                leaves.append(tensor.requires_grad_())
            return tensor

        with torch.set_grad_enabled(self._has_backward):
            values = self.tape.fresh_inputs(as_leaf)
            if compiler:
                self.tape.run_compiled(values, stretch, compiler, self._results)
            else:
                self.tape.run(values, self.tape.nodes)
            results = [values[node] for node in self._results]
            gradients = _gradients(results, leaves)
        kept = {
            node: value.detach() if isinstance(value, torch.Tensor) else value
            for node, value in values.items()
        }
        return Outcome(kept, [result.detach() for result in results], gradients)

    def errors(self, outcome: Outcome) -> Errors:
        """The errors of a run. A NaN on one side only counts as wholly wrong."""
        gaps = list(map(gap_between, outcome.results, self.eager.results))
        count = len(gaps)
        if outcome.gradients:
            flat = (torch.cat([one.flatten() for one in side.gradients]) for side in (outcome, self.eager))
            gaps.append(gap_between(*flat))
        sizes = [1.0 if gap.nonfinite else gap.relative for gap in gaps]
        return Errors(max(sizes[:count], default=0.0), max(sizes[count:], default=0.0))

    def differs(self, outcome: Outcome) -> bool:
        """Whether a run is further from the eager one than rounding explains."""
        of_results, of_gradients = self.errors(outcome)
        return of_results > harmless_error(self._epsilon) or of_gradients > harmless_error(
            self._epsilon, True
        )


def _gradients(results: Sequence[torch.Tensor], leaves: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    results = [result for result in results if result.requires_grad]
    if not results:
        return []
    # All ones would zero the gradient of a softmax or a normalisation.
    weights = [(torch.arange(r.numel(), device=r.device) % 7 + 1).view(r.shape).to(r.dtype) for r in results]
    return list(torch.autograd.grad(results, leaves, weights, materialize_grads=True))
