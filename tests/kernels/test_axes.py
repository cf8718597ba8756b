"""A new axis is one class and one row."""

from opfinder.kernels.axes import AXES
from opfinder.kernels.axes.base import ComparisonAxis
from opfinder.kernels.cases import Variant
from opfinder.render.run.terminal import run_lines
from opfinder.render.views import ViewOptions, plain_text
from tests.kernels.helpers import printed_by


class DetourAxis(ComparisonAxis):
    name = "detour"

    def variants(self, case):
        yield Variant(
            kind="half", name="via half", original="direct", code=case.code, setup=("x = x.half().float()",)
        )


def test_an_added_axis_is_measured_judged_reproduced_and_shown(run, monkeypatch, tmp_path):
    monkeypatch.setitem(AXES, DetourAxis.name, DetourAxis())
    report = run("-x", shapes=["67"], ordinary=True)
    assert report.problems == ("detour: beyond tolerance",)
    reproduction = report.findings[0].reproduction
    assert printed_by(reproduction, tmp_path) == reproduction.values
    assert "detour     direct vs via half" in plain_text(run_lines(report, ViewOptions()))
