"""Integer wrap-around: a true result that is outside the range of its integer dtype."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.kernels.results import Cause
from opfinder.scripts.judge.findings import Finding, Gravity, remedy_of, site_of
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.log import Wrapped


def wrap_arounds(process: ProcessLog) -> Iterator[Finding]:
    """Each call whose wrapped result reached a result of the job, with no mask or remainder on its way."""
    for record in process.all(Wrapped):
        if spot := record.study.spot:
            cause = (
                f"Integer wrap-around in {spot.site.dtype}: {spot.exact:,.0f} "
                f"overflows, and becomes {spot.value:,.0f}."
            )
            site = site_of(
                spot.site,
                process,
                kind="wrapped",
                charge="wraps around",
                text=(
                    f"{spot.count:,} of its {spot.size:,} results do not fit "
                    f"{spot.site.dtype}. That reaches {record.what}."
                ),
                causes=(Cause("wrap-around", "integer wrap-around", cause),),
                remedy=remedy_of(record.study.trials),
            )
            yield Finding(site, Gravity.WRONG, is_arithmetic=True)
