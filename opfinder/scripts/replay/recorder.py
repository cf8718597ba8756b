"""What a probe and its replays share: the call that has just run, the counts, and the log."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import torch

from opfinder.kernels.worker.plain_calls import NotPlainError, PlainCallWriter
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.worker.channel import describe_error
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.tensors import dtype_name, to_raw
from opfinder.scripts.log import Counts, History, LogWriter, Record, Remark
from opfinder.scripts.request import Evidence, ProbeRequest
from opfinder.scripts.results import Layer

_MOST_REASONS = 100
_MOST_KEYS = 1000  # of one kind of record, so that a long job logs no more than a short one
_MOST_EVIDENCE = 8  # calls
_LARGEST_EVIDENCE = 2**26  # elements of one tensor


class UncheckedError(Exception):
    """A call cannot be checked. The message is the reason, and is the same for calls of one kind."""


class SeenCall(NamedTuple):
    """A call of the job, right after it ran."""

    call: Call
    before: Call | None  # the same with its inputs as they were; None if it overwrote them uncopied
    outputs: list[torch.Tensor]
    stamp: Stamp


class Recorder:
    """The log of this process, and the totals that go into it now and then."""

    def __init__(self, request: ProbeRequest) -> None:
        self.request = request
        self.log = LogWriter.of_this_process(request.logs)
        self.calls = self.selected = self.compared = self.narrow = self.steps = 0
        self.operators: Counter[str] = Counter()
        self.dtypes: defaultdict[str, set[torch.dtype]] = defaultdict(set)
        self.result_error: float | None = None
        self.gradient_error: float | None = None
        self.module_shares: dict[str | None, float] = {}
        self._unchecked: Counter[str] = Counter()
        self._layers: dict[str | None, Layer] = {}
        self._highest: defaultdict[type[Record], dict[Hashable, float]] = defaultdict(dict)
        self._with_evidence: set[int] = set()

    def append(self, record: Record) -> None:
        """Writes a record. With the disk full it is lost, and the launcher says so; the job goes on."""
        with suppress(OSError):
            self.log.append(record)

    def is_new(self, kind: type[Record], key: Hashable, size: float = 0.0) -> bool:
        """Whether a record is the first with its key, or larger than those before. Notes that it came."""
        highest = self._highest[kind]
        if key not in highest and len(highest) >= _MOST_KEYS:
            key = None  # all further ones compete for one place
        if size <= highest.get(key, -1.0):
            return False
        highest[key] = size
        return True

    def remark(self, kind: Literal["gap", "note", "unseen"], text: str) -> None:
        """Logs a sentence for the report, once."""
        if self.is_new(Remark, (kind, text)):
            self.append(Remark(kind=kind, text=text))

    def skip(self, reason: str, *, is_gap: bool = False) -> None:
        """Counts a call that could not be checked in full. A gap makes the verdict incomplete."""
        is_kept = reason in self._unchecked or len(self._unchecked) < _MOST_REASONS
        self._unchecked[reason if is_kept else "other reasons"] += 1
        if is_gap:
            self.remark("gap", reason)

    def failed(self, op: str, error: Exception) -> None:
        """Logs that our own work on a call raised an error. The job must not fail for that."""
        if isinstance(error, UncheckedError):
            self.skip(f"{op} {error}", is_gap=True)
        else:
            self.skip(f"{op} could not be checked ({why_failed(error)})", is_gap=True)

    def add_errors(self, stamp: Stamp, own: float, drift: float) -> None:
        """Counts a call's errors towards its module."""
        place = stamp.place
        layer = self._layers.get(place.module) or Layer(module=place.module, module_type=place.module_type)
        self._layers[place.module] = replace(
            layer, calls=layer.calls + 1, own_error=max(layer.own_error, own), error=max(layer.error, drift)
        )

    def keep_inputs(self, number: int, call: Call | None, other: Call | None = None) -> None:
        """Writes a suspect's inputs to the scratch folder. `other` has those of the reference run."""
        if not call or number in self._with_evidence or len(self._with_evidence) >= _MOST_EVIDENCE:
            return
        self._with_evidence.add(number)
        with suppress(NotPlainError, OSError):
            code, inputs = _written(call)
            others = _written(other)[1] if other else None
            evidence = Evidence(code, inputs, call.traits.is_pointwise, others)
            self.request.evidence_file(self.log.path, number).send(evidence)

    def counts(self, losses: History, loss: Stamp | None) -> Counts:
        """The totals so far."""
        return Counts(
            calls=self.calls,
            steps=self.steps,
            selected=self.selected,
            compared=self.compared,
            narrow=self.narrow,
            operators=dict(self.operators),
            dtypes={op: tuple(sorted(map(dtype_name, kinds))) for op, kinds in list(self.dtypes.items())},
            unchecked=dict(self._unchecked),
            layers=tuple(
                replace(layer, share=self.module_shares.get(name, 0.0))
                for name, layer in self._layers.items()
            ),
            result_error=self.result_error,
            gradient_error=self.gradient_error,
            losses=losses,
            loss_site=loss and loss.site(),
        )


def why_failed(error: Exception) -> str:
    """An error of our own work in a few words, which are the same for all sizes of a failed allocation."""
    words = str(error).lower()
    if isinstance(error, MemoryError) or "can't allocate memory" in words or "out of memory" in words:
        return "memory ran out"
    return describe_error(error)


def _written(call: Call) -> tuple[str, dict[str, RawTensor]]:
    written = PlainCallWriter(_LARGEST_EVIDENCE).call(call.traits.schema.name.python, call.args, call.kwargs)
    return written.code, {name: to_raw(tensor) for name, tensor in written.inputs.items()}
