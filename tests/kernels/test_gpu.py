"""The CUDA path. Run with `pytest -m gpu` on a machine with an NVIDIA GPU."""

import json

import pytest

from tests.kernels.helpers import causes, differing, findings, printed_by

pytestmark = pytest.mark.gpu
BOTH = "cpu,cuda"


def test_div_differs_by_the_reciprocal_and_links_the_branch(run, tmp_path):
    """https://github.com/pytorch/pytorch/issues/191495 and /84194"""
    report = run("div", BOTH)
    (finding,) = findings(report, "target", ordinary=True)
    assert finding is report.findings[0]
    assert (finding.worst.max_ulp, finding.worst.nearer[1], finding.causes[0].kind) == (1, 0, "reciprocal")
    assert finding.causes[0].node.path.endswith("cuda/BinaryDivTrueKernel.cu")
    assert printed_by(finding.reproduction, tmp_path) == finding.reproduction.values
    assert not differing(report, "target", code="torch.div(x, y)")
    assert differing(report, "spelling", a="x / 3", b="x / torch.full_like(x, 3)", target="cuda")


@pytest.mark.parametrize("op", ["add", "mul", "neg", "floor"])
def test_controls_are_identical(run, op):
    assert run(op, BOTH, axes="target", ordinary=True).verdict == "identical"


def test_matmul_differs_by_the_order_of_summation(run):
    assert "order" in causes(run("x @ y", BOTH, axes="target", ordinary=True), "target")


def test_tf32(run, tmp_path):
    """https://github.com/pytorch/pytorch/issues/53635"""
    import torch

    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("TF32 needs an Ampere GPU or later")
    report = run("x @ y", "cuda+tf32=off,cuda+tf32=on", axes="target", ordinary=True)
    finding = report.findings[0]
    assert (report.verdict, finding.causes[0].kind) == ("beyond tolerance", "tf32")
    assert printed_by(finding.reproduction, tmp_path) == finding.reproduction.values


def test_a_cast_of_nonfinite_values(run):
    """https://github.com/pytorch/pytorch/issues/180159"""
    report = run("x.to(torch.int32)", BOTH, axes="target")
    assert (report.verdict, report.ordinary_verdict) == ("beyond tolerance", "identical")


def test_ties_change_the_indices_and_not_the_values(run):
    """https://github.com/pytorch/pytorch/issues/127196"""
    report = run("x.topk(2)", BOTH, axes="target")
    assert differing(report, "target", output="indices", case="ties, 9x67")
    assert not differing(report, "target", output="values", case="ties, 9x67")


def test_an_overflow_inside_a_parallel_scan(run):
    """https://github.com/pytorch/pytorch/issues/88556"""
    found = differing(run("x.cumprod(-1)", BOTH, axes="target"), "target", case="a ramp from 0, 131")
    assert found[0].nonfinite


def test_atomics_differ_from_run_to_run(run):
    report = run(
        "x.new_zeros(2).index_add(0, index, x)", BOTH, shapes=["65537"], axes="target", ordinary=True
    )
    assert causes(report, "target") == {"unsteady"}


def test_random_and_uninitialised_results_are_not_mismatches(run):
    for op in ("F.dropout(x)", "torch.randn(100)", "torch.empty_like(x)"):
        report = run(op, BOTH)
        assert (report.random or report.uninitialised) and not report.findings


def test_gradients(run):
    assert differing(run("x / 3", BOTH, backward=True, axes="target"), "target", output="x.grad")


def test_a_failed_assertion_on_the_device_spoils_no_later_run(run):
    report = run("x[index + 100 * x.is_cuda]", BOTH, shapes=["8"], axes="target", ordinary=True)
    assert [(failure.target, failure.kind) for failure in report.failures] == [("cuda", "error")]
    assert run("-x", BOTH, shapes=["8"], axes="target").verdict == "identical"


def test_a_device_that_is_not_there(run):
    assert "counted from 0" in run("-x", "cuda:99").targets[0].reason


def test_the_command(cli):
    done = cli("run", "div", "--devices", BOTH, "--json", "--check", "--ulp", "0")
    assert (done.returncode, json.loads(done.stdout)["verdicts"]["target"]) == (1, "beyond tolerance")
