"""Calls whose inside a probe cannot see. It scans what goes in and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from opfinder.runtime.worker.imports import on_import
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.hiding import intercepted
from opfinder.runtime.worker.observe.tensors import dense_parts, tensors_in
from opfinder.scripts.probe.calling import TOUCHES_ELEMENTS
from opfinder.scripts.probe.origins import Facts
from opfinder.scripts.probe.probe import Probe

# The modules of Triton that launch kernels: compiled, and in its interpreter.
_TRITON_LAUNCHERS = {"triton.runtime.jit": "JITFunction", "triton.runtime.interpreter": "InterpretedFunction"}


def run_opaque(
    probe: Probe,
    name: str,
    tensors: Sequence[torch.Tensor],
    proceed: Callable[[], Any],
    call: Call | None = None,
) -> Any:
    """Runs a call, and records it as one unless its own calls were seen. `call` is given for a subclass's."""
    stamp = inputs = None
    with probe.working(name):
        stamp = probe.places.stamp(name)
        probe.places.remember(stamp, tensors)
        inputs = probe.inputs_of(dense_parts(call.reads if call else tensors))
    result = proceed()
    touches_elements = not call or call.traits.role in TOUCHES_ELEMENTS
    if stamp and inputs is not None and probe.places.calls == stamp.number and touches_elements:
        with probe.working(name):
            if outputs := dense_parts(call.outputs(result) if call else tensors_in([result])):
                probe.recorder.remark("unseen", f"the inside of {name}")
                probe.record_opaque(stamp, inputs, outputs, Facts(is_opaque=not call))
    return result


@contextmanager
def letting_through(probe: Probe) -> Iterator[None]:
    """Leaves the calls of the block unwatched, since they are parts of one opaque call."""
    probe.thread.opaque_depth += 1
    try:
        yield
    finally:
        probe.thread.opaque_depth -= 1


@contextmanager
def watching_triton(probe: Probe) -> Iterator[None]:
    """Records each launch of one of the job's Triton kernels."""

    def launch(proceed: Callable[[], Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if probe.is_idle() or kwargs.get("warmup"):
            return proceed()
        return _launch(probe, f"triton::{kernel.fn.__name__}", tensors_in((args, kwargs)), proceed)

    def install(module: Any) -> None:
        stack.enter_context(intercepted(getattr(module, _TRITON_LAUNCHERS[module.__name__]), "run", launch))

    with ExitStack() as stack:
        for name in _TRITON_LAUNCHERS:
            stack.enter_context(on_import(name, install))
        yield


def _launch(probe: Probe, name: str, arguments: list[torch.Tensor], proceed: Callable[[], Any]) -> Any:
    """A kernel gets bare pointers.

    Memory that nothing had written is its output, and it may write to the rest.
    """
    stamp = None
    with probe.working(name):
        tensors = dense_parts(arguments)
        fresh = [tensor for tensor in tensors if probe.notes.of(tensor).source == "unwritten"]
        others = [tensor for tensor in tensors if probe.notes.of(tensor).source != "unwritten"]
        inputs = probe.inputs_of(others, others)
        stamp = probe.places.stamp(name)
        probe.places.remember(stamp, tensors)
    with letting_through(probe):
        result = proceed()
    if stamp:
        with probe.working(name):
            probe.recorder.remark("unseen", "the script's own Triton kernels")
            probe.record_opaque(stamp, inputs, fresh, Facts(is_opaque=True))
            probe.record_writes(stamp, inputs, others, Facts(is_opaque=True, may_mask=False))
            if probe.checks:
                probe.checks.reference_run.restart(others)
    return result
