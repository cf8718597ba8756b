"""What opfinder finds around it: the source in use and why, torch, the devices and the cache."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opfinder.model import Source
from opfinder.runtime.messages import WorkerExit
from opfinder.sources.cache import cache_folder
from opfinder.sources.cache_contents import CacheEntry, cache_entries, cache_is_writable
from opfinder.sources.wheel import InstalledTorch
from opfinder.support.processes import worker_command, worker_process
from opfinder.workspace.snapshot import Workspace

_PROBE_SECONDS = 120  # the first import of a CUDA build from a network disk is slow


@dataclass(frozen=True)
class DoctorReport:
    """What `opfinder doctor` shows."""

    source: Source
    version_basis: str  # how the source's version is known
    commit: str | None
    link_base: str | None  # what permalinks start with, for the files that are unchanged
    files: int
    problems: tuple[tuple[str, str], ...]
    torch: InstalledTorch | None
    fetch_command: str | None  # set if the source is not that of the installed torch
    devices: Mapping[str, str]
    device_error: str | None
    cache: Path
    cache_writable: bool
    cache_entries: tuple[CacheEntry, ...]


def describe_environment(workspace: Workspace) -> DoctorReport:
    """Gathers the report. Takes a few seconds, because a worker imports torch to ask about the devices."""
    torch = workspace.torch
    devices, device_error = _probe_devices() if torch else ({}, "torch is not installed")
    return DoctorReport(
        source=workspace.source,
        version_basis=workspace.version.basis,
        commit=workspace.history.commit,
        link_base=workspace.link_base,
        files=len(workspace.index.paths()),
        problems=tuple(workspace.index.problems()),
        torch=torch,
        fetch_command=workspace.fetch_hint(torch.version) if torch and not workspace.matches(torch) else None,
        devices=devices,
        device_error=device_error,
        cache=cache_folder(),
        cache_writable=cache_is_writable(),
        cache_entries=tuple(cache_entries() if os.access(cache_folder(), os.R_OK | os.X_OK) else ()),
    )


def _probe_devices() -> tuple[dict[str, str], str | None]:
    command = worker_command("opfinder.runtime.worker.devices")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with worker_process(command, None, **pipes) as process:
        try:
            output, complaints = process.communicate(timeout=_PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            return {}, f"torch did not start within {_PROBE_SECONDS} s"
    try:
        return dict(json.loads(output.splitlines()[-1])), None
    except (IndexError, TypeError, ValueError):
        last_line = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        return {}, f"torch cannot be imported: {last_line or WorkerExit(process.returncode).explained}"
