"""Runs one program on fresh copies of its inputs, and notices results that no input decides."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from types import CodeType
from typing import Any

import torch

from opfinder.kernels.programs.wrapping import wrapped
from opfinder.kernels.protocol import GRADIENT_SUFFIX, Conditions, Job, RecordedCall
from opfinder.kernels.worker.calls import CallRecorder
from opfinder.kernels.worker.catalog import computes
from opfinder.runtime.settings import COMPILE
from opfinder.runtime.worker.compiler import must_compile
from opfinder.runtime.worker.namespace import provided_values
from opfinder.runtime.worker.tensors import dtype_name, leaves, plain, to_raw

Outputs = dict[str, torch.Tensor]

_PROVIDED = provided_values()


class Evaluation:
    """One job on one set of inputs. Each method runs it afresh."""

    def __init__(self, job: Job, inputs: dict[str, torch.Tensor], conditions: Conditions) -> None:
        self.job = job
        self.inputs = inputs
        self.device = torch.device(job.settings.device)
        self.seed = conditions.seed
        self.backward = conditions.backward
        self._code = wrapped(
            job.code, {name: dtype_name(t.dtype) for name, t in inputs.items()}, job.settings
        )
        self._compiles = "compile" in self._code

    def run(self) -> tuple[Outputs, bool]:
        """The outputs, and whether they depend on the seed."""
        seeded = self._reseed(self.seed)
        outputs = {name: plain(tensor) for name, tensor in self._execute().items()}
        after = self._generator_state()
        if torch.equal(seeded, after):
            return outputs, False
        # Code that sets its own seed leaves the generator in one state, whatever it started from.
        self._reseed(self.seed + 1)
        self._execute()
        is_seeded = torch.equal(after, self._generator_state())
        return outputs, not is_seeded and not self._draws_only_weights(outputs)

    def calls(self, outputs: Outputs) -> tuple[RecordedCall, ...]:
        """The torch functions that the code calls; none if watching them changes its `outputs`."""
        if self._compiles:  # the compiler would trace the recorder too
            return ()
        self._reseed(self.seed)
        watched = self._compute(self._prepare(), recorder := CallRecorder(self._generator_state))
        is_same = all(
            to_raw(plain(watched[name])).data.tobytes() == to_raw(outputs[name]).data.tobytes()
            for name in outputs
        )
        return tuple(recorder.calls) if is_same else ()

    def _draws_only_weights(self, outputs: Outputs) -> bool:
        """The weights of a module that is built on the CPU are the same on every target, as inputs are."""
        if not self.inputs and self.device.type != "cpu":
            return False
        with suppress(Exception):  # an inspection that fails must not cost the result
            draws = [call for call in self.calls(outputs) if call.draws]
            is_drawn_on_cpu = self.device.type == "cpu" or not re.search(r"device\s*=", self.job.code)
            return bool(draws) and is_drawn_on_cpu and all(call.builds_module for call in draws)
        return False

    def uninitialised(self) -> tuple[str, ...]:
        """The outputs that hold memory which nothing wrote."""
        if self.job.settings.get(COMPILE):  # the compiler allocates by itself, and would compile again
            return ()
        self._reseed(self.seed)
        with _new_memory_marked():
            marked = self._execute()
        suspects = {name: _marks(plain(tensor)) for name, tensor in marked.items()}
        suspects = {name: marks for name, marks in suspects.items() if marks.any()}
        if not suspects:
            return ()
        for name in suspects:  # the next run may be handed this very memory
            with suppress(RuntimeError):
                marked[name].detach().zero_()
        del marked
        outputs, _ = self.run()
        return tuple(name for name, marks in suspects.items() if not _marks(outputs[name])[marks].all())

    def operators(self) -> tuple[str, ...]:
        """The ATen operators that compute, nested ones included. The profiler changes no result."""
        namespace = self._prepare()
        with torch.autograd.profiler_legacy.profile() as profile:  # type: ignore[no-untyped-call]
            self._compute(namespace)
        names = (event.name for event in profile.function_events)
        return tuple(filter(computes, dict.fromkeys(names)))

    def _execute(self) -> Outputs:
        return self._compute(self._prepare())

    def _prepare(self) -> dict[str, Any]:
        # The compiler ties its results to one namespace, and after eight of them it runs the code eagerly.
        if self._compiles and "torch._dynamo" in sys.modules:
            sys.modules["torch._dynamo"].reset()
        copies = {name: tensor.to(self.device, copy=True) for name, tensor in self.inputs.items()}
        namespace = {**_PROVIDED, "device": self.device, **copies}
        for statement in self.job.setup:
            exec(statement, namespace)
        return namespace

    def _compute(self, namespace: dict[str, Any], recorder: CallRecorder | None = None) -> Outputs:
        variables = {name: namespace[name] for name in self.inputs}
        if self.backward:
            variables = {
                name: tensor.detach().requires_grad_(tensor.is_floating_point() or tensor.is_complex())
                for name, tensor in variables.items()
            }
            namespace.update(variables)
        statements, last = _compile(self._code)
        # With no input to follow, a factory such as torch.linspace has to be told the device.
        needs_default_device = not self.inputs and self.device.type != "cpu"
        versions = [tensor._version for tensor in variables.values()]
        with ExitStack() as stack:
            if needs_default_device:
                stack.enter_context(self.device)
            if self.job.settings.get(COMPILE):
                stack.enter_context(must_compile(self.job.keeps_roundings))
            stack.enter_context(recorder or nullcontext())
            exec(statements, namespace)
            result = eval(last, namespace)
        if result is None and versions == [tensor._version for tensor in variables.values()]:
            raise TypeError("it returns nothing and writes to no input; end it with the value to compare")
        outputs = dict(leaves(result)) if result is not None else variables
        if result is not None and not outputs:
            raise TypeError(f"the result, a {type(result).__name__}, holds no tensor or number to compare")
        if self.backward:
            outputs = {**outputs, **_gradients(outputs, variables)}
        synchronize(self.device)
        return outputs

    def _reseed(self, seed: int) -> torch.Tensor:
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            getattr(torch, self.device.type).manual_seed(seed)
        return self._generator_state()

    def _generator_state(self) -> torch.Tensor:
        if self.device.type == "cpu":
            return torch.get_rng_state()
        return torch.cat([torch.get_rng_state(), getattr(torch, self.device.type).get_rng_state()])


def synchronize(device: torch.device) -> None:
    """Waits for an accelerator's queued work, and raises its errors."""
    if device.type == "mps":
        torch.mps.synchronize()
    elif device.type != "cpu":
        getattr(torch, device.type).synchronize(device)


@lru_cache(maxsize=512)
def _compile(code: str) -> tuple[CodeType, CodeType]:
    module = ast.parse(code)
    last = module.body.pop()
    assert isinstance(last, ast.Expr), "the harness ends every program with an expression"
    return compile(module, "<run>", "exec"), compile(ast.Expression(last.value), "<run>", "eval")


def _gradients(outputs: Outputs, variables: Outputs) -> Outputs:
    """The inputs' gradients. `reproduce._gradient_lines` writes the same computation as plain torch."""
    results = [tensor for tensor in outputs.values() if tensor.requires_grad]
    wanted = {name: tensor for name, tensor in variables.items() if tensor.requires_grad}
    if not results or not wanted:
        return {}
    # Small whole numbers are the same bytes on every target; all ones would zero softmax's gradient.
    weights = [(torch.arange(r.numel()) % 7 + 1).view(r.shape).to(r.device, r.dtype) for r in results]
    gradients = torch.autograd.grad(results, list(wanted.values()), weights, allow_unused=True)
    found = zip(wanted, gradients)  # noqa: B905 (Python 3.9 has no `strict`)
    return {name + GRADIENT_SUFFIX: gradient for name, gradient in found if gradient is not None}


@contextmanager
def _new_memory_marked() -> Iterator[None]:
    """Has torch fill new memory with NaN, or with the largest integer, as its deterministic mode does."""
    # The public switch also imports the compiler, which takes a second.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def _marks(tensor: torch.Tensor) -> torch.Tensor:
    """Which elements hold the value that `_new_memory_marked` fills with."""
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.isnan()
    return tensor.clone() if tensor.dtype == torch.bool else tensor == torch.iinfo(tensor.dtype).max
