"""Learns from Inductor which operators went into each kernel that it generates."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

from torch import fx
from torch._inductor import config, debug
from torch._inductor.graph import GraphLowering


class FusedKernel(NamedTuple):
    """One launch of a generated kernel."""

    name: str
    operators: tuple[str, ...]  # after the decompositions
    stack_traces: tuple[str, ...]


@contextmanager
def kernels_recorded() -> Iterator[list[FusedKernel]]:
    """Yields a list that fills as the block compiles. It stays empty where torch keeps no such record."""
    kernels: list[FusedKernel] = []
    if not hasattr(debug, "create_kernel_information_json"):
        yield kernels
        return
    compile_to_module = GraphLowering.compile_to_module

    def compile_and_record(graph: GraphLowering) -> Any:
        module = compile_to_module(graph)
        # Inductor forgets this as soon as the graph is done.
        for launch, about in debug.create_kernel_information_json().items():
            operators = dict.fromkeys(re.sub(r"_\d+$", "", node) for node in about["post_grad_nodes"])
            if "fused" in launch:
                kernels.append(
                    FusedKernel(launch.partition(":")[0], tuple(operators), tuple(about["stack_traces"]))
                )
        return module

    with (
        config.patch({"trace.provenance_tracking_level": 1, "force_disable_caches": True}),
        patch.object(GraphLowering, "compile_to_module", compile_and_record),
    ):
        yield kernels


def kernel_of(nodes: Sequence[fx.Node], kernels: Sequence[FusedKernel]) -> FusedKernel | None:
    """The first kernel that holds one of these nodes of the compiled tape."""
    for node in nodes:
        # Inductor quotes the line of the graph's generated code, which assigns to the node's name.
        line = re.compile(rf"^\s*{re.escape(node.name)} = ", re.MULTILINE)
        for kernel in kernels:
            if any(line.search(stack) for stack in kernel.stack_traces):
                return kernel
    return None
