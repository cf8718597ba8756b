"""Holds the backward of a custom `autograd.Function` against autograd's derivative of its forward.

The forward is taken from a tape of the calls that it made, so none of the job's code runs again.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import torch
from torch import fx

from opfinder.runtime.places import CallSite
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.hiding import experimenting
from opfinder.runtime.worker.observe.tensors import is_inexact
from opfinder.scripts.limits import harmless_error
from opfinder.scripts.log import Differentiated
from opfinder.scripts.replay.accuracy import FLOAT64
from opfinder.scripts.replay.gaps import epsilon, gap_between
from opfinder.scripts.replay.tape import Tape, ancestors, computes, operator_of

_QUANTISES = re.compile(
    r"(?:round|floor|ceil|trunc|sign|sgn|floor_divide|bucketize|argm(?:in|ax)|\w*quantize\w*)_?"
)
_HAS_KINKS = re.compile(
    r"(?:clamp\w*|relu|hardtanh|where|masked_fill|topk|sort|m(?:in|ax)\w*|[gl][te]|abs)_?"
)
_COPIES = ("clone", "_to_copy", "copy_")
_PROPORTIONAL = 1e-2  # the relative gap within which one tensor is a multiple of another


class RecordedForward:
    """One call of a Function's forward. `arguments` are its tensors, and `results` are by output number."""

    def __init__(
        self, tape: Tape, arguments: Sequence[fx.Node | None], results: dict[int, torch.Tensor]
    ) -> None:
        self._tape = tape
        self._arguments = arguments
        self._results = {number: tape.node_of(result) for number, result in results.items()}
        self._real = {number: result.detach().clone() for number, result in results.items()}
        tape.close()

    def compare(
        self,
        site: CallSite,
        name: str,
        given: Sequence[torch.Tensor | None],
        upstream: Sequence[torch.Tensor | None],
    ) -> list[Differentiated] | None:
        """Measures each gradient that the backward gave. None if the tape is not the whole forward."""
        if not self._tape.is_whole or None in self._results.values():
            return None
        with experimenting():
            return self._compare(site, name, given, upstream)

    def _compare(
        self,
        site: CallSite,
        name: str,
        given: Sequence[torch.Tensor | None],
        upstream: Sequence[torch.Tensor | None],
    ) -> list[Differentiated] | None:
        tape, leaves = self._tape, {}

        def as_leaf(node: fx.Node, tensor: torch.Tensor) -> torch.Tensor:
            wide = FLOAT64.wide_copy(tensor.detach())
            if node in self._arguments and is_inexact(wide):
                leaves[node] = wide.requires_grad_()
            return wide

        values = tape.run(tape.fresh_inputs(as_leaf), tape.nodes, _in_float64)
        results = {number: values[node] for number, node in self._results.items() if node}
        rounding = max(epsilon(tensor.dtype) for tensor in (*tape.inputs.values(), *self._real.values()))
        gaps = (gap_between(self._real[number], result.detach()) for number, result in results.items())
        if any(gap.nonfinite or gap.relative > harmless_error(rounding) for gap in gaps):
            return None  # a kernel that is no operator call had a part in it
        pairs = [(results[n], one) for n, one in enumerate(upstream) if one is not None and n in results]
        total = sum((result * FLOAT64.wide_copy(weights)).sum() for result, weights in pairs)
        records = []
        for position, (node, gradient) in enumerate(zip(self._arguments, given, strict=False)):
            if node in leaves and gradient is not None and gradient.isfinite().all():
                exact = torch.zeros_like(leaves[node])
                if isinstance(total, torch.Tensor) and total.requires_grad:
                    [exact] = torch.autograd.grad(
                        total, leaves[node], retain_graph=True, materialize_grads=True
                    )
                used = [str(operator_of(one)) for one in self._between(node)]
                records.append(
                    Differentiated(
                        site=site,
                        function=name,
                        argument=position,
                        error=gap_between(gradient, exact).relative,
                        epsilon=rounding,
                        is_flat=not exact.any(),
                        is_identity=all(operator in _COPIES for operator in used),
                        quantises=any(map(_QUANTISES.fullmatch, used)),
                        has_kinks=any(map(_HAS_KINKS.fullmatch, used)),
                        passes_through=any(_ratio(gradient, weights) is not None for _, weights in pairs),
                        ratio=_ratio(gradient, exact),
                    )
                )
        return records

    def _between(self, argument: fx.Node) -> Iterator[fx.Node]:
        """The calls on the way from an argument to the results."""
        needed = ancestors(node for node in self._results.values() if node)
        reached = {argument}
        for node in self._tape.nodes:
            if node in needed and reached.intersection(node.all_input_nodes):
                reached.add(node)
                if computes(node):
                    yield node


def _in_float64(node: fx.Node, call: Call) -> object:
    """Runs a call.

    One in place gets a copy if nothing else shows its tensor, since autograd may have saved that.
    """
    call = call.mapped(FLOAT64.wide_argument)
    if call.traits.is_pointwise and call.written and call.written[0] is call.args[0]:
        views = (user for user in node.all_input_nodes[0].users if not computes(user))
        if not call.args[0]._is_view() and not any(views):
            call = Call(call.op, (call.args[0].clone(), *call.args[1:]), call.kwargs)
    return call.op(*call.args, **call.kwargs)


def _ratio(tensor: torch.Tensor, other: torch.Tensor) -> float | None:
    """The number by which `other` must be multiplied to give `tensor`, if there is one."""
    if tensor.shape != other.shape or tensor.is_complex() or not other.any():
        return None
    tensor, other = FLOAT64.wide_copy(tensor.detach()), FLOAT64.wide_copy(other.detach())
    ratio = float((tensor * other).sum() / other.square().sum())
    return ratio if gap_between(tensor, other * ratio).relative <= _PROPORTIONAL else None
