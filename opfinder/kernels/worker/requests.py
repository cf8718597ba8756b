"""What a target's worker does for each kind of request."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import suppress

import torch

from opfinder.kernels.worker import catalog, device, tensors
from opfinder.kernels.worker.channel import Channel, describe_error
from opfinder.kernels.worker.evaluate import Evaluation, Outputs
from opfinder.runtime.wire import Header

Reply = tuple[Header, list[memoryview]]


def serve(channel: Channel) -> None:
    handlers = {"run": _run, "describe": _describe, "load": _load}
    for request, blobs in channel:
        for header, reply_blobs in handlers[request["do"]](request, blobs):
            channel.reply(header, reply_blobs)


def _run(request: Header, blobs: list[bytearray]) -> Iterator[Reply]:
    """One reply per program, so that after a crash the harness knows which one it was."""
    specs = request["inputs"].items()
    inputs = {name: tensors.from_bytes(spec, blobs[i]) for i, (name, spec) in enumerate(specs)}
    for position, job in enumerate(request["jobs"]):
        place = torch.device(job["settings"]["device"])
        if place.type == "cuda":
            torch.cuda.set_device(place.index or 0)
        evaluation = Evaluation(
            job["setup"], job["code"], inputs, place, request["backward"], request["seed"]
        )
        try:
            with device.applied(job["settings"]):
                reply = _evaluate(evaluation, job["inspect"], request["most_elements"])
        except (Exception, SystemExit) as error:
            reply = {"error": describe_error(error), "spoiled": _is_spoiled(place)}, []
        yield reply
        if "error" in reply[0] and not position:  # the others are only variants of the first
            yield from [reply] * (len(request["jobs"]) - 1)
            return


def _evaluate(evaluation: Evaluation, inspect: str | None, most_elements: int | None) -> Reply:
    outputs, random = evaluation.run()
    if most_elements and sum(tensor.numel() for tensor in outputs.values()) > most_elements:
        raise MemoryError(f"the result has more than {most_elements:,} elements")
    header, blobs = _pack(outputs)
    header["random"] = random
    # An inspection that fails must not cost the result.
    with suppress(Exception):
        if inspect == "memory":
            header["uninitialised"] = evaluation.uninitialised()
        elif inspect == "operators":
            header["operators"] = evaluation.operators()
    return header, blobs


def _is_spoiled(place: torch.device) -> bool:
    """After a failed assertion on a GPU, every later call in this process fails too."""
    try:
        device.synchronize(place)
    except RuntimeError:
        return True
    return False


def _describe(request: Header, _: list[bytearray]) -> Iterator[Reply]:
    described = {function: catalog.describe(function) for function in request["functions"]}
    yield {"functions": {function: found for function, found in described.items() if found}}, []


def _load(request: Header, _: list[bytearray]) -> Iterator[Reply]:
    try:
        loaded = torch.load(request["path"], map_location="cpu", weights_only=True)
        found = dict(tensors.leaves(loaded, numbers=False))
        reply = _pack({name: tensors.plain(tensor) for name, tensor in found.items()})
    except pickle.UnpicklingError:  # torch's own message advises turning the protection off
        reply = {"error": "it is damaged or holds more than tensors, and is only read with weights_only"}, []
    except Exception as error:
        reply = {"error": describe_error(error)}, []
    yield reply


def _pack(outputs: Outputs) -> Reply:
    packed = {name: tensors.to_bytes(tensor) for name, tensor in outputs.items()}
    return {"outputs": {name: spec for name, (spec, _) in packed.items()}}, [b for _, b in packed.values()]
