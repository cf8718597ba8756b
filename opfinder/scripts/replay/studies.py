"""Measures what float64 makes of a suspect's values, from which a judge can name the mechanism."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import fx

from opfinder.runtime.worker.observe.calls import traits_of
from opfinder.runtime.worker.observe.tensors import is_inexact, tensors_in
from opfinder.scripts.log import Spot, Study
from opfinder.scripts.replay.accuracy import FLOAT64
from opfinder.scripts.replay.excerpts import Excerpt
from opfinder.scripts.replay.remedies import Runs, try_remedies
from opfinder.scripts.replay.tape import operator_of

_RUINED = 0.5  # the relative error at which an element has no correct digit


def study_of_nonfinite(excerpt: Excerpt) -> Study | None:
    """Looks into a call that made a NaN or an infinity. None if the excerpt cannot be run."""
    with suppress(Exception):
        runs = Runs(excerpt)
        spot = _spot_on_same_inputs(runs, lambda result, _: ~result.isfinite())
        is_inputs_fault = spot is not None and not math.isfinite(spot.exact or 0.0)
        upstream = _ruined_earlier(runs) if is_inputs_fault else None
        return Study(spot=spot, upstream=upstream, trials=try_remedies(runs, spot))
    return None


def study_of_range(excerpt: Excerpt) -> Study | None:
    """Looks into a call whose result overflowed or underflowed, and was made finite or zero later."""
    with suppress(Exception):
        runs = Runs(excerpt)
        spot = _spot_on_same_inputs(runs, _is_ruined)
        return Study(spot=spot, trials=try_remedies(runs, None))
    return None


def study_of_amplifier(excerpt: Excerpt) -> Study | None:
    """Looks into a call that made a small error of its inputs large."""
    with suppress(Exception):
        runs = Runs(excerpt)
        exact = runs.exact[excerpt.node]
        spot = _spot(runs, excerpt.node, runs.result, exact, (FLOAT64.wide_copy(runs.result) - exact).abs())
        return Study(spot=spot, upstream=_ruined_earlier(runs), trials=try_remedies(runs, None))
    return None


def _spot_on_same_inputs(
    runs: Runs, is_bad: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
) -> Spot | None:
    call = runs.excerpt.call
    for result, exact in zip(call.isolated().run(), FLOAT64.replay(call), strict=False):
        if is_inexact(result) and (bad := is_bad(result, exact).to(exact.device)).any():
            # Of the bad elements, the one that is largest in float64 shows an overflow best.
            weights = bad * (1 + exact.abs().nan_to_num(0.0, 0.0, 0.0))
            spot = _spot(runs, runs.excerpt.node, result, exact, weights)
            return replace(spot, count=int(bad.sum()))
    return None


def _spot(
    runs: Runs, node: fx.Node, result: torch.Tensor, exact: torch.Tensor, weights: torch.Tensor
) -> Spot:
    """The element of a node's result that has the largest weight."""
    position = int(weights.reshape(-1).argmax())

    def element(tensor: torch.Tensor | float) -> float:
        if not isinstance(tensor, torch.Tensor):
            return float(tensor)
        value = tensor.expand(result.shape).reshape(-1)[position].item()
        return abs(value) if isinstance(value, complex) else float(value)

    operands: list[float] = []
    if operator_of(node) == "rsub" or (operator_of(node) and traits_of(node.target).is_pointwise):
        given = fx.node.map_arg(node.args, runs.plain.__getitem__)
        operands = [element(value) for value in given if isinstance(value, torch.Tensor | int | float)]
    site = runs.tape.stamp_of(node).site_of(result)
    return Spot(
        site=site, value=element(result), exact=element(exact), operands=tuple(operands), size=result.numel()
    )


def _is_ruined(result: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    error = (FLOAT64.wide_copy(result) - exact).abs()
    return exact.isfinite() & ~(error <= _RUINED * exact.abs())


def _ruined_earlier(runs: Runs) -> Spot | None:
    """The earlier call at which rounding ruined an element, if the suspect is sound where nothing rounds."""
    suspect = runs.excerpt.node
    exact = tensors_in([runs.exact[suspect]])[0]
    if not _is_ruined(runs.result, exact).any():
        return None
    ruined = {
        node: bad
        for node in runs.upto
        if isinstance(value := runs.plain[node], torch.Tensor) and is_inexact(value)
        if (bad := _is_ruined(value, runs.exact[node])).any()
    }
    # Back from the suspect, along operands that are ruined too.
    node = suspect
    while earlier := [one for one in node.all_input_nodes if one in ruined]:
        node = max(earlier, key=lambda one: float(ruined[one].float().mean()))
    if node is suspect:
        return None
    is_signed_wrongly = FLOAT64.wide_copy(runs.plain[node]) * runs.exact[node] <= 0
    spot = _spot(
        runs, node, runs.plain[node], runs.exact[node], ruined[node] * (1 + is_signed_wrongly.double())
    )
    return replace(spot, count=int(ruined[node].sum()))
