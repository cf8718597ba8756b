"""Recognises kernels that only hand their arguments on to another operator."""

import re

from opfinder.indexers.facts import Use
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Tier, TrailStep

_TAKES_APART = re.compile(r"values|indices|dense|buffer|dequantize|int_repr|unbind|padded|_impl$|Impl$")


def only_forwards(graph: Graph, kernel: TrailStep, device: str) -> bool:
    """Whether a kernel passes its tensors on whole, so that its operators dispatch on the same key."""
    if not kernel.function or any(_TAKES_APART.search(call.name) for call in kernel.function.calls):
        return False
    return all(
        link.step is kernel or _calls_an_operator_of(graph, link, device)
        for link in graph.links(kernel)
        if link.tier == Tier.WORK and not link.flags & Use.CHECK
    )


def _calls_an_operator_of(graph: Graph, link: Link, device: str) -> bool:
    entry = link.step.entry
    return entry is not None and not link.flags & Use.PASSED and bool(graph.dispatcher.key_for(entry, device))


def aliased_operator(graph: Graph, operator: TrailStep) -> TrailStep:
    """The operator that an alias such as `divide` hands its call to; any other operator itself."""
    seen = {operator}
    while operator.entry and graph.dispatcher.is_implicit(operator.entry, "cpu"):
        calls = [call for link in graph.links(operator, "cpu") for call in graph.links(link.step)]
        if (
            len(calls) != 1
            or calls[0].step in seen
            or not calls[0].step.entry
            or not calls[0].flags & Use.RETURNED
        ):
            break
        seen.add(operator := calls[0].step)
    return operator
