"""The report of `doctor`: the source, torch, the devices, the cache, and how much of the source resolves."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from opfinder.render.cache import cache_json, cache_total
from opfinder.render.json import source_json
from opfinder.render.styled import Text
from opfinder.render.where.layout import labelled
from opfinder.resolve.coverage import NOT_SHIPPED, Coverage
from opfinder.runtime.doctor import DoctorReport

_LABEL_WIDTH = 10
_PROBLEMS_SHOWN = 20
_GAPS_SHOWN = 20


def doctor_lines(environment: DoctorReport, coverage: Coverage, width: int) -> Iterator[Text]:
    for label, lines in (_environment_sections(environment) | _coverage_sections(coverage)).items():
        yield from labelled(label, lines, width, _LABEL_WIDTH)


def doctor_json(environment: DoctorReport, coverage: Coverage) -> dict[str, Any]:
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
        "coverage": asdict(coverage),
    }


def _environment_sections(environment: DoctorReport) -> dict[str, list[str]]:
    source, torch = environment.source, environment.torch
    torch_lines = [torch.version, str(torch.folder)] if torch else ["not installed; trace and run need it"]
    if environment.fetch_command:
        torch_lines.append(f"differs from the source; run: {environment.fetch_command}")
    problems = [f"{path}: {message}" for path, message in environment.problems[:_PROBLEMS_SHOWN]]
    if hidden := len(environment.problems) - len(problems):
        problems.append(f"and {hidden} more, which --json lists")
    devices = [f"{name} ({about})" for name, about in environment.devices.items()]
    cache = cache_total(environment.cache_entries)
    if not environment.cache_writable:
        cache = "not writable; point OPFINDER_CACHE at another folder"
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
        "devices": devices or [f"unknown: {environment.device_error}"],
        "cache": [str(environment.cache), cache],
    }


def _coverage_sections(coverage: Coverage) -> dict[str, list[str]]:
    gaps = [f"{gap.owner} [{gap.key}]: no definition of {gap.kernel}" for gap in coverage.gaps[:_GAPS_SHOWN]]
    if hidden := len(coverage.gaps) - len(gaps):
        gaps.append(f"and {hidden} more; to list them add --json")
    gaps += (f"unknown yaml key {key}, first at line {line}" for key, line in coverage.unknown_keys.items())
    entries = [_tally(coverage.entries)]
    if NOT_SHIPPED in coverage.entries:
        entries.append(
            f'"{NOT_SHIPPED}" is no fault: such a kernel is newer than the bundled index, and this wheel '
            "has no symbols for its device. For its source run: opfinder fetch"
        )
    return {
        "entries": entries,
        "stubs": [_tally(coverage.stubs)],
        "gaps": gaps or ["none"],
    }


def _tally(outcomes: Mapping[str, int]) -> str:
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
    return f"{sum(outcomes.values()):,}: {counts}"
