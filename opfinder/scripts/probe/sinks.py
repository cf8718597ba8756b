"""Sees the job's results: losses, gradients, weights, and what it prints, saves or reads."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from opfinder.runtime.settings import AUTOCAST
from opfinder.runtime.worker.imports import on_import
from opfinder.runtime.worker.observe.hiding import intercepted
from opfinder.runtime.worker.observe.tensors import dense_parts, is_inexact, tensors_in
from opfinder.scripts.fingerprints import OwnResult
from opfinder.scripts.log import A_RESULT, Sink
from opfinder.scripts.probe.probe import Probe
from opfinder.scripts.probe.scans import Entry, Reading

_SAVED = "a tensor that is saved"
_HANDED_OUT: list[tuple[Any, str, str]] = [
    (torch._tensor_str, "_str", "a tensor that is printed"),
    (torch.Tensor, "tolist", "a list that the script reads"),
    (torch.Tensor, "numpy", "an array that is handed to NumPy"),
    (torch.Tensor, "__reduce_ex__", _SAVED),
    (torch.nn.Parameter, "__reduce_ex__", _SAVED),
]


class Sinks:
    """Hands each result to the scans and the replays. It scans one itself, so no NaN needs a known origin."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._optimizer: Callable[[], torch.optim.Optimizer | None] = lambda: None
        probe.on_number = partial(self.reaches, sink="shown", what="a number that the script reads")
        probe.places.before_optimizer = self._before_optimizer
        probe.places.after_step = self._after_step

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Installs the hooks for the length of the block."""

        def watch_safetensors(module: Any) -> None:
            for name in ("save", "save_file"):
                stack.enter_context(intercepted(module, name, partial(self._hand_out, _SAVED)))

        with ExitStack() as stack:
            for owner, name, what in _HANDED_OUT:
                stack.enter_context(intercepted(owner, name, partial(self._hand_out, what)))
            for name in ("backward", "grad"):
                stack.enter_context(intercepted(torch.autograd, name, self._differentiate))
            stack.enter_context(on_import("safetensors.torch", watch_safetensors))
            yield

    def reaches(self, value: object, sink: Sink, what: str) -> None:
        """Notes that the tensors in a value are results."""
        probe = self._probe
        if probe.is_idle():
            return
        with probe.working("a result"):
            for tensor in dense_parts(tensors_in([value])):
                self._scan(tensor, sink, lambda: what)
                if sink != "operand":
                    is_summary = tensor.numel() == 1 and sink != "output" and probe.places.has_modules
                    self._compare(tensor, what, is_summary=is_summary, is_left_over=sink == "variable")

    def finish(self, variables: Mapping[str, object]) -> None:
        """Notes what the code leaves behind: its weights, their gradients and its variables."""
        tensors = {
            name: value for name, value in list(variables.items()) if issubclass(type(value), torch.Tensor)
        }
        with self._probe.working("a result"):
            weights = [
                *self._weights_of_roots(),
                *(one for one in tensors_in([tensors]) if one.is_leaf and one.requires_grad),
            ]
            self._check_weights(weights, "gradient")
            self._check_weights(weights, "weight")
        for name, value in tensors.items():
            self.reaches(value, "variable", f"the variable {name}")

    def _hand_out(self, what: str, proceed: Callable[[], Any], /, *args: Any, **kwargs: Any) -> Any:
        self.reaches((args[:1], kwargs), "shown", what)
        for tape in self._probe.thread.tapes:
            tape.is_whole = False
        return proceed()

    def _differentiate(self, proceed: Callable[[], Any], /, *args: Any, **kwargs: Any) -> Any:
        probe = self._probe
        if probe.is_idle() or probe.places.in_backward:
            return proceed()
        roots = tensors_in([args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))])
        with probe.working("a result"):
            losses = [root for root in dense_parts(roots) if root.numel() == 1]
        self.reaches(losses, "loss", "the loss")
        settings = probe.request.options.host.settings
        try:
            with ExitStack() as stack:
                if settings.get(AUTOCAST):  # autocast is meant for the forward pass alone
                    stack.enter_context(torch.autocast(settings.device_type, enabled=False))
                gradients = proceed()
        except RuntimeError as error:
            with probe.working("an error of the backward pass"):
                probe.crashes.backward_failed(roots, error)
            raise
        with probe.working("a result"):
            self._after_backward(gradients)
        return gradients

    def _after_backward(self, returned: object) -> None:
        """`returned` holds the gradients of `autograd.grad`, and is None for `backward`."""
        probe = self._probe
        if probe.checks:
            probe.checks.updates.train(
                dense_parts(() if probe.places.has_optimizer else self._weights_of_roots())
            )
            for gradient in dense_parts(tensors_in([returned])):
                probe.checks.reference_run.take_gradient([gradient], "an input")
            probe.checks.reference_run.end_backward()
        if returned is None:
            if not probe.places.has_optimizer:  # else a gradient scaler may still skip this step
                self._check_weights(self._weights_of_roots(), "gradient")
            probe.places.backward_done()

    def _before_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        probe = self._probe
        self._optimizer = weakref.ref(optimizer)
        if not probe.is_idle():
            with probe.working("a result"):
                self._check_weights(_weights_of(optimizer), "gradient")
                if probe.checks:
                    probe.checks.updates.train(dense_parts(_weights_of(optimizer)))
                probe.queue.flush()  # before the weights change, since a compiled graph may be run again

    def _after_step(self) -> None:
        probe = self._probe
        if not probe.is_idle():
            with probe.working("a result"):
                if optimizer := self._optimizer():
                    self._check_weights(_weights_of(optimizer), "weight")
                else:
                    probe.queue.flush()
                probe.end_step()

    def _weights_of_roots(self) -> list[torch.Tensor]:
        return [
            weight for root in list(self._probe.places.modules.roots.values()) for weight in root.parameters()
        ]

    def _check_weights(self, weights: Iterable[torch.Tensor], sink: Sink) -> None:
        """Looks at the weights, or at their gradients."""
        for weight in weights:
            if torch.nn.parameter.is_lazy(weight):
                continue
            tensor = weight if sink == "weight" else weight.grad if weight.is_leaf else None
            for part in dense_parts(tensors_in([tensor])):
                self._scan(part, sink, partial(self._describe_weight, weight, sink))
                if (
                    sink == "gradient"
                    and self._probe.fingerprints
                    and (maker := self._probe.notes.of(part).maker)
                ):
                    self._probe.fingerprints.add_result(
                        OwnResult(call=maker.number, what="a gradient", is_gradient=True)
                    )

    def _describe_weight(self, weight: torch.Tensor, sink: Sink) -> str:
        name = self._probe.name_of(weight)
        if sink == "gradient":
            return f"the gradient of {name}" if name else "a gradient"
        return f"the weight {name}" if name else "a weight"

    def _scan(self, tensor: torch.Tensor, sink: Sink, what: Callable[[], str]) -> None:
        probe = self._probe
        reading = Reading(tensor, probe.notes.of(tensor))
        note = reading.note
        # What is shown may have been written out of sight. A weight or an output is scanned by its next
        # reader.
        if sink in ("loss", "shown") or note.source or note.taint or (note.is_pending and sink != "weight"):
            if not reading.scan().started:
                return
        elif not note.is_pending:
            return
        stamp = probe.places.stamp(A_RESULT)
        probe.queue.submit(Entry(stamp, [reading], (), partial(probe.origins.reach, sink=sink, what=what)))

    def _compare(self, tensor: torch.Tensor, what: str, *, is_summary: bool, is_left_over: bool) -> None:
        probe = self._probe
        if probe.checks:
            probe.checks.reference_run.reaches(tensor, what, is_summary=is_summary)
            if not is_left_over:  # a variable may hold a hash on its way
                probe.checks.wraps.reaches(tensor, what)
        if probe.fingerprints and (maker := probe.notes.of(tensor).maker):
            result = OwnResult(
                call=maker.number, what=what, is_exact=not is_inexact(tensor), is_summary=is_summary
            )
            probe.fingerprints.add_result(result)


def _weights_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
