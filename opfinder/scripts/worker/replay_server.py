"""The worker of a script's other target. It runs each call that it is sent."""

from __future__ import annotations

import sys
from typing import Any

from opfinder.aten.names import OpName
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.worker.channel import Channel, describe_error
from opfinder.runtime.worker.startup import greet
from opfinder.scripts.replay_protocol import Refusal, Replay, SentTensor, TorchName


def main() -> None:
    """Imports torch only once the device is known not to be missing."""
    channel = Channel()
    if not greet(channel, sys.argv[1:]):
        return
    kept: dict[int, Any] = {}
    for request in channel:
        assert isinstance(request, Replay)
        for slot in request.freed_slots:
            kept.pop(slot, None)
        try:
            channel.reply(_replay(request, kept))
        except Exception as error:
            channel.reply(Refusal(describe_error(error)))


def _replay(request: Replay, kept: dict[int, Any]) -> list[RawTensor]:
    import torch

    from opfinder.kernels.worker.catalog import lookup
    from opfinder.runtime.worker.tensors import from_raw, plain, to_raw
    from opfinder.scripts.worker.calls import Call, mapped_arguments

    device = torch.device(request.settings.device)

    def received(value: Any) -> Any:
        if isinstance(value, TorchName):
            return device if value.name == "device" else getattr(torch, value.name)
        if not isinstance(value, SentTensor):
            return value
        if value.memory is None:
            assert value.slot is not None
            return kept[value.slot]
        tensor = from_raw(value.memory).to(device, copy=True).as_strided(value.shape, value.strides)
        if value.slot is not None:
            kept[value.slot] = tensor
        return tensor

    args, kwargs = mapped_arguments(request.args, request.kwargs, received)
    op = lookup(OpName.parse(request.op).python)
    if op is None:
        raise LookupError("its torch has no such operator")
    with request.settings.applied():
        return [to_raw(plain(output)) for output in Call(op, args, kwargs).isolated().run()]


if __name__ == "__main__":
    main()
