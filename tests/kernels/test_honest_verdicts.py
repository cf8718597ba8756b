"""A verdict, a cause or a kernel is stated only where a control supports it."""

import pytest

from opfinder.errors import UsageError
from opfinder.kernels.inputs.plan import NoInputsError
from opfinder.kernels.programs.subject import parse_subject
from opfinder.render.run.html import run_page
from opfinder.render.run.json import run_json
from opfinder.render.run.wording import exclusions, headline, without_findings

THREADS = "cpu+threads=1,cpu+threads=2"
# The same on any machine: the result is off by one rounding where there are two threads.
NUDGE = "(1 + (torch.get_num_threads() - 1) * 2.0 ** -22)"
SMALL = {"shapes": ["8x8"], "ordinary": True}


def kernel_names(result):
    return [node.name for node in result.targets[0].answer]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("print(x / 3)", "x / 3"),
        ("y = x / 3; print('y is', y, flush=True)", "y = x / 3\ny"),
        ("print(f'{x.sum():.3f} of {x}')", "(x.sum(), x)"),
    ],
)
def test_print_stands_for_what_it_prints(typed, value):
    assert parse_subject(typed).code == value


def test_printing_only_words_is_refused():
    with pytest.raises(UsageError, match="prints no value"):
        parse_subject("y = x / 3; print('done')")


def test_code_that_returns_and_writes_nothing_is_not_called_identical(run):
    with pytest.raises(NoInputsError, match="returns nothing and writes to no input"):
        run("[].append(x / 3)", THREADS, **SMALL)


@pytest.mark.parametrize(
    "code", [f"torch.linspace(1, 2, 64).sqrt() * {NUDGE}", f"(x.float() * {NUDGE}).to(x.dtype)"]
)
def test_a_run_that_stays_in_float32_is_no_reference(run, code):
    result = run(code, THREADS, **(SMALL if "x" in code else {}))
    assert "single-rounding" not in [cause.kind for finding in result.findings for cause in finding.causes]
    assert result.verdicts["target"] == "within rounding"
    assert "gives float32 whatever the inputs' dtype" in without_findings(result, "reference")


def test_the_kernel_is_that_of_the_operator_whose_own_result_differs(run):
    result = run(f"(torch.sin(x / 3) * {NUDGE}).cos()", THREADS, axes=["target"], **SMALL)
    assert kernel_names(result)[0] == "mul_kernel"
    assert "div_true_kernel" not in kernel_names(result)


def test_no_forward_kernel_is_blamed_for_a_gradient(run):
    code = f"y = x.sin(); y.requires_grad and y.register_hook(lambda g: g * {NUDGE}); y / 4"
    result = run(code, THREADS, axes=["target"], backward=True, **SMALL)
    assert [finding.worst.output for finding in result.findings] == ["x.grad"]
    assert kernel_names(result) == []


def test_a_gradient_that_is_all_nan_is_said_to_be(run):
    result = run("torch.sqrt(x * 0) * 0", THREADS, backward=True, **SMALL)
    assert (result.all_nan, headline(result)) == (("x.grad",), "identical, with NaN")
    assert any("x.grad is NaN" in line for line in exclusions(result))
    assert not [one for one in result.comparisons if (one.axis, one.output) == ("reference", "x.grad")]


@pytest.mark.parametrize(("mode", "is_random"), [("eval", False), ("train", True)])
def test_drawing_a_modules_weights_does_not_make_it_random(run, mode, is_random):
    result = run(f"nn.Sequential(nn.Linear(8, 8), nn.Dropout()).{mode}()(x)", THREADS, **SMALL)
    assert (result.random, bool(result.comparisons)) == (is_random, not is_random)


def test_a_reproduction_draws_the_same_weights(run):
    result = run(f"nn.Linear(8, 8)(x) * {NUDGE}", THREADS, axes=["target"], **SMALL)
    assert result.findings[0].reproduction.code.count("torch.manual_seed(0)") == 2


def test_every_axis_says_why_it_compared_nothing(run):
    result = run("torch.arange(4)", THREADS)
    for axis in ("layout", "batch", "reference"):
        assert without_findings(result, axis).startswith("not compared: ")


ON_ONE = "torch.get_num_threads() == 1"


@pytest.mark.parametrize(
    ("code", "options", "gap", "problem"),
    [
        ("x & y", {"dtypes": "int32,float32"}, "float32", "no target ran float32"),
        ("x > 0", {"backward": True}, "gradients", "no result has a gradient"),
        ("-x", {"axes": "target,spelling"}, "the spelling axis", "the spelling axis compared nothing"),
        (f"(x, x) if {ON_ONE} else (x, x, x)", {}, "some outputs", "only some targets give [2]"),
        (
            f"assert {ON_ONE} or x.dtype == torch.float32; -x",
            {"dtypes": "float32,int32"},
            "some cases on cpu+threads=2",
            "cpu+threads=2 fails on int32",
        ),
    ],
)
def test_what_was_not_compared_is_in_the_headline_and_fails_the_check(run, code, options, gap, problem):
    result = run(code, THREADS, **SMALL, **options)
    assert headline(result) == f"identical, but {gap} not compared"
    assert (run_json(result)["gaps"], result.problems) == ((gap,), (problem,))
    assert f'<span class="within">{headline(result)}</span>' in run_page(result)


def test_cases_that_every_target_refuses_are_counted(run):
    result = run("assert not x.isnan().any(); x.sum()", THREADS, shapes=["8x8"], axes="target")
    assert (result.refused, result.problems) == (1, ())
    assert "Every target refused 1 other case." in exclusions(result)


def test_a_difference_in_the_last_of_many_outputs_is_found(run):
    result = run(f"[x] * 40 + [x + ({ON_ONE})]", THREADS, axes="target", **SMALL)
    assert (result.verdict, result.findings[0].worst.output) == ("beyond tolerance", "[40]")


@pytest.mark.slow
def test_compiled_code_stays_compiled_however_often_it_runs(run):
    code = "torch.compile(lambda t: t + torch.compiler.is_compiling(), backend='eager')(x) - x"
    result = run(code, THREADS, **SMALL)
    assert not result.failures
    assert (result.verdicts["target"], result.verdicts["layout"]) == ("identical", "identical")


@pytest.mark.slow
def test_a_target_that_is_unavailable_is_in_the_headline(run):
    result = run("-x", "cpu,cuda:99", **SMALL)
    assert headline(result) == "identical, but cuda:99 not compared"
    assert result.problems == ("cuda:99 is unavailable",)
