"""What the parent and a script's worker tell each other, through files that survive a crash."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opfinder.runtime.messages import MessageFile
from opfinder.runtime.protocol import Greeting, RawTensor
from opfinder.scripts.options import CheckOptions
from opfinder.scripts.results import Ending, Observations

MOST_SAVED_CALLS = 500_000
SKETCH_LENGTH = 32


@dataclass(frozen=True, kw_only=True)
class ScriptRequest:
    """All that the worker is told."""

    script: str
    arguments: tuple[str, ...]
    options: CheckOptions
    python: str  # the interpreter of a target that names none
    users_level: str | None  # ATEN_CPU_CAPABILITY as the user has it, before the target's own was set
    saves: bool = False
    has_saved: bool = False  # the scratch folder holds the calls of another machine


@dataclass(frozen=True)
class Evidence:
    """A call as code, with the inputs that it really had."""

    code: str
    inputs: Mapping[str, RawTensor]
    elementwise: bool
    other_inputs: Mapping[str, RawTensor] | None = None  # those that it has on the other target


@dataclass(frozen=True)
class Greeted:
    """The worker knows its targets, and runs the script unless the host is unavailable."""

    host: Greeting
    other: Greeting | None = None


@dataclass(frozen=True)
class Progress:
    """How far the script is."""

    calls: int
    step: int


@dataclass(frozen=True)
class Snapshot:
    """All that was found so far. It replaces the one before."""

    observations: Observations
    evidence: Evidence | None = None  # of the culprit
    has_same_evidence: bool = False  # as the snapshot before, so it is not sent again


@dataclass(frozen=True)
class Ended:
    """The script's code has stopped running. The last snapshot follows."""

    ending: Ending | None


Event = Greeted | Progress | Snapshot | Ended


class ScriptFolder:
    """The files of one check."""

    def __init__(self, folder: Path) -> None:
        self.path = folder
        self.request = MessageFile[ScriptRequest](folder / "request")
        self.events = MessageFile[Event](folder / "events")
        self.crash = folder / "crash"  # Python's stack at a fatal signal
        self.own_calls = folder / "own-calls"  # fingerprints, to be saved
        self.saved_calls = folder / "saved-calls"  # those of another machine
