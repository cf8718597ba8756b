"""Real differences that need no GPU. Plain torch says what this machine shows; the harness must agree."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest

from opfinder.kernels.arrays import shape_text
from opfinder.runtime.targets import cpu_lacks
from tests.kernels import plain_torch
from tests.kernels.helpers import CPUS, causes, differing, findings, matching, printed_by

BASE, PLAIN = "cpu:avx2+threads=1", "cpu:default+threads=1"
LEVELS = f"{BASE},{PLAIN}"
THREADS, NO_MKLDNN = "cpu:avx2+threads=2", "cpu:avx2+threads=1+mkldnn=off"
SETTINGS = f"{BASE},{THREADS},{NO_MKLDNN}"
ELEMENTWISE = {
    "sigmoid": "torch.sigmoid(x)",
    "silu": "F.silu(x)",
    "sinh": "torch.sinh(x)",
    "atan2": "torch.atan2(x, y)",
    "torch.pow(x.abs() + 0.5, y)": "torch.pow(x.abs() + 0.5, y)",
}
needs_avx2 = pytest.mark.skipif(cpu_lacks("avx2"), reason="this CPU lacks AVX2")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def witness(tmp_path_factory):
    @functools.cache
    def results(level="avx2", python=sys.executable):
        path = tmp_path_factory.mktemp("witness") / "results.npz"
        environment = {**os.environ, "ATEN_CPU_CAPABILITY": level, "OMP_WAIT_POLICY": "PASSIVE"}
        subprocess.run([python, plain_torch.__file__, path], env=environment, check=True)
        return np.load(path)

    return results


@pytest.fixture(scope="module")
def once(run):
    return functools.cache(run)


def assert_same_count(report, code, plain_a, plain_b, axis, **fields):
    expected = np.count_nonzero((plain_a != plain_b) & ~np.isnan(plain_a))
    if not expected:
        pytest.skip("plain torch shows no such difference on this machine")
    sizes = " and ".join(dict.fromkeys(map(shape_text, plain_torch.PROGRAMS[code])))
    found = matching(report, axis, code=code, case=f"normal values, {sizes}", **fields)
    assert expected in [comparison.differing for comparison in found]


def test_division_against_the_reciprocal(once):
    report = once("div")
    x = np.random.RandomState(0).standard_normal(4096).astype(np.float32)
    three = np.float32(3)
    for a, b, expected in [
        ("x / 3", "x * (1 / 3)", x / three != x * (1 / three)),
        ("3 / x", "torch.div(3, x)", three * (1 / x) != three / x),
    ]:
        found = differing(report, "spelling", a=a, b=b, case="normal values, 4096")
        assert {(c.differing, c.max_ulp) for c in found} == {(np.count_nonzero(expected), 1)}
    assert causes(report, "spelling", a="x / 3") == {"rounded-reciprocal"}
    assert causes(report, "spelling", a="3 / x") == {"reciprocal"}
    assert report.findings[0].worst.nearer == (1311, 0)
    assert report.verdict == "within rounding"


def test_float16_division_by_a_number_against_a_tensor(run):
    report = run("div", dtypes="float16", ordinary=True)
    found = differing(report, "spelling", a="x / 0.1", b="x / torch.full_like(x, 0.1)")
    assert (found[0].differing, found[0].max_ulp) == (1459, 1)
    assert "scalar-rounding" in causes(report, "spelling")


@needs_avx2
@pytest.mark.parametrize(
    ("op", "code"),
    [
        *ELEMENTWISE.items(),
        ("torch.add(x, y, alpha=0.3)",) * 2,
        ("torch.lerp(x, y, 0.3)",) * 2,
        ("softmax", "torch.softmax(x, -1)"),
    ],
)
def test_cpu_levels(once, witness, op, code):
    report = once(op, LEVELS, ordinary=True)
    assert_same_count(report, code, witness()[f"{code} base"], witness("default")[f"{code} base"], "target")
    assert "level" in causes(report, "target")


@needs_avx2
def test_a_fused_multiply_add_is_recognised(once):
    report = once("torch.add(x, y, alpha=0.3)", LEVELS, ordinary=True)
    assert any(cause.text.startswith(f"{BASE} rounds only once") for cause in report.findings[0].causes)


@pytest.mark.skipif(cpu_lacks("avx512"), reason="this CPU lacks AVX-512")
def test_avx2_against_avx512(run, witness):
    code = "torch.softmax(x, -1)"
    report = run(code, f"{BASE},cpu:avx512+threads=1", ordinary=True, axes="target")
    assert_same_count(report, code, witness()[f"{code} base"], witness("avx512")[f"{code} base"], "target")


@needs_avx2
@pytest.mark.parametrize(
    ("op", "code"),
    [
        *ELEMENTWISE.items(),
        ("logit", "torch.logit(x)"),
        ("sum", "torch.sum(x, [-1])"),
        ("linalg.vector_norm", "torch.linalg.vector_norm(x)"),
    ],
)
def test_strided_inputs(once, witness, op, code):
    report, plain = once(op, LEVELS, ordinary=True), witness()
    assert_same_count(report, code, plain[f"{code} base"], plain[f"{code} strided"], "layout", target=BASE)


@needs_avx2
def test_one_element_at_a_time(once, witness):
    report, code, plain = once("sigmoid", LEVELS, ordinary=True), "torch.sigmoid(x)", witness()
    assert_same_count(report, code, plain[f"{code} base"], plain[f"{code} alone"], "batch", target=BASE)
    assert causes(report, "batch") == causes(report, "layout") == {"vector"}
    assert findings(report, "batch")[0].targets == (BASE,)


@needs_avx2
@pytest.mark.parametrize(("op", "code"), [("matmul", "torch.matmul(x, y)"), ("linear", "F.linear(x, y)")])
def test_a_row_alone(once, witness, op, code):
    report, plain = once(op, LEVELS, ordinary=True, axes="batch"), witness()
    assert_same_count(report, code, plain[f"{code} base"][:1], plain[f"{code} row"], "batch", target=BASE)
    assert "order" in causes(report, "batch")


@needs_avx2
@pytest.mark.parametrize(
    ("code", "setting", "target"),
    [
        ("torch.sum(x)", "threads", THREADS),
        ("torch.dot(x, y)", "threads", THREADS),
        ("torch.conv2d(x, y)", "mkldnn", NO_MKLDNN),
    ],
)
def test_settings(run, witness, code, setting, target):
    report, plain = run(code, SETTINGS, ordinary=True, axes="target"), witness()
    assert_same_count(
        report, code, plain[f"{code} base"], plain[f"{code} {setting}"], "target", a=BASE, b=target
    )
    assert setting in causes(report, "target", a=BASE, b=target)


@needs_avx2
def test_one_seed_draws_other_bits_at_another_level(run, witness):
    report = run("torch.randn(4096)", LEVELS)
    assert (report.random, report.comparisons, report.problems) == (True, (), ())
    assert report.seeded[0].differing == np.count_nonzero(witness()["randn"] != witness("default")["randn"])


@needs_avx2
def test_another_version_of_torch(run, witness, other_python, tmp_path):
    code = "F.layer_norm(x, x.shape[-1:])"
    report = run(code, f"{BASE},{BASE}+python={other_python}", ordinary=True, axes="target")
    assert len({target.environment.torch for target in report.targets}) == 2
    theirs = witness(python=other_python)
    assert_same_count(report, code, witness()[f"{code} base"], theirs[f"{code} base"], "target")
    assert "build" in causes(report, "target")
    reproduction = report.findings[0].reproduction
    assert printed_by(reproduction, tmp_path) == reproduction.values


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *(
            (op, "float32")
            for op in ("add", "mul", "div", "x / 3", "neg", "abs", "floor", "reciprocal", "sqrt")
        ),
        *((op, "float32") for op in ("x.cumsum(-1)", "x.amax(-1)", "x.sort().values")),
        ("x.sum()", "int64"),
    ],
)
def test_controls_are_identical(run, op, dtype):
    report = run(op, dtypes=dtype, axes="target,layout,batch", ordinary=True)
    assert report.verdict == report.verdicts["target"] == report.verdicts["layout"] == "identical"
    assert not report.findings


def test_spellings_that_agree_are_identical(run, once):
    assert run("x / 4", axes="spelling").verdict == "identical"
    found = matching(once("div"), "spelling", a="x / 3", b="x / torch.tensor(3, dtype=x.dtype)")
    assert {comparison.verdict for comparison in found} == {"identical"}


def test_seeded_uniform_draws_are_identical(run):
    assert [comparison.differing for comparison in run("torch.rand(4096)").seeded] == [0]


def test_the_sign_of_a_zero_maximum(run):
    """https://github.com/pytorch/pytorch/issues/181801"""
    import torch

    def sign(length):
        return torch.maximum(torch.full((length,), -0.0), torch.zeros(length)).signbit()[0]

    if sign(1) == sign(64):
        pytest.skip("plain torch shows no such difference on this machine")
    report = run("maximum")
    (finding,) = findings(report, "batch")
    assert finding.worst.zero_signs == finding.worst.differing
    assert {cause.summary for cause in finding.causes} == {"vector vs scalar loop", "-0.0"}
    assert (report.verdict, report.ordinary_verdict) == ("within rounding", "identical")


def test_the_reported_quotient_of_169_and_13(run, tmp_path):
    """https://github.com/pytorch/pytorch/issues/191495, as far as a CPU shows it."""
    np.save(tmp_path / "x.npy", np.float32([169]))
    report = run("x / 13", inputs={"x": tmp_path / "x.npy"})
    assert report.findings[0].reproduction.values == ("13.0", "13.000000953674316")


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("div", {}),
        ("maximum", {}),
        ("x.sum(-1)", {"axes": "layout,reference"}),
        ("x.sum()", {"axes": "target", "ordinary": True}),
        ("x @ y", {"axes": "batch"}),
        ("F.silu(x)", {"axes": "layout", "backward": True, "ordinary": True}),
        ("x * y", {"axes": "layout", "dtypes": "complex64"}),
        ("x.sinh()", {"axes": "target", "ordinary": True}),
    ],
)
def test_reproductions_print_what_they_promise(run, tmp_path, op, options):
    reproductions = [
        finding.reproduction for finding in run(op, CPUS, **options).findings if finding.reproduction
    ]
    if not reproductions:
        pytest.skip("this machine shows no difference to reproduce")
    for reproduction in reproductions[:2]:
        assert printed_by(reproduction, tmp_path) == reproduction.values
        assert reproduction.values[0] != reproduction.values[1]
