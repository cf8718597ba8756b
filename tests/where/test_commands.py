"""`where`, `callers`, `ops` and `doctor`, as a user types them."""

import json

import pytest

import opfinder


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_where_leads_with_the_kernels_and_fits_a_screen(cli):
    done = cli("where", "torch.div")
    lines = done.stdout.splitlines()
    assert done.returncode == 0
    assert lines[0].split() == ["torch.div", "PyTorch", "2.6.0"]
    assert lines[1].split() == ["CPU", "div_true_kernel", "aten/src/ATen/native/cpu/BinaryOpsKernel.cpp:168"]
    assert len(lines) <= 24 and max(map(len, lines)) <= 80


def test_a_generated_binding_is_only_in_the_whole_trail(cli):
    assert "THPVariable_div" not in cli("where", "torch.div").stdout
    assert "THPVariable_div (generated)" in cli("where", "torch.div", "--all").stdout


def test_narrow_terminal_cuts_no_path(cli):
    done = cli("where", "div", env={"COLUMNS": "30"})
    assert "aten/src/ATen/native/cuda/BinaryDivTrueKernel.cu:20" in done.stdout


def test_places_link_to_the_local_file_else_to_the_permalink(cli, mini_tree):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    assert "https://github.com/pytorch/pytorch/blob/v2.6.0/" in cli("where", "div", env=terminal).stdout
    assert mini_tree.as_uri() in cli("where", "blend", "--source", mini_tree, env=terminal).stdout


def test_json_has_a_line_for_each_query_and_a_failure_stops_nothing(cli):
    done = cli("where", "--json", "--", "dvi", "-x")
    failed, answered = objects(done)
    assert done.returncode == 1
    assert (failed["query"], failed["suggestions"][0]) == ("dvi", "div")
    assert answered["source"] == {"version": "2.6.0", "kind": "bundled", "root": None}
    kernel = answered["answer"]["cpu"][0]
    assert kernel.keys() >= {
        "role",
        "name",
        "devices",
        "path",
        "line",
        "url",
        "generated",
        "inferred",
        "children",
    }
    assert (kernel["name"], kernel["children"]) == ("neg_kernel", [])


def test_all_adds_the_unlikely_branches_and_the_backward(cli, mini_tree):
    short, whole = (cli("where", "blend", "--source", mini_tree, *flags).stdout for flags in ([], ["--all"]))
    for name in ("blend_finished", "blend_self_backward"):
        assert name in whole and name not in short


def test_backward_shows_that_part(cli, mini_tree):
    shown = cli("where", "blend", "--backward", "--source", mini_tree).stdout
    assert "blend_self_backward" in shown and "blend_kernel" not in shown


def test_show_prints_the_code_and_the_macro_that_made_it(cli, mini_tree):
    shown = cli("where", "wobble", "--show", "--source", mini_tree).stdout
    assert "return std::op(a)" in shown and "jitted_gpu_kernel<wobble_name" in shown


def test_show_without_a_source_says_how_to_get_one(cli):
    assert "opfinder fetch 2.6.0" in cli("where", "div", "--show").stdout


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        (["where", "[bold]dvi\x1b[2J"], 1, "[bold]dvi"),
        (["where", "div", "--device", "toaster"], 2, "no dispatch key is named toaster"),
        (["where", "div", "--source", "no/such/folder"], 2, "no/such/folder"),
        (["callers", "nn.Linear"], 1, "Python code"),
        (["ops", "no-such-operator"], 1, "no operator matches"),
    ],
)
def test_bad_input_gets_a_short_error(cli, arguments, exit_code, cause):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (exit_code, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_callers_prints_the_ways(cli):
    shown = cli("callers", "div_true_kernel").stdout
    assert shown.index("aten::div.Tensor") < shown.index("div_true_stub") < shown.rindex("div_true_kernel")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["bl", "--mutating"], ["aten::blend.out", "aten::blend_.Tensor", "aten::wobble.out"]),
        (["st*", "--mutating"], ["aten::steady", "aten::stretch.out"]),
        (["--views"], ["aten::peek.int"]),
        (["soften", "--has-out"], ["aten::soften", "aten::soften.out"]),
        (["--device", "mps"], ["aten::blend.Tensor", "aten::blend.out", "aten::blend_.Tensor"]),
        (
            ["--methods", "__*"],
            [
                f"Tensor.__{name}__"
                for name in ["getitem", "len", "mul", "neg", "rtruediv", "setitem", "truediv"]
            ],
        ),
    ],
)
def test_ops_filters(cli, mini_tree, arguments, expected):
    assert [
        found["op"] for found in objects(cli("ops", *arguments, "--json", "--source", mini_tree))
    ] == expected


def test_ops_places_a_hand_written_method_at_its_binding(cli, mini_tree):
    assert "python_variable_methods.cpp:6" in cli("ops", "--methods", "glimpse", "--source", mini_tree).stdout


def test_doctor_prints_the_gaps(cli, mini_tree):
    shown = cli("doctor", "--source", mini_tree).stdout
    assert "aten::lost [cpu]: no definition of lost_cpu" in shown and "from_the_future" in shown


def test_version_and_help(cli):
    assert cli("--version").stdout == f"opfinder {opfinder.__version__}\n"
    assert "opfinder where torch.div" in cli("--help").stdout


def test_python_api_returns_what_the_command_prints(cli):
    printed = objects(cli("where", "x / y", "--json"))[0]["answer"]["cuda"][0]
    kernel = opfinder.where("x / y").answer["cuda"][0]
    assert (kernel.name, kernel.path, kernel.line) == (printed["name"], printed["path"], printed["line"])
