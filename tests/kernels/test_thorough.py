"""`--thorough`, and the targets that change the program."""

import subprocess
import sys

import pytest

from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.unfused import _DEFINITIONS, unfused
from opfinder.runtime.worker.namespace import provided_values

pytestmark = pytest.mark.slow


def sides(result):
    return {(finding.worst.a, finding.worst.b, finding.worst.dtype) for finding in result.findings}


def test_a_fused_operator_is_held_against_its_parts_with_an_optional_argument(run):
    result = run("baddbmm", "cpu", thorough=True, dtypes="float32", axes="spelling")
    assert any("alpha=0.3" in call for call in result.calls)
    assert any("torch.bmm(y, z)" in b for _, b, _ in sides(result))


def test_low_precision_is_tried_and_an_operator_without_a_backward_still_runs(run):
    result = run("floor_divide", "cpu", thorough=True, axes="batch")
    assert {comparison.dtype for comparison in result.comparisons} >= {"float32", "bfloat16", "int64"}
    assert not result.failures


def test_each_operand_gets_special_values_also_in_reverse_order(run):
    result = run("torch.atan2(x, y)", "cpu", thorough=True, dtypes="float32", axes="batch")
    tried = {(comparison.case.partition(",")[0], comparison.b) for comparison in result.comparisons}
    assert tried >= {("NaN in x", "in reverse order"), ("-inf in y", "in reverse order")}


def test_a_seeded_draw_is_compared_across_layouts(run):
    result = run("F.dropout(x)", "cpu", thorough=True, dtypes="float32", shapes="8x8", axes="layout")
    assert ("contiguous", "transposed", "float32") in sides(result)
    assert not run("F.dropout(x)", "cpu", shapes="8x8").findings


@pytest.mark.parametrize("name", _DEFINITIONS)
def test_each_definition_gives_its_operators_result(name):
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    function = f"torch.{name}" if hasattr(torch, name) else f"F.{name}"
    entry = next(one for one in op_db if one.name.rpartition(".")[2] == name and "masked" not in one.name)
    required = [parameter for parameter in _DEFINITIONS[name][0].split(", ") if "=" not in parameter]
    for sample in entry.sample_inputs("cpu", torch.float64):
        arguments = dict(zip(required, [sample.input, *sample.args], strict=False))
        if "alpha" in required:
            arguments["alpha"] = 0.3
        written = ", ".join(f"{key}={key}" if key == "alpha" else key for key in arguments)
        code = f"{function}({written})"
        parts = unfused(syntax.sole_operation(code))
        if parts and sample.input.numel() > 1:
            namespace = {**provided_values(), **arguments}
            torch.testing.assert_close(eval(parts, namespace), eval(code, namespace), equal_nan=True)
            return
    pytest.fail("no sample fits the definition")


@pytest.mark.parametrize(
    ("code", "setting", "dtype", "cause"),
    [
        ("x @ x.t()", "autocast=bfloat16", "float32", "without autocast"),
        ("h = x.exp(); h - 1", "precision=float64", "float32", "in the inputs' own dtype"),
        ("x * x + x * 3", "compile=inductor", "bfloat16", "skips a rounding"),
    ],
)
def test_a_setting_is_named_as_the_cause_and_its_reproduction_prints_both_values(
    run, code, setting, dtype, cause
):
    result = run(code, f"cpu,cpu+{setting}", dtypes=dtype, shapes="8x16", ordinary=True, axes="target")
    finding = result.findings[0]
    assert (finding.worst.mismatch, cause in finding.causes[0].text) == (None, True)
    printed = subprocess.run(
        [sys.executable, "-c", finding.reproduction.code], capture_output=True, text=True
    )
    assert tuple(printed.stdout.split()) == finding.reproduction.values


def test_code_that_the_compiler_leaves_alone_is_not_called_identical(run):
    result = run("[x][0]", "cpu,cpu+compile=eager", shapes="4", ordinary=True, axes="target")
    assert result.verdict == "not compared"
    assert "captured no graph" in result.failures[0].message
