"""The dispatch mode through which a probe gets the job's calls, in every thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opfinder.runtime.settings import AUTOCAST
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.hiding import set_eval_frame
from opfinder.runtime.worker.observe.tensors import has_own_dispatch, tensors_in
from opfinder.scripts.probe.calling import Caller
from opfinder.scripts.probe.collectives import communicate
from opfinder.scripts.probe.graphs import COMPILED_BACKWARD, PlacedInterpreter
from opfinder.scripts.probe.opaque import run_opaque
from opfinder.scripts.probe.probe import Probe
from opfinder.scripts.probe.quick import QuickCaller

_C: Any = torch._C
_COMPOSITE = _C.DispatchKey.CompositeImplicitAutograd
_CONTROL_FLOW = ("cond", "while_loop", "map_impl", "scan", "invoke_subgraph")


class _ThreadState(threading.local):
    is_subclass_turn = False


class WatchMode(TorchDispatchMode):
    """Decides for each call whether it is watched, let through, or taken apart first."""

    supports_higher_order_operators = True

    def __init__(self, probe: Probe) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._probe = probe
        self._caller = QuickCaller(probe) if probe.request.options.nan_only else Caller(probe)
        self._thread = _ThreadState()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else torch.compile would run the job's compiled code eagerly

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's way imports the compiler, which takes seconds; `set_eval_frame` does not

    @contextmanager
    def in_this_thread(self) -> Iterator[None]:
        """Watches the calls of this thread, under the autocast of the target that the job runs on."""
        settings, thread = self._probe.request.options.host.settings, self._probe.thread
        with ExitStack() as stack:
            if dtype := settings.get(AUTOCAST):
                # Its cache of cast weights would outlive the optimizer's steps.
                stack.enter_context(
                    torch.autocast(settings.device_type, getattr(torch, str(dtype)), cache_enabled=False)
                )
            stack.enter_context(self)
            stack.callback(setattr, thread, "is_watched", thread.is_watched)
            thread.is_watched = True
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        compiler = set_eval_frame(None)
        try:
            return self._route(func, types, args, kwargs or {})
        finally:
            set_eval_frame(compiler)

    def _route(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        probe = self._probe
        if self._thread.is_subclass_turn:
            self._thread.is_subclass_turn = False
            return NotImplemented
        if not isinstance(func, torch._ops.OpOverload):
            return (
                func(*args, **kwargs) if self._lets_through() else self._run_higher_order(func, args, kwargs)
            )
        call = Call(func, args, kwargs)
        if len(call.tensors) < len(call.traits.needs_tensors):
            call = call.with_numbers_as_tensors()
        if self._lets_through() or probe.excerpts.causes(call):
            return func(*call.args, **kwargs)
        if probe.thread.rerun:
            probe.thread.rerun.admit(call)
        if types and any(map(has_own_dispatch, call.tensors)):
            return self._run_subclass(call)
        if call.traits.communicates:
            return communicate(probe, call)
        if call.traits.is_composite:
            with self:
                return func._op_dk(_COMPOSITE, *call.args, **kwargs)
        return self._caller.run(call)

    def _lets_through(self) -> bool:
        probe = self._probe
        if probe.is_idle():
            return True
        node = _C._current_autograd_node()
        return node is not None and not probe.thread.rerun and node.name() == COMPILED_BACKWARD

    def _run_subclass(self, call: Call) -> Any:
        """Lets a subclass such as DTensor turn a call into calls on plain tensors, which are watched."""

        def proceed() -> Any:
            with self:
                self._thread.is_subclass_turn = True
                try:
                    return call.op(*call.args, **call.kwargs)
                finally:
                    self._thread.is_subclass_turn = False

        return run_opaque(self._probe, call.name, call.tensors, proceed, call)

    def _run_higher_order(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Watches the branches of `cond` and the like. Any other operator that takes code is one call."""

        def watched(body: Callable[..., Any]) -> Callable[..., Any]:
            def run_body(*operands: Any) -> Any:
                with self:
                    if isinstance(body, torch.fx.GraphModule):
                        return PlacedInterpreter(body, self._probe.places).run(*operands)
                    return body(*operands)

            return run_body

        if func.name() in _CONTROL_FLOW:
            return func(*(watched(value) if callable(value) else value for value in args), **kwargs)
        if self._probe.thread.rerun and "triton" in func.name():
            raise RuntimeError("a kernel of the job must not run again")
        name = f"higher_order::{func.name()}"
        return run_opaque(self._probe, name, tensors_in((args, kwargs)), lambda: func(*args, **kwargs))
