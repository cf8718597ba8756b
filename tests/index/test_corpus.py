import pytest

from opfinder.indexers.corpus import Depth, depth_of, wanted_folder
from opfinder.indexers.facts import DEFINITIONS, FUNCTIONS, Mark
from opfinder.indexers.registry import index_file, macros_of_header


@pytest.mark.parametrize(
    ("path", "depth"),
    [
        ("aten/src/ATen/native/cpu/Kernel.cpp", Depth.CORE),
        ("torch/nn/modules/linear.py", Depth.CORE),
        ("/home/extension/ops.cpp", Depth.CORE),
        ("torch/utils/data/dataloader.py", Depth.CALLS),
        ("torch/a_new_package/module.py", Depth.CALLS),
        ("torch/csrc/distributed/c10d/reducer.cpp", Depth.CALLS),
        ("caffe2/serialize/inline_container.cc", Depth.CALLS),
        ("torch/_inductor/scheduler.py", Depth.DEFINITIONS),
        ("torch/csrc/jit/passes/inliner.cpp", Depth.DEFINITIONS),
        ("torch/testing/_internal/common_utils.py", Depth.NOTHING),
        ("caffe2/serialize/inline_container_test.cc", Depth.NOTHING),
        ("caffe2/core/common.cc", Depth.NOTHING),
        ("tools/autograd/gen_autograd.py", Depth.NOTHING),
    ],
)
def test_how_deeply_a_file_is_read(path, depth):
    assert depth_of(path) == depth
    if depth and not path.startswith("/"):
        parts = path.split("/")
        assert all(wanted_folder("/".join(parts[:length])) for length in range(1, len(parts)))


@pytest.mark.parametrize(
    ("path", "calls", "is_outer"),
    [("aten/src/ATen/a.cpp", ["g"], False), ("c10/cuda/a.cpp", ["g"], True), ("c10/util/a.cpp", [], True)],
)
def test_a_cpp_function_keeps_its_calls_only_where_trails_go(path, calls, is_outer):
    function = FUNCTIONS.decode(dict(index_file(path, "void f() { g(); }", {}).rows)["fn:f"])
    assert [call.name for call in function.calls] == calls
    assert bool(function.marks & Mark.OUTER) == is_outer


@pytest.mark.parametrize(("package", "calls"), [("amp", ["g"]), ("_inductor", [])])
def test_a_python_function_keeps_its_calls_only_where_trails_go(package, calls):
    rows = dict(index_file(f"torch/{package}/a.py", "def f():\n    g()\n", {}).rows)
    assert [call.name for call in DEFINITIONS.decode(rows[f"py:torch.{package}.a.f"]).calls] == calls


def test_only_the_core_lends_its_macros():
    text = "#define MAKE_KERNEL(name) void name() {}\n"
    assert list(macros_of_header("aten/src/ATen/a.h", text)) == ["MAKE_KERNEL"]
    assert macros_of_header("c10/util/a.h", text) == {}
