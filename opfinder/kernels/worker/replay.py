"""Runs one operator call of a script in a target's worker."""

from __future__ import annotations

from typing import Any

import torch

from opfinder.aten.names import OpName
from opfinder.kernels.protocol import Replay, SentTensor, TorchName
from opfinder.kernels.worker.catalog import lookup
from opfinder.kernels.worker.portable import run_anywhere
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.worker.observe.calls import Call, mapped_arguments
from opfinder.runtime.worker.tensors import from_raw, plain, to_raw


def replay(request: Replay) -> list[RawTensor]:
    """The call's results, and then the arguments that it wrote to."""
    device = torch.device(request.settings.device)

    def received(value: Any) -> Any:
        if isinstance(value, TorchName):
            return device if value.name == "device" else getattr(torch, value.name)
        if isinstance(value, SentTensor):
            return from_raw(value.memory).to(device, copy=True).as_strided(value.shape, value.strides)
        return value

    op = lookup(OpName.parse(request.op).python)
    if op is None:
        raise LookupError("its torch has no such operator")
    call = Call(op, *mapped_arguments(request.args, request.kwargs, received))
    with request.settings.applied():
        outputs = run_anywhere(call) if request.is_from_another_device else call.run()
    return [to_raw(plain(output)) for output in outputs]
