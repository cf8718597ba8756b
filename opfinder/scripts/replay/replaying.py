"""Runs a call again: in a wider dtype, on another device, or in another process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opfinder.kernels.protocol import JobRefused, Replay, SentTensor, TorchName
from opfinder.kernels.worker.portable import run_anywhere
from opfinder.runtime.pool import TargetWorker
from opfinder.runtime.process import WorkerLostError
from opfinder.runtime.settings import Settings
from opfinder.runtime.worker.observe.calls import Call, mapped_arguments
from opfinder.runtime.worker.observe.tensors import copy_of, is_inexact, spanned_memory
from opfinder.runtime.worker.tensors import dtype_name, from_raw, to_raw
from opfinder.scripts.replay.recorder import UncheckedError, why_failed

_REPLAY_SECONDS = 600
_MOST_LOSSES = 2  # each costs a start of torch
_COMPLEX = {torch.float32: torch.complex64, torch.float64: torch.complex128}
_CPU_BLOCK, _GPU_BLOCK = 2**18, 2**25  # elements of a weight that are widened at a time
_FEWEST_COLUMNS = 128
_LOOKUPS = ("aten::embedding", "aten::index_select")


class Replayer:
    """Runs calls as they are. A call's inputs stay as they were."""

    def replay(self, call: Call) -> list[torch.Tensor]:
        """The outputs. Raises UncheckedError."""
        return _run(Call.run, call.isolated(), "fails when it is run again")

    def close(self) -> None:
        """Ends what it started."""


class Widened(Replayer):
    """Runs calls with each narrower float, and each cast to one, in `dtype`. `inner` says where.

    It keeps no wide copy of a weight, so a model of any size needs only the room for one call.
    """

    def __init__(self, dtype: torch.dtype, inner: Replayer | None = None) -> None:
        self._dtype = dtype
        self._inner = inner

    def replay(self, call: Call) -> list[torch.Tensor]:
        if self._inner:
            return self._inner.replay(self.widen(call))
        return _run(self._run_wide, call, f"has no {dtype_name(self._dtype)} form")

    def widen(self, call: Call) -> Call:
        """The call on wide copies of its inputs."""
        written = set(map(id, call.written))

        def wide(tensor: torch.Tensor) -> torch.Tensor:
            result = self.wide_copy(tensor)
            return copy_of(tensor) if result is tensor and id(tensor) in written else result

        widened = call.with_tensors(wide).mapped(self.wide_argument)
        if "half_to_float" in call.arguments:  # the softmax kernels widen by themselves, and only from half
            widened = widened.mapped(lambda value: False if value is True else value)
        return widened

    def wide_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor in the wide dtype, or itself if it is no narrower."""
        if tensor.device.type == "mps":  # it has no float64
            tensor = tensor.cpu()
        return tensor.to(self.wide_argument(tensor.dtype)) if is_inexact(tensor) else tensor

    def close(self) -> None:
        if self._inner:
            self._inner.close()

    def _run_wide(self, call: Call) -> list[torch.Tensor]:
        if call.name in _LOOKUPS:
            return list(map(self.wide_copy, call.run()))
        if is_widened_in_blocks(call):
            return [self._product(call)]
        return run_anywhere(self.widen(call))

    def _product(self, call: Call) -> torch.Tensor:
        """A matrix product, with a few columns of the right-hand matrix widened at a time."""
        *bias, left, right = call.args
        left = self.wide_copy(left)
        bias = [self.wide_copy(one).expand(len(left), right.shape[1]) for one in bias]
        width = max((_CPU_BLOCK if right.is_cpu else _GPU_BLOCK) // len(right), _FEWEST_COLUMNS)
        result = left.new_empty(len(left), right.shape[1])
        for start in range(0, right.shape[1], width):
            part = slice(start, start + width)
            operands = (*(one[:, part] for one in bias), left, self.wide_copy(right[:, part]))
            result[:, part] = call.op(*operands, **call.kwargs)
        return result

    def wide_argument(self, value: Any) -> Any:
        """A dtype or device as the wide call needs it; any other argument as it is."""
        if isinstance(value, torch.device) and value.type == "mps":
            return torch.device("cpu")
        if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
            wide = _COMPLEX[self._dtype] if value.is_complex else self._dtype
            return wide if value.itemsize < wide.itemsize else value
        return value


def is_widened_in_blocks(call: Call) -> bool:
    """Whether a call is a product with a large matrix, of which `Widened` makes no whole copy."""
    return call.name in ("aten::mm", "aten::addmm") and call.args[-1].numel() > _CPU_BLOCK


def elements_to_widen(call: Call) -> int:
    """How many elements of a call's inputs `Widened` holds at once."""
    if call.name in _LOOKUPS:
        return 0
    return sum(tensor.numel() for tensor in call.tensors[: -1 if is_widened_in_blocks(call) else None])


def following_dtype(call: Call, outputs: list[torch.Tensor]) -> Call:
    """The same call in a form that `Widened` can widen, for one that makes floats from no float."""
    if not outputs or not is_inexact(outputs[0]) or any(map(is_inexact, call.tensors)):
        return call
    dtype = outputs[0].dtype
    if any(p.name == "dtype" and p.keyword_only for p in call.traits.schema.parameters):
        return Call(call.op, call.args, {**call.kwargs, "dtype": dtype})
    if call.traits.is_pointwise:
        wide = Widened(torch.float64).wide_copy
        return call.with_tensors(lambda t: wide(t) if t.dtype == torch.bool else wide(t).double())
    return call


class InThisProcess(Replayer):
    """Runs calls under another target's settings. A call that ran on that device goes to `fallback`."""

    def __init__(self, name: str, settings: Settings, fallback: Settings) -> None:
        self._name = name
        self._settings = settings
        self._fallback = fallback

    def replay(self, call: Call) -> list[torch.Tensor]:
        ran_on = next((tensor.device.type for tensor in call.tensors if tensor.dim()), "cpu")
        is_swapped = ran_on == self._settings.device_type != self._fallback.device_type
        settings = self._fallback if is_swapped else self._settings
        device = torch.device(settings.device)
        there = call.isolated().with_tensors(
            lambda t: t if t.device.type == device.type else copy_of(t, device)
        )
        there = there.mapped(lambda value: device if isinstance(value, torch.device) else value)
        with settings.applied():
            return _run(run_anywhere if ran_on != device.type else Call.run, there, f"fails on {self._name}")


class InAnotherProcess(Replayer):
    """Runs calls in a live worker of `opfinder run`."""

    def __init__(self, worker: TargetWorker) -> None:
        self._worker = worker
        self._losses = 0

    def replay(self, call: Call) -> list[torch.Tensor]:
        name, settings = self._worker.name, self._worker.target.settings.of_process()
        if self._losses >= _MOST_LOSSES:
            raise UncheckedError(f"comes after {name} was lost")
        is_foreign = any(tensor.device.type != settings.device_type for tensor in call.tensors)
        request = Replay(
            call.name, *mapped_arguments(call.args, call.kwargs, _sendable), settings, is_foreign
        )
        process = self._worker.process
        try:
            [reply] = process.submit(lambda: list(process.exchange(request, 1, _REPLAY_SECONDS))).result()
        except WorkerLostError as error:
            self._losses += 1
            raise UncheckedError(f"ends the process of {name} ({error})") from None
        if isinstance(reply, JobRefused):
            raise UncheckedError(f"fails on {name} ({reply.message})")
        return list(map(from_raw, reply))

    def close(self) -> None:
        self._worker.close()


def _sendable(value: Any) -> Any:
    if isinstance(value, torch.device):
        return TorchName("device")
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return TorchName(str(value).removeprefix("torch."))
    if isinstance(value, torch.Tensor):
        memory, strides = spanned_memory(value)
        return SentTensor(to_raw(memory.cpu()), tuple(value.shape), strides)
    if value is None or isinstance(value, bool | int | float | complex | str):
        return value
    raise UncheckedError("has an argument that cannot be sent to another process")


def _run(run: Callable[[Call], list[torch.Tensor]], call: Call, failure: str) -> list[torch.Tensor]:
    try:
        if call.traits.schema.name.is_aten:
            return run(call)
        with torch.random.fork_rng(devices=[]):  # a custom operator need not say that it draws
            return run(call)
    except Exception as error:
        reason = why_failed(error)
        raise UncheckedError(
            f"{'could not be checked' if 'memory' in reason else failure} ({reason})"
        ) from None
