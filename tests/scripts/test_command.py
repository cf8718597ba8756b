"""`opfinder run -f`, as a user types it."""

import json
import re
import signal
import subprocess
import sys
import time
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

import opfinder
from opfinder.runtime.targets import cpu_lacks

LEVELS = "cpu:default,cpu:avx2"
needs_levels = pytest.mark.skipif(cpu_lacks("avx2"), reason="needs a CPU with AVX2")
ROUTER = """
    class Router(nn.Module):
        def forward(self, h):
            scores = h @ torch.stack([direction, direction + direction.flip(0) * 2**-22], 1)
            return h * scores.argmax(-1, keepdim=True)
    direction = torch.randint(-99, 99, (64,)) / 64
    model = nn.Sequential(nn.LayerNorm(64), Router())
    out = model(torch.randint(-999, 999, (512, 64)) / 300)
"""
NAN_THEN = """
    nn.Sequential(nn.Softplus(), nn.Threshold(1, 0), nn.LayerNorm(4, eps=0))(-torch.ones(2, 4))
"""


def report(cli, *arguments):
    done = cli("run", "--json", "-f", *arguments)
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def printed_by(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()


@needs_levels
@pytest.mark.slow
def test_the_first_difference_is_not_the_culprit_and_the_reproduction_holds(cli, script):
    found = report(cli, script(ROUTER), "--devices", LEVELS)
    culprit = found["culprit"]
    assert found["first_difference"]["op"] == "aten::native_layer_norm"
    assert [culprit[key] for key in ("op", "kind", "module", "line")] == ["aten::argmax", "amplified", "1", 6]
    assert culprit["answer"][0]["path"].endswith(".cpp")
    assert printed_by(culprit["reproduction"]["code"]) == culprit["reproduction"]["values"]
    assert len(set(culprit["reproduction"]["values"])) == 2


@pytest.mark.slow
def test_the_screen_the_check_the_page_and_the_inputs(cli, script, tmp_path):
    path = script(NAN_THEN, name="a<b>.py")
    done = cli(
        "run", "-f", path.name, "--check", "--report", "r.html", "--save-inputs", "in.st", cwd=tmp_path
    )
    assert done.returncode == 1
    assert "check failed: aten::native_layer_norm at a<b>.py:3" in done.stderr
    assert re.search(r"Module +2 \(LayerNorm\); forward, step 0", done.stdout)
    assert len(done.stdout.splitlines()) <= 24
    page = (tmp_path / "r.html").read_text()
    assert "Error against depth" in page and "a&lt;b&gt;.py" in page and "<b>" not in page
    assert (tmp_path / "in.st").stat().st_size


def test_a_healthy_script_passes_the_check_and_gets_its_arguments(cli, script):
    done = cli(
        "run", "-f", script("\nprint(sys.argv[1:], torch.ones(3).exp().sum())"), "--check", "--", "--steps", 3
    )
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "['--steps', '3'] tensor(8.1548)")


@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        ("raise ValueError('diverged')", "exception", "ValueError: diverged"),
        ("sys.exit(3)", "exit", "status 3"),
        ("import ctypes; ctypes.string_at(0)", "crash", "SIGSEGV (segmentation fault) at line 4 of model.py"),
        ("while True: pass", "timeout", "after 3 s"),
    ],
)
@pytest.mark.slow
def test_a_script_that_ends_badly_still_has_its_report(cli, script, ending, kind, words):
    done = cli("run", "--json", "--timeout", 3, "-f", script(f"{NAN_THEN}    {ending}"))
    found = json.loads(done.stdout)
    assert (done.returncode, found["ending"]["kind"], found["culprit"]["line"]) == (1, kind, 3)
    assert words in found["ending"]["message"]
    assert "opfinder/scripts" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_stops_the_script_and_reports(script, tmp_path, number):
    path = script(f"{NAN_THEN}    open('ready', 'w').close()\n    while True: torch.ones(9).exp()")
    with subprocess.Popen(
        [sys.executable, "-m", "opfinder", "run", "-f", path],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "ready").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        output = process.communicate(timeout=120)[0]
    assert (process.returncode, "interrupted" in output, "aten::native_layer_norm" in output) == (
        130,
        True,
        True,
    )


@needs_levels
@pytest.mark.slow
def test_two_machines_are_compared_without_their_activations(cli, script, tmp_path):
    path, saved = script(ROUTER), tmp_path / "theirs.zip"
    assert report(cli, path, "--devices", "cpu:default", "--save", saved)["culprit"] is None
    assert saved.stat().st_size < 512 * 64
    assert report(cli, path, "--devices", "cpu:default", "--against", saved)["verdict"] == "identical"
    found = report(cli, path, "--devices", "cpu:avx2", "--against", saved)
    assert [target["name"] for target in found["targets"]] == ["saved:cpu:default", "cpu:avx2"]
    assert (found["first_difference"]["op"], found["culprit"]["op"]) == (
        "aten::native_layer_norm",
        "aten::argmax",
    )
    assert "add -f SCRIPT" in cli("run", "--against", saved).stderr

    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(tmp_path / "bad.zip", "w") as damaged:
        damaged.writestr("script.json", whole.read("script.json"))
        damaged.writestr("calls.jsonl", '{"step": 0}')
    assert "is damaged" in cli("run", "-f", path, "--against", tmp_path / "bad.zip").stderr


@pytest.mark.slow
def test_other_random_numbers_are_not_blamed_on_a_kernel(cli, script, tmp_path):
    path = script(
        "\ntorch.manual_seed(int(sys.argv[1]))\nout = nn.Linear(8, 8)(torch.randn(9, 8)).argmax(-1)"
    )
    report(cli, path, "--save", tmp_path / "one.zip", "--", 1)
    found = report(cli, path, "--against", tmp_path / "one.zip", "--", 2)
    assert (found["culprit"], found["verdict"]) == (None, "incomplete")
    assert "draws other random numbers" in found["problems"][0]


@pytest.mark.slow
def test_under_compile_the_stage_the_kernel_and_the_line_are_named(cli, script):
    path = script("""
        torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = "accuracy"
        @torch.compile
        def layer(x):
            x = x.sin()
            x = x.relu()
            return x.cos()
        layer(torch.randn(64))
    """)
    culprit = report(cli, path, "--devices", "cpu,cpu+compile=inductor")["culprit"]
    assert (culprit["op"], culprit["line"], culprit["answer"]) == ("aten::relu", 7, [])
    assert "Inductor's code" in culprit["text"]
    keeps_provenance = hasattr(import_module("torch._inductor.debug"), "create_kernel_information_json")
    assert ("relu" in culprit["fused_operators"]) == keeps_provenance


@pytest.mark.slow
def test_a_healthy_module_compiles_with_its_backward_and_a_plain_script_compiles_nothing(cli, script):
    devices = ("--devices", "cpu,cpu+compile=aot_eager")
    healthy = report(
        cli, script("\nnn.Sequential(nn.Linear(4, 4), nn.Dropout())(torch.randn(3, 4))"), *devices
    )
    assert (healthy["verdict"], healthy["compared"]) == ("identical", 1)
    assert "nothing was compiled" in report(cli, script("\ntorch.ones(3).exp()"), *devices)["problems"][0]


@pytest.mark.slow
def test_a_script_that_compiles_by_itself_really_does(cli, script):
    path = script("""
        graphs = []
        model = torch.compile(nn.Linear(4, 4), backend=lambda graph, _: graphs.append(graph) or graph)
        model(torch.randn(3, 4)).sum().backward()
        assert len(graphs) == 1
    """)
    found = report(cli, path)
    assert (found["ending"], found["culprit"]) == (None, None)
    assert (found["verdict"], found["unseen"]) == ("within rounding", ["compiled code"])
    assert "torch.compile was checked only for NaN and infinities" in found["unchecked_reasons"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-f", "missing.py"], "cannot read missing.py"),
        (["-f", "broken.py"], "broken.py, line 1"),
        (["model.py"], "opfinder run -f model.py"),
        (["-f", "model.py", "--dtype", "half"], "--dtype is for an operator"),
        (["div", "--steps", "3"], "--steps is for a script"),
        (["-f", "model.py", "--devices", "cpu,cpu,cpu"], "one target or two"),
        (["-f", "model.py", "--save", "model.py"], "already uses model.py"),
        (["-f", "model.py", "--devices", "xpu"], "cannot run on xpu"),
        (["-f", "model.py", "-m", "model"], "use one"),
        (["-m", "model.py"], "not a module's name"),
        (["--exec"], "needs a command"),
        (["--exec", "--", "no-such-launcher"], "not a program on the PATH"),
        (["-f", "model.py", "--memory", "lots"], "write 500MB or 4GB"),
        (["--judge", "."], "holds no logs"),
        (["--judge", ".", "--nan-only"], "--judge runs nothing"),
    ],
)
def test_bad_input_is_refused_in_a_line(cli, script, tmp_path, arguments, words):
    script("")
    (tmp_path / "broken.py").write_text("def f(:")
    done = cli("run", *arguments, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert words in done.stderr


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.slow
def test_a_saved_script_run_of_each_format_opens(cli, version):
    runs = Path(__file__).parents[2] / "fixtures" / "runs"
    found = report(
        cli, runs / "whole_numbers.py", "--against", runs / f"whole-numbers-script-format{version}.zip"
    )
    assert found["compared"] and found["verdict"] == "identical"


def test_results_display_as_their_reports_in_a_notebook(finder, checked):
    class Printer(list):
        text = list.append

    shown = Printer()
    for result in (
        finder.where("div"),
        opfinder.trace("x + 1", finder=finder),
        opfinder.run("neg", devices="cpu", ordinary=True, finder=finder),
        checked(lambda: None),
    ):
        result._repr_pretty_(shown, False)
    assert [text.split()[0] for text in shown[:3]] == ["div", "Ran", "neg:"]
    assert "incomplete" in shown[3] and max(map(len, shown)) < 4000


@pytest.mark.slow
def test_pytest_shows_a_failed_blocks_report_and_none_of_our_frames(script):
    path = script("""
        import opfinder
        def test_model():
            with opfinder.checking():
                print(torch.zeros(1).log())
    """)
    shown = subprocess.run(
        [sys.executable, "-m", "pytest", path], capture_output=True, text=True, cwd=path.parent
    ).stdout
    assert "Culprit    aten::log makes an infinity" in shown and "block.py" not in shown
