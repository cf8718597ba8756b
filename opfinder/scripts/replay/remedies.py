"""Tries changes on an excerpt, to see which of them removes the fault of its suspect."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import fx

from opfinder.runtime.worker.observe.calls import Call, traits_of
from opfinder.runtime.worker.observe.tensors import is_inexact, tensors_in
from opfinder.runtime.worker.tensors import dtype_name
from opfinder.scripts.limits import harmless_error
from opfinder.scripts.log import Spot, Trial
from opfinder.scripts.replay.excerpts import Excerpt
from opfinder.scripts.replay.gaps import epsilon, gap_between
from opfinder.scripts.replay.replaying import Widened
from opfinder.scripts.replay.stable_forms import stable_forms
from opfinder.scripts.replay.tape import Values, ancestors, computes, operator_of

_EPSILONS = (1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3)
# An operator that has a pole at zero -> the position of that argument, and the words for it.
_POLES = {
    "div": (1, "the divisor"),
    "addcdiv": (2, "the divisor"),
    **dict.fromkeys(("reciprocal", "rsqrt", "log", "log2", "log10", "pow"), (0, "its argument")),
}


class Runs:
    """An excerpt as the job ran it, and all in float64."""

    def __init__(self, excerpt: Excerpt) -> None:
        self.excerpt, self.tape = excerpt, excerpt.tape
        self.upto = self.tape.nodes[: excerpt.position + 1]
        self.plain = self.tape.run(self.tape.fresh_inputs(), self.upto, on_copies)
        self.exact = self.widened(torch.float64, self.upto)
        self.result = tensors_in([self.plain[excerpt.node], *excerpt.call.written])[0]

    def widened(self, dtype: torch.dtype, nodes: list[fx.Node]) -> Values:
        """The values of the nodes with every narrower float in `dtype`."""
        wide = Widened(dtype)
        inputs = self.tape.fresh_inputs(lambda _, tensor: wide.wide_copy(tensor))
        return self.tape.run(inputs, nodes, lambda _, call: on_copies(_, wide.widen(call)))


def on_copies(_: fx.Node, call: Call) -> Any:
    """Runs a call so that earlier values stay as they were."""
    call = call.isolated()
    result = call.op(*call.args, **call.kwargs)
    return call.written if result is None else result


def try_remedies(runs: Runs, spot: Spot | None) -> tuple[Trial, ...]:
    """Tries the changes from the best to the crudest, and stops at the first that works."""
    trials: list[Trial] = []
    for attempt in (_stable_trials(runs), _wider_trials(runs), _eps_trials(runs, spot)):
        with suppress(Exception):  # a change that cannot be run is no remedy
            for trial in attempt:
                trials.append(trial)
                if trial.worked:
                    return tuple(trials)
    return tuple(trials)


def _tried(change: str, before: torch.Tensor, after: torch.Tensor, exact: torch.Tensor) -> Trial:
    """A trial, which worked if it makes a bad result finite and as close to float64 as its dtype allows."""
    limit = harmless_error(epsilon(before.dtype))
    was, now = gap_between(before, exact), gap_between(after, exact)
    was_bad = not before.isfinite().all() or was.relative > limit
    worked = was_bad and bool(after.to(before.dtype).isfinite().all()) and now.relative <= limit
    is_known = bool(exact.isfinite().all())
    texts = (
        _state(tensor, gap.relative if is_known else None) for tensor, gap in ((before, was), (after, now))
    )
    return Trial(change=change, before=next(texts), after=next(texts), worked=worked)


def _state(tensor: torch.Tensor, error: float | None) -> str:
    if bad := int((~tensor.isfinite()).sum()):
        return f"{bad:,} of {tensor.numel():,} elements not finite"
    if error is None:
        return f"all finite, up to {float(tensor.abs().max()):.3g}"
    return f"all finite, {error:.1e} off float64"


def _whole_runs(runs: Runs) -> tuple[Values, Values]:
    tape = runs.tape
    return tape.run(tape.fresh_inputs(), tape.nodes, on_copies), runs.widened(torch.float64, tape.nodes)


def _stable_trials(runs: Runs) -> Iterator[Trial]:
    plain, exact = _whole_runs(runs)
    suspect = runs.excerpt.node
    for node in runs.tape.nodes:
        if suspect in ancestors([node]) or node in ancestors([suspect]):
            for name, compute in stable_forms(node):
                yield _tried(
                    f"use {name}", plain[node], compute(plain).reshape(plain[node].shape), exact[node]
                )


def _wider_trials(runs: Runs) -> Iterator[Trial]:
    """Runs the excerpt in the next wider dtype, up to the first result that fits the narrow one again."""
    dtype = torch.float32 if runs.result.element_size() < 4 else torch.float64
    if runs.result.dtype == dtype:
        return
    (plain, exact), wide = _whole_runs(runs), runs.widened(dtype, runs.tape.nodes)
    for node in runs.tape.nodes[runs.excerpt.position :]:
        if isinstance(plain[node], torch.Tensor) and is_inexact(plain[node]) and operator_of(node):
            used = ancestors([node])
            rounding = (one for one in runs.tape.nodes if one in used and _rounds(one, plain[one]))
            names = ", ".join(dict.fromkeys(str(operator_of(one)).strip("_") for one in rounding)) or "it"
            trial = _tried(f"compute {names} in {dtype_name(dtype)}", plain[node], wide[node], exact[node])
            if trial.worked and bool(exact[node].isfinite().all()):
                yield trial


def _rounds(node: fx.Node, value: object) -> bool:
    return (
        computes(node) and not traits_of(node.target).only_moves and any(map(is_inexact, tensors_in([value])))
    )


def _eps_trials(runs: Runs, spot: Spot | None) -> Iterator[Trial]:
    """Moves an argument off the pole at zero, by the least amount that keeps the later results finite too."""
    call, stamp = runs.excerpt.call, runs.excerpt.stamp
    position, where = _POLES.get(call.traits.base.removesuffix("_"), (None, ""))
    if not spot or ("eps" not in call.arguments and (position is None or spot.operands[position] != 0)):
        return
    is_root = stamp.node == "SqrtBackward0"  # it divides by twice the root
    for eps in _EPSILONS:
        arguments = dict(call.arguments)
        if position is None:
            change, arguments["eps"] = f"pass eps={eps:g}", max(eps, arguments["eps"] or 0)
        else:
            name = list(arguments)[position]
            value = arguments[name]
            arguments[name] = (value * value + 4 * eps).sqrt() if is_root else value + eps
            change = f"add {eps:g} {'under the root' if is_root else f'to {where}'}"
        outputs = (
            Call(call.op, tuple(list(arguments.values())[: len(call.args)]), call.kwargs).isolated().run()
        )
        values = {**runs.tape.fresh_inputs(), **runs.plain}
        values[runs.excerpt.node] = (
            outputs[0] if isinstance(runs.plain[runs.excerpt.node], torch.Tensor) else outputs
        )
        later = runs.tape.nodes[runs.excerpt.position + 1 :]
        results = tensors_in([outputs, *map(runs.tape.run(values, later, on_copies).get, later)])
        if all(result.isfinite().all() for result in results):
            yield Trial(
                change=change, before=_state(runs.result, None), after=_state(outputs[0], None), worked=True
            )
