"""Answers from a wheel: a miniature one without libraries, and the torch that is installed."""

import inspect
import json
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from opfinder import Finder
from opfinder.cli.progress import progress_bar
from opfinder.errors import NotFoundError, SourceError
from opfinder.index.wheel import cache as wheel_cache
from opfinder.index.wheel.layout import WheelLayout
from opfinder.model import walk
from tests.sources.trees import edit, write

TABLE = "torchgen/packaged/ATen/native/native_functions.yaml"
FUNCTIONAL = "torch/nn/functional.py"
WHEEL = {
    "torch-2.99.0.dist-info/METADATA": "Name: torch\nVersion: 2.99.0\n",
    "torch/__init__.py": "from torch import nn\n",
    "torch/version.py": f"__version__ = '2.99.0'\ngit_version = '{'a' * 40}'\n",
    "torch/nn/__init__.py": "from torch.nn import functional\n",
    FUNCTIONAL: """\
import torch


def shimmer(input):
    if input.dim() > 7:
        raise ValueError(f"shimmer cannot polish a tensor of {input.dim()} dimensions")
    return torch._shimmer(input)
""",
    TABLE: """\
- func: _shimmer(Tensor self) -> Tensor
  dispatch:
    CPU: shimmer_cpu

- func: nonzero(Tensor self) -> Tensor
  variants: method, function
  dispatch:
    CPU: nonzero_cpu
""",
}
PACKAGE = {
    "glossy/__init__.py": "from glossy import ops\n",
    "glossy/ops.py": """\
import torch


@torch.library.custom_op("glossy::buff", mutates_args=())
def buff_anywhere(x):
    return x.clone()


def buff(x):
    return torch.ops.glossy.buff(x)
""",
}


@pytest.fixture
def site(tmp_path):
    return write(tmp_path / "venv/lib/python3.11/site-packages", WHEEL)


def named(answer, name):
    return next(node for node in walk(answer.nodes) if node.name.endswith(name))


@pytest.mark.parametrize("spelling", [".", "torch", "../../.."])
def test_an_environment_is_named_by_any_of_its_folders(site, spelling):
    source = Finder(site / spelling).source
    assert (source.kind, source.version) == ("installed", "2.99.0")


def test_python_and_yaml_have_the_wheels_lines_and_files(site):
    answer = Finder(site).where("F.shimmer")
    function, entry = answer.nodes[0], named(answer, "aten::_shimmer")
    assert (function.path, function.line, function.file) == (FUNCTIONAL, 4, site / FUNCTIONAL)
    assert function.url.endswith(f"/v2.99.0/{FUNCTIONAL}#L4")
    assert (entry.path, entry.line) == ("aten/src/ATen/native/native_functions.yaml", 1)


def test_a_new_kernel_is_named_without_a_place(site):
    (kernel,) = Finder(site).where("_shimmer").answer["cpu"]
    assert (kernel.name, kernel.path, kernel.line) == ("shimmer_cpu", None, None)
    assert "the trail ends" in kernel.note


def test_what_new_means_is_said_once(site, cli):
    shown = cli("where", "_shimmer", "--source", site).stdout
    assert (shown.count("shimmer_cpu (new"), shown.count("the trail ends")) == (2, 1)


def test_an_override_is_noted_only_for_the_operator_that_was_asked_for(site):
    table = """\
- func: matmul(Tensor self, Tensor other) -> Tensor
  variants: function

- func: mm(Tensor self, Tensor mat2) -> Tensor
  variants: function, method
  dispatch:
    CPU, CUDA: mm_anywhere
"""
    override = 'register_op_override("aten", "mm", "CUDA", fast_mm)\n'
    finder = Finder(write(site, {TABLE: table, "torch/_native/fast.py": override}))
    direct, incidental = (finder.where(op) for op in ("mm", "matmul"))
    assert named(incidental, "aten::mm").main
    assert ["can replace" in " ".join(answer.notes) for answer in (direct, incidental)] == [True, False]


def test_a_borrowed_line_is_marked_and_links_to_its_own_release(site):
    kernel = named(Finder(site).where("nonzero"), "nonzero_cpu")
    assert (kernel.version, kernel.confirmed) == ("2.6.0", False)
    assert "/v2.6.0/" in kernel.url
    assert kernel.line == named(Finder("bundled").where("nonzero"), "nonzero_cpu").line


@pytest.mark.parametrize("query", ["aten::div.Tensor", "torch.optim.SGD"])
def test_what_the_wheel_lacks_is_not_taken_from_the_bundled_index(site, query):
    with pytest.raises(NotFoundError):
        Finder(site).where(query)


def test_an_error_is_found_in_the_wheels_python(site):
    (place,) = Finder(site).raised("ValueError: shimmer cannot polish a tensor of 9 dimensions")
    assert (place.path, place.line) == (FUNCTIONAL, 6)


def test_after_the_first_answer_no_other_name_needs_a_parser(site, cli):
    write(site, {"torch/optim/__init__.py": "", "torch/optim/sgd.py": "def sgd(params):\n    pass\n"})
    assert cli("where", "aten::nonzero", "--source", site).returncode == 0
    later = cli(
        "where", "torch.optim.sgd.sgd", "F.shimmer", "--source", site, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "torch/optim/sgd.py:1" in later.stdout
    assert "opfinder.index.store" in later.stderr and "opfinder.index.reading" not in later.stderr


def test_many_files_of_a_wheel_are_indexed_by_workers(site, monkeypatch):
    monkeypatch.setattr(wheel_cache, "_FEWEST_FOR_WORKERS", 1)
    finder = Finder(write(site, {"torch/include/ATen/native/Lerp.h": "\n\ninline void glint() {}\n"}))
    finder.workspace.index.read_ahead()
    assert finder.workspace.index.get("fn:glint")[0].path == "aten/src/ATen/native/Lerp.h"


def with_headers(site):
    """The wheel with enough headers of the bundled release to be worth a report of progress."""
    names = "Lerp Pow Math Pool Resize Fill Copy Sorting Distance Activation".split()
    return write(site, {f"torch/include/ATen/native/{name}.h": "inline void glint() {}\n" for name in names})


def test_a_user_without_a_terminal_is_told_once_what_the_first_query_waits_for(site, cli):
    first, second = (cli("where", "aten::nonzero", "--source", with_headers(site)) for _ in range(2))
    assert first.stderr.count("indexing torch once") == 1
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_reading_ahead_leaves_a_nearly_full_disk_alone(site, monkeypatch):
    monkeypatch.setattr(wheel_cache, "_ROOM_TO_READ_AHEAD", 2**62)
    reports = []
    Finder(with_headers(site)).workspace.index.read_ahead(lambda done, _: reports.append(done))
    assert reports == []


def test_reading_ahead_stops_when_the_disk_fills_and_later_lookups_miss_nothing(site):
    index, reports = Finder(with_headers(site)).workspace.index, []

    def fill_the_disk(done, _):
        reports.append(done)
        index._store.layer.connection.execute("PRAGMA query_only = ON")

    index.read_ahead(fill_the_disk)
    assert reports == [1]
    assert index.in_file("aten/src/ATen/native/Sorting.h")


def test_a_bar_that_starts_after_its_block_gives_the_cursor_back(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("Indexing") as report:
        pass
    report(1, 2)
    report(2, 2)
    drawn = capsys.readouterr().err
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")


def test_an_upgrade_renews_the_cache(site):
    assert Finder(site).where("F.shimmer").nodes[0].line == 4
    edit(site, FUNCTIONAL, "import torch\n", "import math\nimport torch\n")
    (site / "torch-2.99.0.dist-info").rename(site / "torch-2.99.1.dist-info")
    answer = Finder(site).where("F.shimmer")
    assert (answer.source.version, answer.nodes[0].line) == ("2.99.1", 5)


def test_another_package_is_followed_to_its_operator(site):
    write(site, PACKAGE)
    answer = Finder(site).where("glossy.ops.buff")
    assert answer.nodes[0].file == site / "glossy/ops.py"
    assert named(answer, "glossy::buff").line == 4
    assert answer.answer["cpu"][0].name.endswith("buff_anywhere")


def test_a_damaged_wheel_gives_the_bundled_answer_and_one_notice(site, cli):
    (site / TABLE).write_text("")
    done = cli("where", "torch.div", "--json", "--source", site)
    assert json.loads(done.stdout)["source"]["kind"] == "bundled"
    (line,) = done.stderr.splitlines()
    assert "native_functions.yaml is missing or empty" in line


def test_a_library_that_is_cut_short_is_named_and_spares_the_rest(site, cli):
    write(site, {"torch/lib/libtorch_cpu.so": b"\x7fELF\x02\x01\x01"})
    done = cli("where", "nonzero", "--source", site)
    assert (done.returncode, "nonzero_cpu" in done.stdout) == (0, True)
    assert "libtorch_cpu.so" in done.stderr


def test_a_wheel_file_is_a_source(tmp_path):
    file = tmp_path / "torch-2.99.0-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in WHEEL.items():
            archive.writestr(name, text)
    assert Finder(file).where("F.shimmer").nodes[0].line == 4
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(SourceError, match="download it again"):
        Finder(file)


def test_another_interpreter_gets_its_own_torch(site):
    python = write(site.parents[2], {"bin/python": ""}) / "bin/python"
    python.chmod(0o755)
    assert Finder("bundled").for_interpreter(str(python)).source.kind == "bundled"
    assert Finder().for_interpreter(str(python)).source.version == "2.99.0"


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("room", [8192, 120_000])  # too little for the empty tables; too little for the facts
@pytest.mark.slow
def test_a_full_disk_costs_a_wheel_only_its_cache(site, cache, cli, warm, room):
    filler = "".join(f"def gleam_{n}(x):\n    return torch.nonzero(x)\n" for n in range(1000))
    write(site, {FUNCTIONAL: WHEEL[FUNCTIONAL] + filler})
    if warm:
        Finder(site).where("aten::nonzero")
    done = cli(
        *("where", "aten::_shimmer", "F.shimmer", "--json", "--source", site),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    answers = [json.loads(line)["answer"]["cpu"][0]["name"] for line in done.stdout.splitlines()]
    assert (done.returncode, answers) == (0, ["shimmer_cpu"] * 2)
    assert done.stderr.count("cannot save the index") == 1
    assert Finder(site).where("F.shimmer").nodes[0].line == 4


def test_a_list_of_operators_says_when_the_disk_fills_up(site, cache, cli):
    Finder(site)
    write(site, {TABLE: "".join(f"- func: gleam_{n}(Tensor self) -> Tensor\n\n" for n in range(2000))})
    done = cli(
        *("ops", "gleam_1999", "--source", site),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, 120_000)),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert "aten::gleam_1999" in done.stdout and "cannot save the index" in done.stderr


def test_a_cache_that_cannot_be_made_is_only_a_notice(site, cache):
    cache.write_text("A file stands where the folder should be.")
    finder = Finder(site)
    assert finder.where("F.shimmer").nodes[0].line == 4
    assert "OPFINDER_CACHE" in finder.notices[0]


def test_headers_are_found_behind_the_links_that_conda_makes(site):
    write(site.parents[2], {"include/ATen/native/Shimmer.h": "inline void glint() {}\n"})
    (site / "torch/include").mkdir()
    (site / "torch/include/ATen").symlink_to(site.parents[2] / "include/ATen")
    assert list(WheelLayout(site).headers()) == ["aten/src/ATen/native/Shimmer.h"]


def test_a_rocm_build_links_to_its_commit(site):
    (site / "torch-2.99.0.dist-info").rename(site / "torch-2.99.0+rocm7.0.2.lw.gitaaaaaaaa.dist-info")
    assert f"/blob/{'a' * 40}/" in Finder(site).where("F.shimmer").nodes[0].url


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="builds an ELF library")
def test_a_rocm_library_confirms_cuda_functions_and_denies_none(site):
    entries = (
        f"- func: {op}(Tensor self) -> Tensor\n  dispatch:\n    CUDA: {op}_cuda\n"
        for op in ("nonzero", "trace")
    )
    write(
        site,
        {TABLE: "\n".join(entries), "torch/lib/a.cpp": "namespace at::native { void nonzero_cuda() {} }"},
    )
    subprocess.run(["g++", "-shared", "-o", "libtorch_hip.so", "a.cpp"], cwd=site / "torch/lib", check=True)
    finder = Finder(site)
    built, absent = (named(finder.where(op, ["cuda"]), f"{op}_cuda") for op in ("nonzero", "trace"))
    assert (built.confirmed, absent.confirmed, absent.version) == (True, False, "2.6.0")


def test_a_new_kernel_is_no_gap_in_a_wheel_without_symbols(site):
    coverage = Finder(site).coverage()
    assert (coverage.entries["not in this build"], coverage.gaps) == (1, ())


@pytest.fixture(scope="module")
def installed():
    return Finder("installed")


def test_the_installed_torch_is_the_default_and_needs_no_notice(cli, tmp_path):
    done = cli("where", "torch.div", "--json", cwd=tmp_path)
    assert (json.loads(done.stdout)["source"]["kind"], done.stderr) == ("installed", "")


@pytest.mark.parametrize("name", ["nn.functional.layer_norm", "optim.AdamW", "nn.Linear.forward", "load"])
@pytest.mark.slow
def test_python_lines_agree_with_inspect(installed, name):
    import torch

    found = torch
    for part in name.split("."):
        found = getattr(found, part)
    lines, first = inspect.getsourcelines(found)
    node = installed.where(f"torch.{name}").nodes[0]
    assert node.file == Path(inspect.getsourcefile(found))
    assert lines[node.line - first].lstrip().startswith(("def ", "class "))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux wheels keep their symbols")
class TestSymbols:
    @pytest.mark.slow
    def test_a_borrowed_kernel_is_confirmed(self, installed):
        kernel = installed.where("torch.div").answer["cpu"][0]
        assert (kernel.name, kernel.confirmed) == ("div_true_kernel", True)

    def test_a_stubs_kernel_is_read_from_the_relocations(self, installed):
        kernels = dict(installed.workspace.index.binary.stub_kernels("div_true_stub"))
        assert kernels["div_true_kernel"] == "cpu/BinaryOpsKernel.cpp"

    def test_a_new_operator_is_followed_through_its_stub(self, installed):
        if not installed.operators("_dyn_quant_matmul_4bit"):
            pytest.skip("this torch is too old to have the operator")
        kernel = installed.where("_dyn_quant_matmul_4bit").answer["cpu"][0]
        assert (kernel.name, kernel.line) == ("dyn_quant_matmul_4bit_kernel", None)
        assert kernel.path.startswith("aten/src/ATen/native/cpu/")

    @pytest.mark.slow
    def test_a_namesake_in_another_namespace_is_no_sign_of_a_move(self, installed):
        nodes = walk(installed.where("empty_strided", ["cpu"]).nodes)
        assert all(node.line for node in nodes if node.name == "empty_strided_cpu")


def test_a_packages_compiled_operator_is_where_its_trail_ends(site):
    body = "import torch\n\ndef wax(x):\n    x = torch.nonzero(x)\n    return torch.ops.glossy.wax(x)\n"
    write(site, {"glossy/__init__.py": body})
    kernel = Finder(site).where("glossy.wax").answer["cpu"][0]
    assert (kernel.name, "--extra" in kernel.note) == ("glossy::wax", True)


def test_a_generated_kernel_keeps_its_template(installed):
    assert installed.where("torch.add").answer["cpu"][0].path == "aten/src/ATen/native/ufunc/add.h"
