"""What a backend has, falls back for, and lacks."""

import contextlib
import json

import pytest

import opfinder
from opfinder import Finder
from tests.sources.trees import assert_refused
from tests.trees import write_tree


def test_a_call_without_a_kernel_has_no_answer_and_names_the_operator(layered):
    answer = layered.where("torch.wobble(x)", ["cpu", "mps"])
    assert answer.unsupported == {"mps": ("aten::wobble.out",)}
    assert answer.answer["cpu"] and not answer.answer["mps"]


def test_a_fallback_is_called_one(layered):
    answer = layered.where("factor", ["mps"])
    assert (answer.unsupported, answer.falls_back) == ({}, {"mps": ("aten::factor",)})
    listed = {operator.op: operator.falls_back for operator in layered.operators(device="mps")}
    assert listed["aten::factor"] and not listed["aten::blend.out"]


def test_a_trail_reaches_the_shader_that_a_string_names(layered):
    shader = layered.where("sharpen", ["mps"]).answer["mps"][-1]
    assert (shader.name, shader.path.rpartition("/")[2], shader.line) == ("raise_edges", "Edges.metal", 2)


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        ("aten::blend.Tensor", "kernel"),
        ("aten::blend.Scalar", "composite"),
        ("aten::factor", "fallback"),
        ("aten::wobble", "missing"),
    ],
)
def test_operators_are_sorted_by_what_serves_them(layered, op, kind):
    assert layered.support(op, "mps").kind == kind


def test_a_backend_outside_the_tree_is_not_said_to_lack_anything_until_its_source_is_given(layered, tmp_path):
    alone = layered.where("wobble", ["xpu"])
    assert not alone.unsupported and "--extra" in alone.notes[-1]
    (tmp_path / "yaml").mkdir()
    (tmp_path / "yaml/native_functions.yaml").write_text(
        "- func: factor(Tensor self) -> Tensor\n  dispatch:\n    XPU: factor_xpu\n"
    )
    (tmp_path / "Factor.cpp").write_text("Tensor factor_xpu(const Tensor& self) { return launch(self); }\n")
    finder = Finder(layered.source.root, extra=[tmp_path])
    assert finder.where("factor", ["xpu"]).best[0].name == "factor_xpu"
    assert finder.where("wobble", ["xpu"]).unsupported == {"xpu": ("aten::wobble.out",)}
    assert finder.support("aten::sharpen", "xpu").kind == "decomposition"


def test_the_first_line_says_that_a_real_call_does_not_run(cli):
    lines = cli("where", "torch.linalg.eigh", "--device", "mps").stdout.splitlines()
    assert lines[1] == "It does not run on MPS: there is no kernel for aten::_linalg_eigh.eigenvalues."


@pytest.mark.parametrize(
    ("call", "kind", "runs"),
    [
        ("torch.mm(x, x)", "sparsecsrcpu", True),
        ("torch.t(x)", "sparsecsrcpu", True),
        ("torch.matmul(x, x)", "sparsecpu", True),
        ("torch.norm(x)", "sparsecpu", True),
        ("torch.cos(x)", "sparsecpu", False),
        ("torch.arccos(x)", "sparsecpu", False),
    ],
)
def test_a_sparse_call_is_said_not_to_run_only_where_torch_refuses_it(bundled, call, kind, runs):
    torch = pytest.importorskip("torch")
    x = torch.eye(3).to_sparse_csr() if "csr" in kind else torch.eye(3).to_sparse()
    with contextlib.nullcontext() if runs else pytest.raises(NotImplementedError):
        eval(call, {"torch": torch, "x": x})
    assert bool(bundled.where(call, [kind]).unsupported) != runs


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(
        "import sys, torch\n"
        "x = torch.eye(3)\n"
        "for _ in range(int(sys.argv[1])):\n"
        "    torch.linalg.eigh(x @ x)\n"
        "torch.linalg.svd(x)\n"
    )
    return path


def test_a_scripts_operators_are_sorted_and_counted(script):
    needs = opfinder.used_by(script, "mps", ["3"])
    found = {used.support.op: (used.support.kind, used.calls) for used in needs.operators}
    assert found["aten::_linalg_eigh"] == ("missing", 3)
    assert found["aten::mm"] == ("kernel", 3)
    assert found["aten::_linalg_svd"] == ("fallback", 1)
    assert needs.to_implement == ("aten::_linalg_eigh.eigenvalues",)


def test_a_backend_of_ones_own_needs_only_what_it_has_not_registered(script, tmp_path, cli):
    backend = write_tree(
        tmp_path / "backend",
        """
        --- csrc/ops.cpp
        Tensor own_mm(const Tensor& a, const Tensor& b) { return launch(a, b); }
        TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("mm", own_mm); }
        """,
    )
    options = ("--device", "privateuse1", "--extra", backend / "csrc", "--json")
    needs = json.loads(cli("ops", "--used-by", script, *options, "--", "1").stdout)
    assert "aten::_linalg_eigh.eigenvalues" in needs["to_implement"]
    assert not [op for op in needs["to_implement"] if op.startswith("aten::mm")]


def test_a_script_that_fails_still_gets_its_list(script, cli):
    result = cli("ops", "--used-by", script, "--device", "mps", "--", "many")
    assert result.returncode == 1
    assert "eye" in result.stdout and "ValueError" in result.stdout + result.stderr


def test_one_backend_must_be_named(script, cli):
    assert_refused(cli("ops", "--used-by", script), "--device")
    assert_refused(cli("ops", "--used-by", script, "--device", "autograd"), "no backend")
