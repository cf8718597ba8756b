"""The source, torch, devices and cache, for `doctor` and `cache`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal
from rich.text import Text

from opfinder.render.json import source_json
from opfinder.render.terminal import console, printable

if TYPE_CHECKING:
    from opfinder.runtime.doctor import DoctorReport
    from opfinder.sources.cache_contents import CacheEntry

_LABEL_WIDTH = 10
_PROBLEMS_SHOWN = 20


def print_environment(environment: DoctorReport) -> None:
    print_sections(_sections(environment))


def print_sections(sections: dict[str, list[str]]) -> None:
    screen = console()
    for label, lines in sections.items():
        for number, line in enumerate(lines):
            heading = ("" if number else label).ljust(_LABEL_WIDTH)
            screen.print(Text.assemble((heading, "bold"), printable(line)))


def environment_json(environment: DoctorReport) -> dict[str, Any]:
    source, torch = environment.source, environment.torch
    return {
        "source": {
            **source_json(source),
            "reason": source.reason,
            "version_basis": environment.version_basis,
            "commit": environment.commit,
            "link_base": environment.link_base,
            "extras": list(map(str, source.extras)),
            "files": environment.files,
        },
        "problems": [{"path": path, "message": message} for path, message in environment.problems],
        "torch": torch
        and {"version": torch.version, "folder": str(torch.folder), "fetch": environment.fetch_command},
        "devices": dict(environment.devices),
        "device_error": environment.device_error,
        "cache": {
            **cache_json(environment.cache, environment.cache_entries),
            "writable": environment.cache_writable,
        },
    }


def cache_json(folder: Path, entries: Sequence[CacheEntry]) -> dict[str, Any]:
    return {
        "folder": str(folder),
        "entries": [
            {
                "kind": entry.kind,
                "name": entry.name,
                "bytes": entry.size,
                "stale": entry.stale,
                "path": str(entry.path),
            }
            for entry in entries
        ],
    }


def cache_listing(folder: Path, entries: Sequence[CacheEntry]) -> str:
    rows = [
        f"{entry.kind:<8} {decimal(entry.size):>9}  {entry.name}{' (stale)' * entry.stale}"
        for entry in entries
    ]
    return printable("\n".join([*rows, f"{cache_total(entries)} in {folder}"]))


def cache_total(entries: Sequence[CacheEntry]) -> str:
    if not entries:
        return "nothing"
    return f"{len(entries)} {'entries' if entries[1:] else 'entry'}, {decimal(sum(e.size for e in entries))}"


def _sections(environment: DoctorReport) -> dict[str, list[str]]:
    source, torch = environment.source, environment.torch
    torch_lines = [torch.version, str(torch.folder)] if torch else ["not installed; trace and run need it"]
    if environment.fetch_command:
        torch_lines.append(f"differs from the source; run: {environment.fetch_command}")
    problems = [f"{path}: {message}" for path, message in environment.problems[:_PROBLEMS_SHOWN]]
    if hidden := len(environment.problems) - len(problems):
        problems.append(f"and {hidden} more, which --json lists")
    links = environment.link_base or "none: GitHub is not known to have this source"
    return {
        "source": [
            f"PyTorch {source.version}, {source.kind}, {environment.files:,} files",
            *([str(source.root)] if source.root else []),
        ],
        "why": [source.reason],
        "version": [environment.version_basis],
        "commit": [environment.commit] if environment.commit else [],
        "links": [links],
        "extra": list(map(str, source.extras)),
        "problems": problems,
        "torch": torch_lines,
        "devices": [f"{name} ({about})" for name, about in environment.devices.items()]
        or [f"unknown: {environment.device_error}"],
        "cache": [
            str(environment.cache),
            cache_total(environment.cache_entries)
            if environment.cache_writable
            else "not writable; point OPFINDER_CACHE at another folder",
        ],
    }
