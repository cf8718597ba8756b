"""Tells a sparse, nested or quantized kernel that hands its tensors on from one that takes them apart."""

import re

from opfinder.indexers.facts import Function, OperatorEntry, Use
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Step, Tier

_TAKES_APART = re.compile(r"values|indices|dense|buffer|dequantize|int_repr|unbind|padded|_impl$|Impl$")


def only_forwards(graph: Graph, kernel: Step, device: str) -> bool:
    """If so, the operators that it calls dispatch on the same key as it did."""
    if not isinstance(kernel.fact, Function):
        return False
    if any(_TAKES_APART.search(call.name) for call in kernel.fact.calls):
        return False
    return all(
        link.step is kernel or _calls_an_operator_of(graph, link, device)
        for link in graph.links(kernel, device)
        if link.tier == Tier.WORK and not link.flags & Use.CHECK
    )


def _calls_an_operator_of(graph: Graph, link: Link, device: str) -> bool:
    entry = link.step.fact
    return (
        isinstance(entry, OperatorEntry)
        and not link.flags & Use.PASSED
        and bool(graph.dispatcher.key_for(entry, device))
    )
