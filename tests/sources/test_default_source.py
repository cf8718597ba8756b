"""Each kind of lookup on the source that users get without choosing one: the installed wheel."""

import sys

import pytest

from opfinder import Finder
from opfinder.errors import NotFoundError
from opfinder.index.wheel.binary import CUDA
from opfinder.render.terminal import place
from opfinder.render.where.wording import written_place

needs_symbols = pytest.mark.skipif(sys.platform != "linux", reason="only Linux wheels' symbols are read")


@pytest.fixture(scope="module")
def default():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPFINDER_SOURCE")
        finder = Finder()
    assert finder.source.kind == "installed"
    return finder


@pytest.mark.parametrize(
    ("query", "kernel"),
    [
        ("torch.div", "div_true_kernel"),
        ("x / y", "div_true_kernel"),
        ("aten::div.Tensor", "div_true_kernel"),
        ("div_true_stub", "div_true_kernel"),
        ('torch.div(a, b, rounding_mode="floor")', "div_floor_kernel"),
        ("F.softplus", "softplus_kernel"),
        ("nn.Softplus", "softplus_kernel"),
    ],
)
def test_a_query_leads_to_its_cpu_kernel(default, query, kernel):
    assert default.where(query).answer["cpu"][0].name == kernel


def test_a_yaml_entry_is_at_the_wheels_own_line(default):
    entry = default.where("aten::div.Tensor").nodes[0]
    assert entry.file.read_text().splitlines()[entry.line - 1].startswith("- func: div.Tensor(")


def test_an_error_leads_to_its_check(default):
    check = default.raised("mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)")[0]
    assert (check.path, check.version) == ("aten/src/ATen/native/LinearAlgebra.cpp", "2.6.0")


def test_a_kernel_leads_back_to_its_operators(default):
    assert "aten::div.out" in default.callers("div_true_kernel").reached_from


def test_operators_are_listed(default):
    assert "aten::div_.Tensor" in [operator.op for operator in default.operators("div", mutating=True)]


def test_a_mistyped_name_gets_a_suggestion(default):
    with pytest.raises(NotFoundError) as raised:
        default.where("torch.sigmiod")
    assert any("sigmoid" in suggestion for suggestion in raised.value.suggestions)


@needs_symbols
def test_a_line_that_the_wheel_cannot_confirm_has_a_mark_of_its_own(default):
    if default.workspace.index.binary.has_symbols(CUDA):
        pytest.skip("this wheel has CUDA's symbols")
    answer = default.where("torch.div").answer
    cpu, cuda = answer["cpu"][0], answer["cuda"][0]
    assert place(cpu, default.source).plain.endswith(":168*")
    assert place(cuda, default.source).plain.endswith(":20*?")
    assert [written_place(node).partition(" ")[2] for node in (cpu, cuda)] == [
        "in 2.6.0",
        "in 2.6.0, unchecked",
    ]


@pytest.mark.slow
@needs_symbols
def test_a_healthy_wheel_has_no_gaps(default):
    assert default.coverage().gaps == ()
