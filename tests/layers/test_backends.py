"""What a backend has, falls back for, and lacks."""

import contextlib
import json

import pytest

import opfinder
from opfinder import Finder
from opfinder.render.backend_needs import needs_lines
from opfinder.render.views import ViewOptions
from opfinder.resolve.layers.device_dtypes import lacking_dtypes
from opfinder.scripts.backend_needs import BackendNeeds, UsedOperator
from opfinder.scripts.results import Ending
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
    "call",
    [
        # The CPU's slow convolution is the last choice of a switch, which CUDA never comes to.
        *("F.conv1d", "F.conv2d", "nn.Conv3d", "F.conv2d(x, w, groups=4)"),
        # These have no dense kernel anywhere, and one for SparseCUDA, QuantizedCUDA or NestedTensorCUDA.
        *("torch.hspmm", "x.coalesce()", "x.sparse_mask(y)", "x.int_repr()", "to_padded_tensor"),
        # These call such operators on their result.
        *("x.to_sparse()", "x.to_sparse_csr()", "x.to_sparse_bsr(2)"),
    ],
)
def test_a_call_with_cuda_kernels_is_not_said_to_lack_one(bundled, call):
    assert bundled.where(call, ["cuda"], complete=False).unsupported == {}


@pytest.mark.parametrize(
    ("call", "device", "missing"),
    [
        ("torch.histogram", "cuda", "aten::histogram.bin_ct"),
        ("slow_conv3d", "cuda", "aten::slow_conv3d_forward"),
        ("mkldnn_linear", "cuda", "aten::mkldnn_linear"),
        ("quantized_max_pool3d", "cuda", "aten::quantized_max_pool3d"),
        ("torch.hspmm", "mps", "aten::hspmm"),
    ],
)
def test_a_call_is_said_not_to_run_where_no_layout_has_a_kernel(bundled, call, device, missing):
    assert bundled.where(call, [device], complete=False).unsupported == {device: (missing,)}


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_script_that_fails_still_gets_its_list(script, cli):
    result = cli("ops", "--used-by", script, "--device", "mps", "--", "many")
    assert result.returncode == 1
    assert "eye" in result.stdout and "ValueError" in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("op", "hook"),
    [
        ("aten::convolution", "aten::convolution_overrideable"),
        ("aten::convolution_backward", "aten::convolution_backward_overrideable"),
        ("aten::copy_", "aten::_copy_from"),
    ],
)
@pytest.mark.slow
def test_a_composite_that_hands_a_new_backend_to_a_hook_is_not_free(bundled, op, hook):
    support = bundled.support(op, "privateuse1")
    assert support.kind == "missing" and hook in support.needs
    assert bundled.support(op, "mps").kind == "composite"
    assert hook not in bundled.support(op, "xpu").needs


@pytest.mark.parametrize(
    ("device", "version", "lacking"),
    [
        ("mps", "2.6.0", ("float64", "complex128", "float8_e5m2", "qint8", "uint16")),
        ("mps", "2.13.0+cpu", ("float64", "complex128", "float8_e5m2", "qint8")),
        ("cuda", "2.6.0", ()),
    ],
)
def test_the_dtypes_that_a_device_lacks(device, version, lacking):
    used = ("float32", "float64", "complex64", "complex128", "float8_e5m2", "qint8", "uint16", "int64")
    assert lacking_dtypes(device, version, used) == lacking


def shown(finder, ops, device="mps", **facts):
    operators = tuple(UsedOperator(finder.support(f"aten::{op}", device), 1) for op in ops)
    needs = BackendNeeds(script="m.py", device=device, source=finder.source, operators=operators, **facts)
    return needs, [line.plain for line in needs_lines(needs, ViewOptions(width=80))]


@pytest.mark.parametrize(
    ("ops", "facts", "verdict", "headline"),
    [
        (["mm"], {}, "served", "MPS serves every operator"),
        (["mm", "_linalg_svd"], {}, "served", "MPS leaves 1 operator to the CPU"),
        ([], {}, "incomplete", "no operator ran"),
        (["mm"], {"ending": Ending("exit", "it exited")}, "incomplete", "the script stopped early"),
        (["mm"], {"unseen": ("compiled code",)}, "incomplete", "some calls were not seen"),
        (["mkldnn_rnn_layer"], {}, "incomplete", "1 operator not checked for MPS"),
        (["mm"], {"lacking_dtypes": {"float64": ("aten::mm",)}}, "lacking", "MPS lacks float64"),
    ],
)
def test_the_headline_claims_only_what_was_checked(bundled, ops, facts, verdict, headline):
    needs, lines = shown(bundled, ops, **facts)
    assert needs.verdict == verdict and headline in lines[0]


def test_the_headline_counts_the_rows_to_implement(bundled):
    needs, lines = shown(bundled, ["add.Tensor", "add_.Tensor", "addcmul_"], "privateuse1")
    assert needs.to_implement == ("aten::add.out", "aten::addcmul.out")
    assert "lacks 2 operators" in lines[0]
    assert lines[2:6] == [
        "To implement (2)",
        "      2  add.out, for add.Tensor, add_.Tensor",
        "      1  addcmul.out, for addcmul_",
        "",
    ]


@pytest.mark.slow
def test_dtypes_and_unseen_work_come_from_the_running_script(tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import torch\n"
        "(torch.ones(2) * 0.5).double().sin()\n"
        "torch.empty(2, dtype=torch.complex128)\n"
        "torch.eye(2).to_sparse() * 2\n"
    )
    needs = opfinder.used_by(script, "mps")
    assert needs.lacking_dtypes == {
        "float64": ("aten::_to_copy", "aten::sin"),
        "complex128": ("aten::empty.memory_format",),
    }
    assert "sparse" in needs.unseen[0]


def test_one_backend_must_be_named(script, cli):
    assert_refused(cli("ops", "--used-by", script), "--device")
    assert_refused(cli("ops", "--used-by", script, "--device", "autograd"), "no backend")
