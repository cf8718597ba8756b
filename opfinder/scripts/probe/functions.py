"""Records the forward of the job's own `autograd.Function`s, to hold their backward against it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from opfinder.runtime.places import CallSite
from opfinder.runtime.worker.observe.hiding import intercepted
from opfinder.runtime.worker.observe.tensors import is_dense, is_inexact, tensors_in
from opfinder.scripts.log import Differentiated
from opfinder.scripts.probe.probe import Probe
from opfinder.scripts.replay.budget import bytes_of
from opfinder.scripts.replay.derivatives import RecordedForward
from opfinder.scripts.replay.tape import Tape

_FIRST_CALLS = 4  # of each Function are checked, and then every one whose number is a power of two
_COPIES = 16  # of its arguments, as an estimate of the memory for its forward and backward in float64
_NOT_COMPARED = "the backward of {} could not be held against its forward"


@contextmanager
def watching_functions(probe: Probe) -> Iterator[None]:
    """Wraps the native `apply` that `Function.apply` calls, or that it is from torch 2.14 on."""
    classes, functions = torch.autograd.function, _Functions(probe)
    native = SimpleNamespace(apply=vars(torch._C._FunctionBase)["apply"])
    is_direct = vars(classes.Function)["apply"] is native.apply
    owner = classes.Function if is_direct else classes._SingleLevelFunction
    with ExitStack() as stack:
        stack.enter_context(intercepted(native, "apply", functions.apply))
        stack.enter_context(patch.object(owner, "apply", classmethod(native.apply), create=True))
        if is_direct:
            stack.enter_context(intercepted(classes.BackwardCFunction, "apply", functions.backward))
        yield


class _Functions:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._calls: Counter[str] = Counter()
        self._applied: set[str] = set()

    def backward(self, proceed: Callable[[], Any], node: Any, /, *_: Any) -> Any:
        """Notes a Function that got past the wrapper, since the job took its `apply` before the check."""
        name = node._forward_cls.__name__
        if name not in self._applied and self._is_checked(node._forward_cls):
            self._probe.recorder.skip(f"{name}.apply was bound before the check, which hides its forward")
        return proceed()

    def _is_checked(self, function: type) -> bool:
        is_torchs = function.__module__.partition(".")[0] == "torch"
        if is_torchs or torch._C._are_functorch_transforms_active() or self._probe.is_idle():
            return False
        with self._probe.working(function.__name__):
            self._probe.greet()  # this may be the job's first call
        return self._probe.checks is not None

    def apply(self, proceed: Callable[[], Any], function: type, /, *args: Any, **named: Any) -> Any:
        probe, name = self._probe, function.__name__
        self._applied.add(name)
        if not self._is_checked(function) or not torch.is_grad_enabled():
            return proceed()
        if tensors_in(named.values()):
            probe.recorder.skip(_NOT_COMPARED.format(name))
            return proceed()
        tape = None
        with probe.working(name):
            tensors = [value for value in args if isinstance(value, torch.Tensor)]
            stamp = probe.places.stamp(f"{name}.backward")
            if probe.is_selected(stamp) and self._is_due(name, tensors):
                fresh = Tape()
                arguments, tape = [fresh.input(tensor, tensor) for tensor in tensors], fresh
        if tape is None:
            return proceed()
        collectives = probe.collectives
        probe.thread.tapes.append(tape)
        try:
            result = proceed()
        finally:
            probe.thread.tapes.remove(tape)
        with probe.working(name):
            outputs = [
                one for one in tensors_in([result]) if one.grad_fn and is_dense(one) and is_inexact(one)
            ]
            if outputs and probe.collectives == collectives:
                forward = RecordedForward(tape, arguments, {one.output_nr: one for one in outputs})
                node: Any = outputs[0].grad_fn
                self._check_backward(
                    node, forward, replace(stamp.site_of(outputs[0]), phase="backward", node=node.name())
                )
        return result

    def _is_due(self, name: str, tensors: Sequence[torch.Tensor]) -> bool:
        if not any(tensor.requires_grad for tensor in tensors) or not all(map(is_dense, tensors)):
            return False
        self._calls[name] += 1
        count = self._calls[name]
        if count > _FIRST_CALLS and count & (count - 1):
            return False
        self._probe.budget.check(_COPIES * bytes_of(tensors), tensors[0].device)
        return True

    def _check_backward(self, node: Any, forward: RecordedForward, site: CallSite) -> None:
        probe, name = self._probe, site.op.removesuffix(".backward")
        waiting, collectives = [forward], [0]

        def before(_: object) -> None:
            collectives[0] = probe.collectives

        def after(gradients: Sequence[Any], upstream: Sequence[Any]) -> None:
            if not waiting or probe.is_idle():
                return
            with probe.working(name):
                recorded, records = waiting.pop(), None
                with suppress(RuntimeError):  # autograd cannot differentiate every operator
                    if probe.collectives == collectives[0]:
                        records = recorded.compare(site, name, gradients, upstream)
                if records is None:
                    probe.recorder.skip(_NOT_COMPARED.format(name))
                for record in records or ():
                    kind = (site.identity, record.argument, record.is_flat, record.passes_through)
                    if probe.recorder.is_new(Differentiated, kind, record.error):
                        probe.recorder.append(record)

        node.register_prehook(before)
        node.register_hook(after)
