"""Runs a call again: in a wider dtype, on another device, or in another process."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import torch

from opfinder.runtime.pool import TargetWorker
from opfinder.runtime.process import WorkerLostError
from opfinder.runtime.settings import Settings
from opfinder.runtime.worker.channel import describe_error
from opfinder.runtime.worker.tensors import dtype_name, from_raw, to_raw
from opfinder.scripts.replay_protocol import Refusal, Replay, SentTensor, TorchName
from opfinder.scripts.worker.calls import (
    DRAWS,
    Call,
    UncheckedError,
    copy_of,
    is_inexact,
    mapped_arguments,
    spanned_memory,
)

T = TypeVar("T")

_REPLAY_SECONDS = 600
_MOST_LOSSES = 2  # each costs a start of torch
_COMPLEX = {torch.float32: torch.complex64, torch.float64: torch.complex128}


class WeightCopies(Generic[T]):
    """Keeps what was made from a parameter until something writes to it, so that weights convert once."""

    def __init__(self) -> None:
        self._by_storage: weakref.WeakKeyDictionary[object, dict[object, T]] = weakref.WeakKeyDictionary()

    def of(self, tensor: torch.Tensor) -> dict[object, T] | None:
        """The copies of a parameter's views, by `layout_of`; None for any other tensor."""
        if isinstance(tensor, torch.nn.Parameter) or isinstance(tensor._base, torch.nn.Parameter):
            return self._by_storage.setdefault(tensor.untyped_storage(), {})
        return None

    def get(self, tensor: torch.Tensor, make: Callable[[torch.Tensor], T]) -> T:
        copies = self.of(tensor)
        if copies is None:
            return make(tensor)
        if (layout := layout_of(tensor)) not in copies:
            copies[layout] = make(tensor)
        return copies[layout]

    def forget(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            self._by_storage.pop(tensor.untyped_storage(), None)


def layout_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """What tells the views of one storage apart."""
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()


class Replayer:
    """Runs calls as they are. A call's inputs stay as they were."""

    def __init__(self) -> None:
        self.weights: WeightCopies[Any] = WeightCopies()

    def replay(self, call: Call) -> list[torch.Tensor]:
        """The outputs. Raises UncheckedError."""
        return _run(call.isolated(), "fails when it is run again")

    def forget(self, tensors: Iterable[torch.Tensor]) -> None:
        """Drops the copies of tensors that have changed."""
        self.weights.forget(tensors)

    def close(self) -> None:
        """Ends what it started."""


class Widened(Replayer):
    """Runs calls with each narrower float, and each cast to one, in `dtype`. `inner` says where."""

    def __init__(self, dtype: torch.dtype, inner: Replayer | None = None) -> None:
        super().__init__()
        self._dtype = dtype
        self._inner = inner

    def replay(self, call: Call) -> list[torch.Tensor]:
        widened = self.widen(call)
        if self._inner:
            return self._inner.replay(widened)
        return _run(widened, f"has no {dtype_name(self._dtype)} form")

    def widen(self, call: Call) -> Call:
        """The call on wide copies of its inputs."""
        isolated = call.isolated()
        widened = isolated.with_tensors(lambda tensor: self.weights.get(tensor, self._wide_copy))
        widened = widened.mapped(self._wide_argument)
        if "half_to_float" in call.arguments:  # the softmax kernels widen by themselves, and only from half
            widened = widened.mapped(lambda value: False if value is True else value)
        return widened

    def forget(self, tensors: Iterable[torch.Tensor]) -> None:
        tensors = list(tensors)
        super().forget(tensors)
        if self._inner:
            self._inner.forget(tensors)

    def close(self) -> None:
        if self._inner:
            self._inner.close()

    def _wide_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device.type == "mps":  # it has no float64
            tensor = tensor.cpu()
        return tensor.to(self._wide_argument(tensor.dtype)) if is_inexact(tensor) else tensor

    def _wide_argument(self, value: Any) -> Any:
        if isinstance(value, torch.device) and value.type == "mps":
            return torch.device("cpu")
        if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
            wide = _COMPLEX[self._dtype] if value.is_complex else self._dtype
            return wide if value.itemsize < wide.itemsize else value
        return value


def following_dtype(call: Call, outputs: list[torch.Tensor]) -> Call:
    """The same call in a form that `Widened` can widen, for one that makes floats from no float."""
    if not outputs or not is_inexact(outputs[0]) or any(map(is_inexact, call.tensors)):
        return call
    dtype = outputs[0].dtype
    if any(p.name == "dtype" and p.keyword_only for p in call.traits.schema.parameters):
        return Call(call.op, call.args, {**call.kwargs, "dtype": dtype})
    if call.traits.is_pointwise:
        return call.with_tensors(lambda tensor: tensor if tensor.dtype == torch.bool else tensor.double())
    return call


class InThisProcess(Replayer):
    """Runs calls under another target's settings. A call that ran on that device goes to `fallback`."""

    def __init__(self, name: str, settings: Settings, fallback: Settings) -> None:
        super().__init__()
        self._name = name
        self._settings = settings
        self._fallback = fallback

    def replay(self, call: Call) -> list[torch.Tensor]:
        ran_on = next((tensor.device.type for tensor in call.tensors if tensor.dim()), "cpu")
        is_swapped = ran_on == self._settings.device_type != self._fallback.device_type
        settings = self._fallback if is_swapped else self._settings
        device = torch.device(settings.device)

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.device.type == device.type:
                return tensor
            copy: torch.Tensor = self.weights.get(tensor, lambda tensor: copy_of(tensor, device))
            return copy

        there = call.isolated().with_tensors(moved)
        there = there.mapped(lambda value: device if isinstance(value, torch.device) else value)
        with settings.applied():
            return _run(portable(there) if ran_on != device.type else there, f"fails on {self._name}")


def portable(call: Call) -> Call:
    """The operator that every device has, for one that belongs to one device's attention kernel."""
    base = call.traits.schema.name.base
    if not base.startswith("_scaled_dot_product_") or "backward" in base:
        return call
    given = call.arguments
    kwargs: dict[str, Any] = {name: given[name] for name in ("is_causal", "scale") if name in given}
    mask = given.get("attn_mask", given.get("attn_bias"))
    return Call(torch.ops.aten.scaled_dot_product_attention.default, (*call.args[:3], mask), kwargs)


class _Slot:
    """Stands for a tensor that the other process keeps, for as long as this object lives."""

    def __init__(self, number: int, freed: list[int]) -> None:
        self.number = number
        weakref.finalize(self, freed.append, number)


class InAnotherProcess(Replayer):
    """Runs calls in a live worker, which keeps the weights that it was sent."""

    def __init__(self, worker: TargetWorker) -> None:
        super().__init__()
        self._worker = worker
        self._numbers = itertools.count()
        self._freed: list[int] = []
        self._losses = 0

    def replay(self, call: Call) -> list[torch.Tensor]:
        name, settings = self._worker.name, self._worker.target.settings.of_process()
        if self._losses >= _MOST_LOSSES:
            raise UncheckedError(f"comes after {name} was lost")
        if any(tensor.device.type != settings.device_type for tensor in call.tensors):
            call = portable(call)
        args, kwargs = mapped_arguments(call.args, call.kwargs, self._sendable)
        freed = tuple(self._freed.pop() for _ in range(len(self._freed)))
        request, process = Replay(call.name, args, kwargs, settings, freed), self._worker.process
        try:
            [reply] = process.submit(lambda: list(process.exchange(request, 1, _REPLAY_SECONDS))).result()
        except WorkerLostError as error:
            self._losses += 1
            self.weights = WeightCopies()
            raise UncheckedError(f"ends the process of {name} ({error})") from None
        if isinstance(reply, Refusal):
            raise UncheckedError(f"fails on {name} ({reply.message})")
        return list(map(from_raw, reply))

    def close(self) -> None:
        self._worker.close()

    def _sendable(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return TorchName("device")
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return TorchName(str(value).removeprefix("torch."))
        if isinstance(value, torch.Tensor):
            return self._sent_tensor(value)
        if value is None or isinstance(value, bool | int | float | complex | str):
            return value
        raise UncheckedError("has an argument that cannot be sent to another process")

    def _sent_tensor(self, tensor: torch.Tensor) -> SentTensor:
        memory, strides = spanned_memory(tensor)
        slots, layout = self.weights.of(tensor), layout_of(tensor)
        if slots is not None and layout in slots:
            return SentTensor(None, tuple(tensor.shape), strides, slots[layout].number)
        slot = None
        if slots is not None:
            slot = next(self._numbers)
            slots[layout] = _Slot(slot, self._freed)
        return SentTensor(to_raw(memory.cpu()), tuple(tensor.shape), strides, slot)


def _run(call: Call, failure: str) -> list[torch.Tensor]:
    try:
        if call.traits.schema.name.is_aten:
            return call.run()
        with torch.random.fork_rng(devices=[]):  # a custom operator need not say that it draws
            state = torch.get_rng_state()
            outputs = call.run()
            draws = not torch.equal(state, torch.get_rng_state())
    except Exception as error:
        raise UncheckedError(f"{failure} ({describe_error(error)})") from None
    if draws:
        raise UncheckedError(DRAWS)
    return outputs
