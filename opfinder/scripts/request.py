"""What the launcher tells the probes, through a file that the environment names."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from opfinder.runtime.messages import MessageFile
from opfinder.runtime.protocol import RawTensor
from opfinder.scripts.log import LOG_FORMAT, Launch
from opfinder.scripts.options import CheckOptions
from opfinder.support.processes import PROBE_VARIABLE

_BOOT_FOLDER: Final = str(Path(__file__).with_name("boot"))


@dataclass(frozen=True)
class Evidence:
    """A call as code, with the inputs that it really had."""

    code: str
    inputs: dict[str, RawTensor]
    elementwise: bool
    other_inputs: dict[str, RawTensor] | None = None  # those that it has on the other target


@dataclass(frozen=True, kw_only=True)
class ProbeRequest:
    """All that a probe is told."""

    options: CheckOptions
    logs: Path  # the folder of this launch's logs
    scratch: Path  # for what holds values, which is never kept
    python: str  # the interpreter of a target that names none
    users_level: str | None = None  # ATEN_CPU_CAPABILITY as the user has it, before the host's was set
    private: tuple[str, ...] = ()  # the values of the job's arguments, which no log may hold
    fingerprint_formats: tuple[int, ...] = ()  # those of the saved runs to write and to compare with

    def publish(self) -> dict[str, str]:
        """Writes the request, and returns the variables that make a new Python process start a probe."""
        path = self.scratch / "request"
        MessageFile[ProbeRequest](path).send(self)
        search_path = os.pathsep.join(filter(None, [_BOOT_FOLDER, os.environ.get("PYTHONPATH")]))
        return {PROBE_VARIABLE: str(path), "PYTHONPATH": search_path}

    def launch(self, script: str, arguments: Sequence[str] = (), notes: Sequence[str] = ()) -> Launch:
        """The record that tells a judge what was asked."""
        options = self.options
        return Launch(
            format=LOG_FORMAT,
            script=script,
            arguments=tuple(arguments),
            devices=tuple(target.name.partition("#")[0] for target in options.targets),
            nan_only=options.nan_only,
            is_filtered=bool(options.modules or options.steps),
            notes=tuple(notes),
        )

    def evidence_file(self, log: Path, call: int) -> MessageFile[Evidence]:
        """Where a process keeps the inputs of one of its calls."""
        return MessageFile(self.scratch / f"{log.stem}.{call}.inputs")

    def crash_file(self, log: Path) -> Path:
        """Where a process dumps Python's stack at a fatal signal."""
        return self.scratch / f"{log.stem}.crash"

    def fingerprint_file(self, log: Path) -> Path:
        """Where a process writes the fingerprints of its calls."""
        return self.scratch / f"{log.stem}.calls"
