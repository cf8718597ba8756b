"""What a target's worker does for each kind of request."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from opfinder.kernels.protocol import (
    Conditions,
    DescribeFunctions,
    FunctionDescription,
    Inspection,
    Job,
    JobDone,
    JobRefused,
    LoadTensors,
    Replay,
    RunJobs,
    UnreadableFile,
)
from opfinder.kernels.worker import catalog
from opfinder.kernels.worker.evaluate import Evaluation, synchronize
from opfinder.runtime.options import OPERAND_DTYPES
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.worker import tensors
from opfinder.runtime.worker.channel import Channel, describe_error

# Older releases of torch, and some kernels of every release, refuse a dtype with a plain RuntimeError.
_UNSUPPORTED_PHRASES = ("not implemented for", "unsupported dtype", "not supported")
_NO_KERNEL_PHRASE = "could not run"  # the dispatcher's own


def serve(channel: Channel) -> None:
    """Answers requests until the parent goes."""
    for request in channel:
        if isinstance(request, RunJobs):
            for reply in _run(request):
                channel.reply(reply)
        elif isinstance(request, DescribeFunctions):
            channel.reply(_describe(request))
        elif isinstance(request, LoadTensors):
            channel.reply(_load(request))
        elif isinstance(request, Replay):
            channel.reply(_replay(request))
        else:
            raise TypeError(f"unknown request {type(request).__name__}")


def _run(request: RunJobs) -> Iterator[JobDone | JobRefused]:
    inputs = {name: tensors.from_raw(raw) for name, raw in request.inputs.items()}
    for position, job in enumerate(request.jobs):
        reply = _run_job(job, inputs, request.conditions)
        if isinstance(reply, JobRefused) and request.conditions.backward_if_any and not reply.spoiled:
            reply = _run_job(job, inputs, replace(request.conditions, backward=False))
        if position == 0 and isinstance(reply, JobRefused):  # the others are only variants of the first
            for _ in request.jobs:
                yield reply
            return
        yield reply


def _run_job(job: Job, inputs: dict[str, torch.Tensor], conditions: Conditions) -> JobDone | JobRefused:
    evaluation = Evaluation(job, inputs, conditions)
    if evaluation.device.type == "cuda":
        torch.cuda.set_device(evaluation.device.index or 0)
    try:
        with job.settings.applied():
            return _evaluate(evaluation, job.inspect, conditions.most_elements)
    except (Exception, SystemExit) as error:
        return _refusal(error, evaluation.device)


def _evaluate(evaluation: Evaluation, inspect: Inspection | None, most_elements: int | None) -> JobDone:
    outputs, random = evaluation.run()
    if most_elements and sum(tensor.numel() for tensor in outputs.values()) > most_elements:
        raise MemoryError(f"the result has more than {most_elements:,} elements")
    done = JobDone({name: tensors.to_raw(tensor) for name, tensor in outputs.items()}, random)
    with suppress(Exception):  # an inspection that fails must not cost the result
        if inspect == "memory":
            return replace(done, uninitialised=evaluation.uninitialised())
        if inspect == "operators":
            return replace(done, operators=evaluation.operators())
        if inspect == "calls":
            return replace(done, calls=evaluation.calls(outputs))
    return done


def _replay(request: Replay) -> list[RawTensor] | JobRefused:
    from opfinder.kernels.worker.replay import replay  # it needs a newer torch than a run of one operator

    try:
        return replay(request)
    except Exception as error:
        return _refusal(error, torch.device(request.settings.device))


def _refusal(error: BaseException, device: torch.device) -> JobRefused:
    """Classes an exception. This is the one place that reads the words of torch's errors."""
    message = describe_error(error)
    words = message.lower()
    unsupported = isinstance(error, NotImplementedError) or any(p in words for p in _UNSUPPORTED_PHRASES)
    return JobRefused(
        kind="unsupported" if unsupported else "error",
        message=message,
        lacks_kernel=_NO_KERNEL_PHRASE in words,
        spoiled=_is_spoiled(device),
    )


def _is_spoiled(device: torch.device) -> bool:
    """Whether every later call in this process would fail too, as after a failed assertion on a GPU."""
    try:
        synchronize(device)
    except RuntimeError:
        return True
    return False


def _describe(request: DescribeFunctions) -> dict[str, FunctionDescription]:
    described = {function: catalog.describe(function) for function in request.functions}
    return {function: description for function, description in described.items() if description}


def _load(request: LoadTensors) -> dict[str, RawTensor | str] | UnreadableFile:
    try:
        loaded = torch.load(request.path, map_location="cpu", weights_only=True)
        entries = {name: _as_input(tensor) for name, tensor in tensors.leaves(loaded, numbers=False)}
        if isinstance(loaded, dict) and request.operand in loaded:
            named = loaded[request.operand]
            if not any(tensors.leaves(named, numbers=False)):
                entries[f"[{request.operand!r}]"] = f"a Python {type(named).__name__}"
        return entries
    except pickle.UnpicklingError:  # torch's own message advises turning the protection off
        return UnreadableFile("it is damaged or holds more than tensors, and is only read with weights_only")
    except Exception as error:
        return UnreadableFile(describe_error(error))


def _as_input(tensor: torch.Tensor) -> RawTensor | str:
    """The tensor's bytes, or what kind of tensor it is if a conversion would run other kernels."""
    if (dtype := tensors.dtype_name(tensor.dtype)) not in OPERAND_DTYPES:
        return f"a {dtype} tensor"
    if tensor.layout != torch.strided or tensor.is_meta:
        return "a meta tensor" if tensor.is_meta else "a sparse tensor"
    return tensors.to_raw(tensors.plain(tensor))
