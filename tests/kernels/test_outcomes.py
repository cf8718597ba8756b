"""Kinds of result and of failure. Expressions that look at their worker make differences on any machine."""

import sys

import pytest

from opfinder.errors import NotFoundError, OpfinderError
from opfinder.runtime.targets import LEVELS, cpu_lacks
from tests.kernels.helpers import causes, differing, findings, matching, printed_by

ON_FIRST = "(torch.get_num_threads() == 2)"  # true on only the first of the two usual targets
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "op",
    [
        "torch.div",
        "x / y",
        "x.div(y)",
        "aten::div.Tensor",
        "div_",
        "Tensor.div",
        "div_true_kernel",
        "at::div",
    ],
)
def test_every_spelling_of_an_operator_runs_and_has_its_kernel(run, op):
    report = run(op, axes="target", ordinary=True)
    assert report.verdict == "identical"
    assert report.targets[0].answer[0].name == "div_true_kernel"


@pytest.mark.parametrize(
    "op", ["x[0,1]=1", "x[:, :3]", ".item()", "torch::ones_like", "x.to(torch.int32)", "x[index]", "x[mask]"]
)
def test_indexing_conversions_and_factories(run, op):
    report = run(op, axes="target", ordinary=True)
    assert (report.verdict, report.problems) == ("identical", ())


def test_an_operator_with_constraints_takes_opinfo_samples(run):
    report = run("linalg.cholesky", axes="target")
    assert any(comparison.case.startswith("OpInfo sample") for comparison in report.comparisons)
    assert not report.failures


def test_opinfo_adds_optional_arguments_at_our_sizes(run):
    report = run("gelu", axes="target", opinfo=True)
    assert matching(report, "target", code="F.gelu(x, approximate='tanh')", ordinary=False)


@pytest.mark.parametrize(
    ("op", "call"),
    [
        ("to", "x.to(torch.int32)"),
        ("clamp", "torch.clamp(x, y, z)"),
        ("Tensor.__truediv__", "x.__truediv__(y)"),
        ("aten::div.Tensor_mode", "torch.ops.aten.div.Tensor_mode(x, y, rounding_mode='floor')"),
        ("F.embedding", "F.embedding(x, y)"),
        ("nn.GELU", "F.gelu(x)"),
        ("set_", "x.set_(y)"),
    ],
)
def test_the_call_that_matters_is_tried(run, op, call):
    assert matching(run(op, axes="target", ordinary=True), "target", code=call)


@pytest.mark.parametrize(
    ("code", "shape", "operator"),
    [
        ("F.conv_transpose2d(x, y)", "2x2x3x3", "aten::conv_transpose2d"),
        ("torch.copysign(x, y)", "8", "aten::copysign"),
    ],
)
def test_operators_named_like_a_view_or_a_copy_are_listed_as_having_run(run, code, shape, operator):
    report = run(
        f"{code}.flatten() if {ON_FIRST} else x.clone().neg()", shapes=[shape], axes="target", ordinary=True
    )
    only_first, only_second = report.findings[0].operators
    assert operator in only_first
    assert "aten::flatten" not in only_first and only_second == ("aten::neg",)


def test_numpy_and_pi_are_provided_and_are_no_operands(run, tmp_path):
    report = run("x * np.pi / 3 * pi", shapes=["67"], axes="spelling", ordinary=True)
    assert (report.failures, report.verdict) == ((), "within rounding")
    reproduction = report.findings[0].reproduction
    assert "np =" not in reproduction.code
    assert printed_by(reproduction, tmp_path) == reproduction.values


def test_a_search_is_not_taken_for_an_elementwise_operator(run):
    assert not run("torch.isin(x, y)", axes="batch").findings


def test_guessed_shapes_that_a_kernel_overruns_are_dropped(run):
    with pytest.raises(OpfinderError, match="reads past the end of its inputs"):
        run("x.sum() + y.as_strided([], [], y.numel())")


def test_a_function_that_merely_calls_operators_is_not_run_as_one_of_them(run):
    with pytest.raises(NotFoundError, match="pass an expression"):
        run("torch.autograd.grad")


def test_every_dtype(run):
    report = run("mul", dtypes="all", axes="target,reference", shapes=["67"])
    assert {comparison.dtype for comparison in matching(report, "target")} == set(report.dtypes)
    references = {comparison.dtype: comparison.b for comparison in matching(report, "reference")}
    narrow = dict.fromkeys(("float16", "bfloat16", "float32"), "float64")
    assert references == {**narrow, "complex64": "complex128"}


def test_an_integer_operator_picks_its_own_dtype(run):
    assert run("bitwise_and", axes="target").dtypes == ("int64",)


def test_values_and_indices_are_judged_apart(run):
    last_of_equals = "x.shape[-1] - 1 - x.flip(-1).argmax(-1)"
    report = run(
        f"(x.amax(-1), x.argmax(-1) if {ON_FIRST} else {last_of_equals})", shapes=["9x67"], axes="target"
    )
    assert {comparison.output for comparison in differing(report, "target")} == {"[1]"}
    assert "ties" in causes(report, "target")
    assert {comparison.output for comparison in run("x.topk(2)", axes="target").comparisons} == {
        "values",
        "indices",
    }


def test_backward_compares_gradients(run):
    code = f"x * y + (x - x.detach()) * {ON_FIRST}"
    assert run(code, shapes=["8"], axes="target", ordinary=True).verdict == "identical"
    report = run(code, shapes=["8"], axes="target", ordinary=True, backward=True)
    assert {comparison.output for comparison in differing(report, "target")} == {"x.grad"}
    assert matching(report, "target", output="y.grad")


def test_backward_says_when_there_is_no_gradient(run):
    assert "no result has a gradient" in run("x > 0", shapes=["8"], backward=True).notices[0]


@pytest.mark.parametrize("op", ["F.dropout(x)", "bernoulli", "torch.randperm(50)", "x.normal_()"])
def test_random_results_are_not_mismatches(run, op):
    report = run(op, shapes=[] if "randperm" in op else ["67"])
    assert (report.random, report.findings, report.problems) == (True, (), ())


@pytest.mark.parametrize("op", ["empty_like", "torch.empty(1000, dtype=torch.int64)", "x.resize_(500)"])
def test_uninitialised_results_are_not_mismatches(run, op):
    report = run(op, shapes=[] if "int64" in op else ["67"])
    assert (report.uninitialised, report.findings, report.problems) == (("",), (), ())


def test_a_result_that_changes_from_run_to_run_is_named_so(run):
    report = run("import random; x + random.random()", shapes=["32"], axes="target", ordinary=True)
    assert causes(report, "target") == {"unsteady"}


def test_the_out_and_in_place_forms_are_among_the_spellings(run):
    tried = {comparison.b for comparison in run("x * y", shapes=["8"], axes="spelling").comparisons}
    assert {
        "torch.mul(x, y)",
        "torch.mul(x, y, out=...)",
        "x.clone().mul_(y)",
        "x * x.new_tensor(3)",
    } <= tried


def test_an_unexplained_difference_has_no_cause(run):
    report = run(
        "import os; x * (os.getpid() % 1000)", "cpu,cpu", shapes=["32"], axes="target", ordinary=True
    )
    assert report.verdict == "beyond tolerance"
    assert report.findings[0].causes == ()


def test_a_column_sum_is_not_taken_for_a_batch(run):
    assert not findings(run("x - x.sum(0)", shapes=["9x67"], axes="batch"), "batch")


def test_the_value_that_a_difference_needs_is_named(run):
    report = run(f"x.nan_to_num(0, inf, -inf) if {ON_FIRST} else x", shapes=["67"], axes="target")
    assert "NaN" in [cause.summary for cause in report.findings[0].causes]
    assert report.findings[0].reproduction.code.count("nan]") == 1


def test_an_overflow_on_the_way_is_named(run):
    report = run(f"x * x / x if {ON_FIRST} else x * (x / x)", shapes=["67"], axes="target")
    assert "range" in causes(report, "target")


def test_results_of_other_shapes(run):
    report = run(f"x[:3] if {ON_FIRST} else x[:4]", shapes=["8"], axes="target", ordinary=True)
    assert report.findings[0].worst.mismatch == "float32 3 vs float32 4"


def test_tolerances_decide_the_verdict(run):
    assert run("x / 3", shapes=["67"], ulp=1).verdict == "within rounding"
    assert run("x / 3", shapes=["67"], ulp=0).problems == ("spelling: beyond tolerance",)


def test_a_gate_that_compares_nothing_fails(run):
    assert run("-x", shapes=["8"], axes="spelling").problems == ("nothing was compared",)


def test_a_dtype_that_no_target_supports_is_reported(run):
    report = run("x & y", dtypes="int32,float32", shapes=["8"], axes="target")
    assert {(f.kind, f.dtype, f.everywhere) for f in report.failures} == {("unsupported", "float32", True)}
    assert report.verdict == "identical"


def test_a_crash_is_a_result_and_the_worker_comes_back(run):
    report = run(f"import os; x if {ON_FIRST} else os.abort()", shapes=["8"], axes="target", ordinary=True)
    assert [(f.target, f.kind, f.message) for f in report.failures] == [
        ("cpu:plain", "crash", "killed by SIGABRT")
    ]
    assert report.problems == ("cpu:plain crashed on float32",)
    assert run("-x", shapes=["8"], axes="target").verdict == "identical"


def test_a_hang_is_a_result(run):
    report = run("import time; time.sleep(600); x", shapes=["8"], timeout=1)
    assert "timeout" in [failure.kind for failure in report.failures]
    assert report.problems


def test_what_an_expression_prints_does_not_disturb_the_worker(run):
    assert run("print('\\0opfinder {}'); -x", shapes=["8"], axes="target").verdict == "identical"


def test_a_large_case_is_measured_like_a_small_one(run):
    report = run("x / 3", shapes=["2100000"], axes="spelling", ordinary=True)
    assert {(c.b, c.max_ulp) for c in differing(report, "spelling")} == {("x * (1 / 3)", 1)}


def test_a_level_is_used_or_unavailable_and_never_replaced(run):
    names = [f"cpu:{level}" for level in LEVELS]
    report = run("-x", ",".join(names), shapes=["8"], axes="target")
    for level, target in zip(LEVELS, report.targets, strict=True):
        if cpu_lacks(level):
            assert target.reason == f"this CPU lacks {level}"
            assert all(target.name not in (c.a, c.b) for c in report.comparisons)
        else:
            assert target.environment.level == level


def test_an_interpreter_without_torch_is_unavailable(run, tmp_path):
    import venv

    venv.create(tmp_path)
    report = run("-x", f"cpu+python={tmp_path}/bin/python")
    assert "No module named 'torch'" in report.targets[0].reason
    assert report.verdict == "not compared"


def test_a_worker_needs_none_of_our_dependencies_but_torch(run, tmp_path, monkeypatch):
    hidden = ("ml_dtypes", "msgspec", "numpy", "rich", "safetensors", "typer")
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({hidden}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    report = run("div", f"cpu+python={sys.executable}", dtypes="bf16", shapes=["67"], backward=True)
    assert report.failures == ()
    assert {comparison.result_dtype for comparison in report.comparisons} == {"bfloat16"}


def test_an_unknown_name_gets_suggestions(run):
    with pytest.raises(NotFoundError) as raised:
        run("sigmiod")
    assert any("sigmoid" in suggestion for suggestion in raised.value.suggestions)


def test_when_no_inputs_fit_it_says_what_to_pass(run):
    with pytest.raises(OpfinderError, match=r"failed on every input tried.*--shape x=8x16 or --input"):
        run("x.view(5, 7, 11)")
    assert run("x.view(5, 7, 11)", shapes=["385"], axes="target").verdict == "identical"
