"""Assembles each statement's step from what the worker left behind."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from opfinder.errors import UsageError
from opfinder.tracing.memory.effects import EffectFinder
from opfinder.tracing.ops.calls import CallBuilder, is_op, raising_ops
from opfinder.tracing.ops.links import CallLinker
from opfinder.tracing.ops.recording import load_recording, walk_records
from opfinder.tracing.protocol import (
    MAX_COMPARED_BYTES,
    MAX_KEY_PASSES,
    MAX_OUTPUT_BYTES,
    Finished,
    ScratchFolder,
)
from opfinder.tracing.results import Step


class StepBuilder:
    """Completes the steps of one trace, in order."""

    def __init__(self, scratch: ScratchFolder, linker: CallLinker) -> None:
        self._scratch = scratch
        self._linker = linker
        self._calls = CallBuilder(linker.links.overloads)
        self._too_large: set[str] = set()

    def complete(
        self, step: Step, index: int, finished: Finished | None, op_raised: bool, entered: Collection[str]
    ) -> Step:
        """Adds the statement's calls, output and effects. `finished` is None if the worker died in it."""
        recording = load_recording(self._scratch.recording(index), finished.spans if finished else ())
        if finished and not recording.is_readable:
            raise UsageError(
                "this torch writes an execution trace in a form that opfinder cannot read; "
                "upgrade opfinder, or name another torch with --python"
            )
        raising = raising_ops(recording) if op_raised else []
        calls = self._calls.build(recording, raising, guarded=bool(finished and finished.guarded))
        step = replace(
            step,
            ops=self._linker.link(calls, entered),
            op_count=sum(map(is_op, walk_records(recording.roots))),
            stdout=_read_output(self._scratch.output(index, 1)),
            stderr=_read_output(self._scratch.output(index, 2)),
        )
        if finished is None:
            return replace(step, notes=("Its last few ops and its effects were lost with the process.",))
        effects = EffectFinder(finished, recording)
        return replace(
            step,
            entry=self._linker.entry(finished.entry),
            effects=effects.of_variables(),
            result=effects.of_result(),
            keys=finished.keys,
            notes=self._notes(finished, step.op_count),
        )

    def _notes(self, finished: Finished, op_count: int) -> tuple[str, ...]:
        notes = [f"Only its first {op_count:,} ops were recorded."] if finished.truncated else []
        if len(finished.keys) >= MAX_KEY_PASSES:
            notes.append(f"Only its first {MAX_KEY_PASSES} dispatch keys were recorded.")
        if not finished.watched_all:
            notes.append(
                "The script has too many variables to watch all; effects are of those that this names."
            )
        if finished.missed_gpu:
            notes.append("It started CUDA, so its launches were missed; put torch.cuda.init() in --setup.")
        large = [
            name for name, old in finished.before.items() if old.too_large and name not in self._too_large
        ]
        if large:
            self._too_large.update(large)
            limit = f"{MAX_COMPARED_BYTES >> 30} GiB"
            notes.append(f"Over {limit}, so only writes that an op declares are found: {', '.join(large)}.")
        return tuple(notes)


def _read_output(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        text = file.read(MAX_OUTPUT_BYTES).decode(errors="backslashreplace")
        return f"{text}\n[cut at {MAX_OUTPUT_BYTES >> 10} KiB]\n" if file.read(1) else text
