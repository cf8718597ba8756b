"""The requests that the workers of a run take, and their replies. Both sides import this module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from opfinder.runtime.protocol import RawTensor, WorkerRequest
from opfinder.runtime.settings import Settings

RawTensors = Mapping[str, RawTensor]
Inspection = Literal["memory", "operators", "calls"]

GRADIENT_SUFFIX = ".grad"  # an output named `x.grad` is the gradient for the input `x`


@dataclass(frozen=True)
class Job:
    """A program for a worker: statements that prepare the inputs, then code that ends in an expression."""

    code: str
    settings: Settings
    setup: tuple[str, ...] = ()
    inspect: Inspection | None = None
    keeps_roundings: bool = False  # Inductor rounds where eager code does


@dataclass(frozen=True)
class Conditions:
    """What all the jobs of a run share."""

    seed: int = 0
    backward: bool = False
    timeout: float = 60
    backward_if_any: bool = False  # a program that has no backward still gives its result
    most_elements: int | None = None  # larger results are refused


@dataclass(frozen=True)
class RecordedCall:
    """A call of a torch function that returned tensors."""

    function: str  # torch.nn.functional.linear
    dtype: str  # of its result
    checksum: int
    first_row_checksum: int
    rounds: bool  # it makes its result from inexact numbers
    draws: bool  # random numbers
    builds_module: bool  # it is part of making a module


@dataclass(frozen=True)
class JobDone:
    """What a job computed. An output is named by the Python suffix that picks it from the result."""

    outputs: RawTensors
    random: bool  # the outputs depend on the seed
    uninitialised: tuple[str, ...] = ()  # if the job inspects memory
    operators: tuple[str, ...] = ()  # if the job inspects operators
    calls: tuple[RecordedCall, ...] = ()  # if the job inspects calls


@dataclass(frozen=True)
class JobRefused:
    """A job raised an exception."""

    kind: Literal["unsupported", "error"]
    message: str
    lacks_kernel: bool  # the dispatcher has no kernel for these tensors
    spoiled: bool  # the error left the worker's device unusable


@dataclass(frozen=True)
class RunJobs(WorkerRequest["JobDone | JobRefused"]):
    """Each job gets a reply of its own, so that after a crash the parent knows which one it was."""

    inputs: RawTensors
    jobs: tuple[Job, ...]
    conditions: Conditions


@dataclass(frozen=True)
class CallParameter:
    """One parameter of an overload or of a Python function, as the worker's torch declares it."""

    name: str
    type: str = "Tensor"  # as TorchScript spells it: `number`, `List[int]`
    optional: bool = False
    has_default: bool = False
    keyword_only: bool = False
    length: int | None = None  # of a list, if it is fixed
    is_out: bool = False


Signature = tuple[CallParameter, ...]


@dataclass(frozen=True)
class FunctionDescription:
    """The ways in which a function can be called."""

    signatures: tuple[Signature, ...]
    is_property: bool = False


@dataclass(frozen=True)
class DescribeFunctions(WorkerRequest[dict[str, FunctionDescription]]):
    """Of these fully spelled functions, the reply holds those that are operators, in the same order."""

    functions: tuple[str, ...]


@dataclass(frozen=True)
class UnreadableFile:
    """`torch.load` refused a file."""

    reason: str


@dataclass(frozen=True)
class LoadTensors(WorkerRequest["dict[str, RawTensor | str] | UnreadableFile"]):
    """Reads every tensor of a file that `torch.save` wrote. One that is no input gives what it is instead."""

    path: str
    operand: str  # an entry of this name is reported even if it is no tensor


@dataclass(frozen=True)
class OpInfoEntry:
    """An operator that OpInfo has samples for."""

    name: str
    function: str | None  # None if Python has no plain spelling of it
    supported: bool  # on the CPU, in one of the dtypes that were asked for


@dataclass(frozen=True)
class OperatorInventory:
    """Every operator that a sweep can try."""

    opinfo: tuple[OpInfoEntry, ...]
    others: tuple[str, ...]  # the base names of the ATen operators that OpInfo leaves out


@dataclass(frozen=True)
class ListOperators(WorkerRequest[OperatorInventory]):
    """For the OpInfo worker."""

    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class OpInfoSample:
    """A sample, rewritten as a plain call."""

    code: str
    inputs: RawTensors


@dataclass(frozen=True)
class DrawSamples(WorkerRequest[list[OpInfoSample]]):
    """For the OpInfo worker: up to `limit` samples of each of its entries for a function."""

    function: str
    dtype: str
    seed: int
    limit: int


@dataclass(frozen=True)
class SentTensor:
    """The memory that a tensor spans, and its layout in that memory."""

    memory: RawTensor
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class TorchName:
    """A dtype, layout or memory format by its name in `torch`, or `device` for the target's device."""

    name: str


@dataclass(frozen=True)
class Replay(WorkerRequest["list[RawTensor] | JobRefused"]):
    """One operator call of a script. It is raw bytes and names, since the worker's torch may differ."""

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    settings: Settings
    is_from_another_device: bool
