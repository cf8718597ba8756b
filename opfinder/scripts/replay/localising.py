"""Finds the call at which compiled code parts from eager code, by compiling ever shorter stretches."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from functools import cache

import torch
from torch import fx

from opfinder.runtime.places import CallSite, describe
from opfinder.runtime.worker.observe.tensors import is_inexact, tensors_in
from opfinder.scripts.limits import AMPLIFIES, SINGLE, WRONG
from opfinder.scripts.log import Miscompiled
from opfinder.scripts.replay.gaps import epsilon, gap_between
from opfinder.scripts.replay.regions import Outcome, Region
from opfinder.scripts.replay.tape import Values, computes


class Localiser:
    """`run` gives the outcome of the region with one stretch of it compiled."""

    def __init__(self, region: Region, run: Callable[[range], Outcome]) -> None:
        self._region = region
        self._tape = region.tape
        self._eager = region.eager.values
        self._run = run
        self._shows = cache(self._shows_difference)

    def blame(self) -> tuple[Miscompiled, list[fx.Node]] | None:
        """The call to blame, and the nodes that must be compiled with it; None if no stretch differs."""
        count = len(self._tape.nodes)
        if not self._shows(range(count)):
            return None
        stop = bisect.bisect_left(range(count), True, 1, key=lambda stop: self._shows(range(stop)))
        # Short stretches compile quickly, and are the usual answer.
        length = 1
        while length < stop and not self._shows(range(stop - length, stop)):
            length *= 2
        lengths = range(length // 2 + 1, min(length, stop))
        shortest = lengths.start + bisect.bisect_left(
            lengths, True, key=lambda length: self._shows(range(stop - length, stop))
        )
        stretch = range(stop - min(shortest, stop), stop)
        nodes = [self._tape.nodes[position] for position in stretch]
        return self._blame_within(nodes, self._run(stretch)), nodes

    def _blame_within(self, nodes: list[fx.Node], outcome: Outcome) -> Miscompiled:
        values = outcome.values
        errors = {node: self._error(node, values) for node in self._tape.nodes}
        worst = max(nodes, key=errors.__getitem__)
        error, tensor = errors[worst], values.get(worst)
        is_rounding = isinstance(tensor, torch.Tensor) and error <= WRONG * epsilon(tensor.dtype)
        cast = nodes[0] if len(nodes) > 1 and self._narrows(nodes[0]) else None
        if is_rounding and not cast and (amplified := self._amplifier(nodes[-1], errors)):
            return amplified
        computing = [node for node in nodes if computes(node)] or nodes
        site, last = self._site(cast or computing[-1]), self._site(nodes[-1])
        company = "alone" if len(nodes) == 1 else f"with its neighbours up to {describe(last)}"
        text = f"Compiled {company}, it gives a result that is {error:.1e} off the eager one."
        if (
            is_rounding
            and not cast
            and (of_gradients := self._region.errors(outcome).of_gradients) > WRONG * error
        ):
            error, text = of_gradients, f"Compiled {company}, its backward makes the gradients differ."
        return Miscompiled(site=site, text=text, error=error)

    def _amplifier(self, source: fx.Node, errors: dict[fx.Node, float]) -> Miscompiled | None:
        def before(node: fx.Node) -> float:
            return max((_with_items(given, errors) for given in node.all_input_nodes), default=0.0)

        later = [node for node in self._tape.nodes[self._tape.nodes.index(source) + 1 :] if computes(node)]
        gains = {node: _with_items(node, errors) / max(before(node), SINGLE) for node in later}
        node = max(gains, key=gains.__getitem__, default=None)
        if node is None or gains[node] < AMPLIFIES:
            return None
        after = _with_items(node, errors)
        text = (
            f"Its inputs differ by only {before(node):.1e}, from compiling "
            f"{describe(self._site(source))}, and its result by {after:.1e}. "
            "It is sensitive, not wrong."
        )
        return Miscompiled(site=self._site(node), text=text, error=after, is_amplified=True)

    def _narrows(self, node: fx.Node) -> bool:
        """Whether a node rounds to a narrow float, which a fused kernel may leave out."""
        tensor = self._eager[node]
        return isinstance(tensor, torch.Tensor) and is_inexact(tensor) and tensor.element_size() < 4

    def _error(self, node: fx.Node, values: Values) -> float:
        tensor = values.get(node)
        if not isinstance(tensor, torch.Tensor):
            return 0.0
        gap = gap_between(tensor, self._eager[node])
        return 1.0 if gap.nonfinite else gap.relative

    def _site(self, node: fx.Node) -> CallSite:
        return self._tape.stamp_of(node).site_of(next(iter(tensors_in([self._eager[node]])), torch.empty(0)))

    def _shows_difference(self, stretch: range) -> bool:
        try:
            return self._region.differs(self._run(stretch))
        except Exception:  # a stretch of mere views compiles to nothing, and some cannot be compiled alone
            return False


def _with_items(node: fx.Node, errors: dict[fx.Node, float]) -> float:
    """A node's error; for one with several results, that of the worst."""
    items = [user for user in node.users if not isinstance(user.target, torch._ops.OpOverload)]
    return max(errors.get(one, 0.0) for one in (node, *items))
