"""Finds the call at which compiled code parts from eager code, by compiling ever shorter stretches."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import fx

from opfinder.aten.operator_roles import OperatorRole
from opfinder.runtime.worker.compiler import must_compile
from opfinder.scripts.results import Site
from opfinder.scripts.worker.accuracy import WRONG
from opfinder.scripts.worker.calls import is_inexact, traits_of
from opfinder.scripts.worker.drift import AMPLIFIES
from opfinder.scripts.worker.findings import describe
from opfinder.scripts.worker.gaps import epsilon, gap_between
from opfinder.scripts.worker.tape import Tape, Values

Differs = Callable[[list[torch.Tensor], list[torch.Tensor]], bool]


class Localiser:
    """`differs` says whether the tape's results are too far from the eager ones."""

    def __init__(self, tape: Tape, backend: str, differs: Differs, compile: Callable[..., Any]) -> None:
        self._compile = compile
        self._tape = tape
        self._backend = backend
        self._differs = differs
        self._eager = tape.run()
        self._shows = cache(self._shows_difference)

    def blame(self) -> tuple[Site, list[Site]] | None:
        """The call to blame, and those that must be compiled with it; None if the tape does not differ."""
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
        return self._blame_within(nodes, self._run(stretch)), [self._tape.site_of(node) for node in nodes]

    def _blame_within(self, nodes: list[fx.Node], values: Values) -> Site:
        errors = {node: self._error(node, values) for node in self._tape.nodes}
        worst = max(nodes, key=errors.__getitem__)
        error, tensor = errors[worst], values.get(worst)
        is_rounding = isinstance(tensor, torch.Tensor) and error <= WRONG * epsilon(tensor.dtype)
        cast = nodes[0] if len(nodes) > 1 and self._narrows(nodes[0]) else None
        if is_rounding and not cast and (amplified := self._amplifier(nodes[-1], errors)):
            return amplified
        computing = [node for node in nodes if _computes(node)] or nodes
        site, last = self._tape.site_of(cast or computing[-1]), self._tape.site_of(nodes[-1])
        company = "alone" if len(nodes) == 1 else f"with its neighbours up to {describe(last)}"
        text = f"Compiled {company}, it gives a result that is {error:.1e} off the eager one."
        return replace(site, kind="own", text=text, error=error)

    def _amplifier(self, source: fx.Node, errors: dict[fx.Node, float]) -> Site | None:
        def before(node: fx.Node) -> float:
            return max((_with_items(given, errors) for given in node.all_input_nodes), default=0.0)

        later = [node for node in self._tape.nodes[self._tape.nodes.index(source) + 1 :] if _computes(node)]
        gains = {
            node: _with_items(node, errors) / max(before(node), epsilon(torch.float32)) for node in later
        }
        node = max(gains, key=gains.__getitem__, default=None)
        if node is None or gains[node] < AMPLIFIES:
            return None
        after = _with_items(node, errors)
        text = (
            f"Its inputs differ by only {before(node):.1e}, from compiling "
            f"{describe(self._tape.site_of(source))}, and its result by {after:.1e}. "
            "It is sensitive, not wrong."
        )
        return replace(self._tape.site_of(node), kind="amplified", text=text, error=after)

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

    def _run(self, stretch: range) -> Values:
        with must_compile():
            return self._tape.run(stretch, lambda module: self._compile(module, backend=self._backend))

    def _shows_difference(self, stretch: range) -> bool:
        try:
            values = self._run(stretch)
        except Exception:  # a stretch of mere views compiles to nothing, and some cannot be compiled alone
            return False
        results = self._tape.results
        return self._differs([values[node] for node in results], [self._eager[node] for node in results])


def _computes(node: fx.Node) -> bool:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return is_operator and traits_of(node.target).role in (OperatorRole.COMPUTES, OperatorRole.COPIES)


def _with_items(node: fx.Node, errors: dict[fx.Node, float]) -> float:
    """A node's error; for one with several results, that of the worst."""
    items = [user for user in node.users if not isinstance(user.target, torch._ops.OpOverload)]
    return max(errors.get(one, 0.0) for one in (node, *items))
