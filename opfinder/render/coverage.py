"""How much of a source resolves, in the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from opfinder.render.doctor import print_sections

if TYPE_CHECKING:
    from opfinder.resolve.coverage import Coverage

_GAPS_SHOWN = 20


def print_coverage(coverage: Coverage) -> None:
    gaps = [f"{gap.owner} [{gap.key}]: no definition of {gap.kernel}" for gap in coverage.gaps[:_GAPS_SHOWN]]
    if (hidden := len(coverage.gaps) - _GAPS_SHOWN) > 0:
        gaps.append(f"and {hidden} more; to list them add --json")
    gaps += (f"unknown yaml key {key}, first at line {line}" for key, line in coverage.unknown_keys.items())
    print_sections(
        {"entries": [_tally(coverage.entries)], "stubs": [_tally(coverage.stubs)], "gaps": gaps or ["none"]}
    )


def _tally(outcomes: Mapping[str, int]) -> str:
    return f"{sum(outcomes.values()):,}: " + ", ".join(
        f"{count:,} {outcome}" for outcome, count in outcomes.items()
    )
