"""Watches the graphs of the job's own `torch.compile`. Each runs as the job compiled it, and is one call.

If one makes a NaN or an infinity, its graph is run again op by op to find the line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final, NamedTuple
from unittest.mock import patch

import torch
from torch import fx
from torch.utils._python_dispatch import TorchDispatchMode

from opfinder.runtime.places import Place
from opfinder.runtime.worker.imports import on_import
from opfinder.runtime.worker.observe.hiding import experimenting, is_hidden
from opfinder.runtime.worker.observe.modules import plain_path
from opfinder.runtime.worker.observe.places import Places, place_of
from opfinder.runtime.worker.observe.tensors import dense_parts, tensors_in
from opfinder.scripts.probe.opaque import letting_through
from opfinder.scripts.probe.origins import Facts, Taint, gravest
from opfinder.scripts.probe.probe import Probe
from opfinder.scripts.probe.rerun import Rerun
from opfinder.scripts.replay.tape import Tape

COMPILED_BACKWARD: Final = "CompiledFunctionBackward"
_NAME = "torch.compile"
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_MOST_RERUNS = 8  # of one graph, for a job that goes on with NaN

_watching: list[tuple[Probe, TorchDispatchMode]] = []  # the innermost last


class PlacedInterpreter(fx.Interpreter):
    """Runs a captured graph node by node, and gives each call the line and module that it came from."""

    def __init__(self, graph: fx.GraphModule, places: Places, outer: Place | None = None) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self._places = places
        self._outer = outer or places.stamp("").place

    def run_node(self, n: fx.Node) -> Any:
        if self._places.in_backward and not n.meta.get("stack_trace"):
            return super().run_node(n)
        with self._places.at(self._place_of(n)):
            return super().run_node(n)

    def _place_of(self, node: fx.Node) -> Place:
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        place, _ = place_of(((path, int(line), None) for path, line in reversed(frames)), None)
        outer = self._outer
        place = replace(place if place.path else outer, module=outer.module, module_type=outer.module_type)
        for source, kind in list((node.meta.get("nn_module_stack") or {}).values())[-1:]:
            # Dynamo writes a path as L['self'].blocks[0] or L['self']._modules['blocks'].
            names = [name for name in re.findall(r"\w+", source) if name not in ("getattr", "_modules")][2:]
            path = plain_path(".".join(filter(None, [outer.module, *names])))
            place = replace(place, module=path, module_type=getattr(kind, "__name__", str(kind)))
        return place


class _Graph:
    """A compiled graph, in the place of the function that the backend returned."""

    def __init__(
        self, probe: Probe, mode: TorchDispatchMode, graph: fx.GraphModule, compiled: Callable[..., Any]
    ) -> None:
        self.probe = probe
        self._mode = mode
        self._graph = graph
        self._compiled = compiled
        self._reruns = 0
        self._mask: Taint | None = None  # what a rerun found, if that was only a mask's infinity

    def run(self, *args: Any) -> Any:
        """Makes the call of the job."""
        probe = self.probe
        if probe.is_idle() or probe.thread.rerun:
            return self._compiled(*args)
        if getattr(self._compiled, "__self__", None) is self._graph and not probe.compile_check:
            return PlacedInterpreter(self._graph, probe.places).run(*args)  # the backend compiles nothing
        stamp = eager = None
        modes = _Modes.now()
        with probe.working(_NAME):
            probe.greet()
            given = dense_parts(tensors_in(args))
            inputs, versions = probe.inputs_of(given), _versions(given)
            stamp = probe.places.stamp(_NAME)
            again = partial(self._op_by_op, args, stamp.place, modes)
            if probe.compile_check and probe.is_selected(stamp) and probe.compile_check.wants(self):
                eager = self._recorded(again)
        with letting_through(probe):
            result = self._compiled(*args)
        if stamp:
            with probe.working(_NAME):
                results = tensors_in([result])
                changed = [
                    one for one, old, new in zip(given, versions, _versions(given), strict=True) if old != new
                ]
                for reading in inputs:
                    reading.tensor = None if any(reading.tensor is one for one in changed) else reading.tensor
                known = {tensor.untyped_storage()._cdata for tensor in given}
                made = [one for one in dense_parts(results) if one.untyped_storage()._cdata not in known]
                probe.recorder.remark("unseen", "compiled code")
                facts = Facts(is_opaque=True, is_compiled=True, inside=partial(self._origin_inside, again))
                probe.record_opaque(stamp, inputs, made + changed, facts)
                self._watch_backward(results, again, stamp.place)
                if eager and probe.compile_check:
                    probe.compile_check.check(*eager, "the compiled graph", stamp.site(), results)
        return result

    def _watch_backward(self, results: list[torch.Tensor], again: Callable[..., Any], place: Place) -> None:
        node = next(
            (one.grad_fn for one in results if one.grad_fn and one.grad_fn.name() == COMPILED_BACKWARD), None
        )
        slots = [one.output_nr if node and one.grad_fn is node else None for one in results]
        probe, waiting = self.probe, [again]

        def after_backward(gradients: Sequence[Any], upstream: Sequence[Any]) -> None:
            if probe.is_idle():
                return
            with probe.working(_NAME):
                stamp = probe.places.stamp(_NAME)._replace(place=place)
                weights = [None if slot is None else upstream[slot] for slot in slots]
                # The graph's inputs are let go with the first backward pass, as its saved tensors are.
                inside = partial(self._origin_inside, partial(waiting.pop(), weights)) if waiting else None
                inputs = probe.inputs_of(dense_parts(tensors_in(upstream)))
                outputs = dense_parts(tensors_in(gradients))
                probe.record_opaque(
                    stamp, inputs, outputs, Facts(is_opaque=True, is_compiled=True, inside=inside)
                )

        if node:
            node.register_hook(after_backward)

    def _origin_inside(self, again: Callable[[], list[torch.Tensor]], has_nan: bool) -> Taint | None:
        """The taint that the graph's results get when it runs op by op; None if they get none."""
        if self._mask and not has_nan:
            return self._mask
        self._reruns += 1
        with suppress(Exception):  # then the graph as a whole is blamed
            results = dense_parts(again()) if self._reruns <= _MOST_RERUNS else []
            taint = gravest(filter(None, (self.probe.notes.of(result).taint for result in results)))
            if taint.is_nan == has_nan:
                self._mask = taint if taint.trace.origin.source == "literal" and not has_nan else None
                return taint
        return None

    def _recorded(self, again: Callable[..., list[torch.Tensor]]) -> tuple[Tape, list[torch.Tensor]] | None:
        tape = Tape()
        try:
            return tape, again(tape=tape)
        except Exception as error:
            self.probe.recorder.failed("a compiled graph", error)
            return None

    def _op_by_op(
        self,
        args: Sequence[Any],
        place: Place,
        modes: _Modes,
        upstream: Sequence[torch.Tensor | None] | None = None,
        tape: Tape | None = None,
    ) -> list[torch.Tensor]:
        """The graph's results, or with `upstream` its gradients, computed under watch and on copies."""
        probe = self.probe
        with ExitStack() as stack:
            stack.enter_context(experimenting())
            stack.enter_context(probe.rerunning(Rerun(probe.request.options.pure), tape))
            stack.enter_context(self._mode)
            with probe.places.at(place):
                copies = [_copy(value) for value in args]
            modes.enter(stack)
            results = tensors_in([PlacedInterpreter(self._graph, probe.places, place).run(*copies)])
            if upstream is None:
                return results
            pairs = [
                (one, weights) for one, weights in zip(results, upstream, strict=True) if weights is not None
            ]
            leaves = [one for one in tensors_in(copies) if one.requires_grad]
            outputs, weights = zip(*pairs, strict=True)
            return tensors_in(torch.autograd.grad(outputs, leaves, weights, allow_unused=True))


def _copy(value: Any) -> Any:
    """An input that the graph may write to.

    A parameter is not copied, and a rerun stops before writing to one.
    """
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.detach().requires_grad_(value.requires_grad)
    return copy if isinstance(value, torch.nn.Parameter) else copy.clone()


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


class _Modes(NamedTuple):
    """The state of autograd and autocast in which the job called a graph."""

    has_grad: bool
    autocast: dict[str, torch.dtype]  # by type of device

    @classmethod
    def now(cls) -> _Modes:
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        return cls(torch.is_grad_enabled(), {device: torch.get_autocast_dtype(device) for device in devices})

    def enter(self, stack: ExitStack) -> None:
        stack.enter_context(torch.set_grad_enabled(self.has_grad))
        for device, dtype in self.autocast.items():
            stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))


@contextmanager
def watching_graphs(probe: Probe, mode: TorchDispatchMode) -> Iterator[None]:
    """Wraps what the job's backends return, from the time that it imports the compiler."""

    def install(module: Any) -> None:
        compile_graph = module.OutputGraph.call_user_compiler

        def compile_and_wrap(output: Any, graph: fx.GraphModule, *args: Any) -> Any:
            compiled = compile_graph(output, graph, *args)
            return compiled if is_hidden() or output.export else _wrapped(graph, compiled)

        stack.enter_context(patch.object(module.OutputGraph, "call_user_compiler", compile_and_wrap))

    with ExitStack() as stack, on_import("torch._dynamo.output_graph", install):
        _watching.append((probe, mode))
        stack.callback(_watching.remove, (probe, mode))
        yield


def _wrapped(graph: fx.GraphModule, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled graph for Dynamo's cache, where it may outlive the probe that saw it being compiled."""
    watched: list[_Graph] = []

    def run(*args: Any) -> Any:
        if not _watching:
            watched.clear()
            return compiled(*args)
        probe, mode = _watching[-1]
        if not watched or watched[0].probe is not probe:
            watched[:] = [_Graph(probe, mode, graph, compiled)]
        probe.graphs += 1
        return watched[0].run(*args)

    return run
