"""Records the ops of one statement, with two observers that leave dispatch alone.

The execution trace has schemas, outputs and storage offsets, and reaches the disk as ops finish, but
it drops an op that raises. The profiler keeps that op, and has the GPU's kernels.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from opfinder.tracing.protocol import ProfiledTensor, Span

_profiler: Any = torch._C._profiler
_autograd: Any = torch.autograd
_cuda: Any = torch.cuda

# A process can hold one profiler, so a snippet that may start its own gets no second.
_OWN_PROFILER = re.compile(r"\b(profile|emit_nvtx|emit_itt)\s*\(")
# To note shapes the profiler keeps weak references, and swap_tensors refuses a tensor that has one.
_SWAPS_TENSORS = re.compile(r"swap_(tensors|module_params)")


class OpRecorder:
    """Starts and stops both observers around each statement."""

    def __init__(self, code: str, device: str) -> None:
        self._use_profiler = not _OWN_PROFILER.search(code)
        self._profile_shapes = not _SWAPS_TENSORS.search(code)
        # The profiler must know before a statement whether to watch the GPU. To watch always would start
        # the driver for code that never uses it, so the text serves as a hint; see `missed_gpu`.
        self._expects_cuda = "cuda" in device or "cuda" in code
        self._use_cuda = False
        self._recording = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_to_parent)

    def start(self, path: Path) -> None:
        """Begins to record. The execution trace goes to `path`."""
        if self._use_profiler:
            self._use_cuda = (self._expects_cuda or _cuda.is_initialized()) and _cuda.is_available()
            kinds = _profiler.ProfilerActivity
            activities = {kinds.CPU, kinds.CUDA} if self._use_cuda else {kinds.CPU}
            config = _autograd.profiler.profile(record_shapes=self._profile_shapes, use_kineto=True).config()
            _autograd._prepare_profiler(config, activities)
            _autograd._enable_profiler(config, activities)
        _profiler._add_execution_trace_observer(str(path))
        _profiler._enable_execution_trace_observer()
        self._recording = True

    def wait_for_gpu(self) -> None:
        """Waits, so that every launch is recorded and a kernel fails in the statement that launched it."""
        if _cuda.is_initialized() and not _cuda.is_current_stream_capturing():
            _cuda.synchronize()

    def pause(self) -> None:
        """Ignores this thread's further ops. Those that have begun are still recorded to their end."""
        _autograd._enable_record_function(False)

    def resume(self) -> None:
        _autograd._enable_record_function(True)

    def stop(self) -> list[Span]:
        """Closes the execution trace, and returns the profiler's ranges in order of start."""
        self._recording = False
        _profiler._remove_execution_trace_observer()
        if not self._use_profiler:
            return []
        result = _autograd._disable_profiler()
        launches = _launches(result.events()) if self._use_cuda else {}
        return list(_spans(result.experimental_event_tree(), launches))

    def missed_gpu(self) -> bool:
        """Whether the last statement started CUDA unexpectedly. The next one's launches are recorded."""
        return self._use_profiler and not self._use_cuda and bool(_cuda.is_initialized())

    def _leave_to_parent(self) -> None:
        if self._recording:  # a DataLoader worker shares our file, and would garble it
            _profiler._disable_execution_trace_observer()
            self.pause()


def _launches(events: Iterable[Any]) -> dict[int, list[str]]:
    """The names of the GPU's kernels and copies, by the op that asked for them."""
    launches = defaultdict(list)
    on_gpu = [event for event in events if event.device_type() == _autograd.DeviceType.CUDA]
    for event in sorted(on_gpu, key=lambda event: event.correlation_id()):
        if not event.is_user_annotation():
            launches[event.linked_correlation_id()].append(torch._C._demangle(event.name()))
    return launches


def _spans(roots: list[Any], launches: dict[int, list[str]]) -> Iterator[Span]:
    pending = roots[::-1]
    while pending:
        event = pending.pop()
        pending += event.children[::-1]
        if event.tag == _profiler._EventType.TorchOp:
            inputs = tuple(map(_input, event.extra_fields.inputs))
            started = tuple(launches.get(event.correlation_id, ()))
            yield Span(
                event.name,
                thread=event.start_tid,
                start=event.start_time_ns,
                end=event.end_time_ns,
                inputs=inputs,
                launches=started,
            )


def _input(value: Any) -> object:
    if isinstance(value, list):
        return tuple(map(_input, value))
    if not isinstance(value, _profiler._TensorMetadata):
        return value if isinstance(value, int | float) else None
    dtype, layout = (str(name).removeprefix("torch.").strip("_") for name in (value.dtype, value.layout))
    return ProfiledTensor(tuple(value.sizes), dtype, str(value.device), layout)
