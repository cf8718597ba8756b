"""Long scripts: the summary, many variables, and what keeps a trace from being made."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import opfinder
from opfinder.errors import UsageError
from opfinder.render.trace.terminal import trace_lines
from opfinder.runtime.snippet import LARGEST_SCRIPT, parse_snippet
from opfinder.tracing.ops.execution_trace import _dtype

TRAINING = """
import sys, torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(int(sys.argv[1])):
    model(torch.randn(2, 4)).sum().backward()
    optimizer.step()
"""
pytestmark = pytest.mark.slow


def test_a_long_script_opens_with_its_kernels_by_phase():
    trace = opfinder.trace(TRAINING, filename="train.py", arguments=["5"])
    counts = {(row.phase, row.op): row.count for row in trace.summary}
    assert (counts["forward", "aten::addmm"], counts["backward", "aten::mm"]) == (10, 15)
    assert (counts["optimizer", "aten::add_.Tensor"], counts["other", "aten::uniform_"]) == (20, 4)
    top = "\n".join(line.plain for line in trace_lines(trace)).partition(">>>")[0]
    assert all(words in top for words in ("Forward", "threshold_backward", "LinearAlgebra.cpp"))
    assert "uniform_" not in top


def test_among_many_variables_a_write_through_an_alias_or_a_function_is_still_found():
    lines = [f"v{number} = torch.zeros(3)" for number in range(300)]
    lines += ["held = [v7[1:]]", "array = v7.numpy()", "array[2] = 1", "def bump(): v9.add_(1)", "bump()"]
    steps = opfinder.trace("\n".join(lines), timeout=0).steps
    assert [effect.variable for effect in steps[250].effects] == ["v250"]
    assert {effect.variable for effect in steps[-3].effects} == {"array", "v7", "held[0]"}
    assert [effect.variable for effect in steps[-1].effects] == ["v9"]


def test_a_statements_text_is_cut_by_bytes_not_characters():
    snippet = parse_snippet('a = "\u00e9\u00e9"; b = (1,\n  2); c = 3', "<snippet>")
    assert [snippet.code(index) for index in range(3)] == ['a = "\u00e9\u00e9"', "b = (1,\n  2)", "c = 3"]


@pytest.mark.parametrize("command", ["trace", "run"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# coding: utf-9\nx = 1", "coding line says, utf-9"),
        (b"#" * (LARGEST_SCRIPT + 1), "over the limit of 1 MiB"),
    ],
    ids=["coding", "size"],
)
def test_an_unreadable_script_is_refused_with_the_cause(cli, tmp_path, command, content, words):
    (tmp_path / "script.py").write_bytes(content)
    done = cli(command, "-f", tmp_path / "script.py")
    assert (done.returncode, words in done.stderr) == (2, True)


def test_a_full_temporary_folder_is_named_as_the_cause(cli):
    done = cli(
        "trace",
        "for i in range(100): x + 1",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**14, 2**14)),
    )
    assert (done.returncode, "point TMPDIR at another folder" in done.stderr) == (2, True)


def test_a_recording_without_a_readable_node_fails_loudly(monkeypatch):
    monkeypatch.setattr("opfinder.tracing.ops.recording.read_execution_trace", lambda _: [])
    with pytest.raises(UsageError, match="execution trace in a form that opfinder cannot read"):
        opfinder.trace("x + 1")


def test_an_old_torch_is_refused(monkeypatch):
    from opfinder.runtime.worker.versions import why_too_old

    assert why_too_old() is None
    monkeypatch.setattr("torch.__version__", "2.3.1+cu121")
    assert "2.3.1+cu121 is too old" in why_too_old()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_closed_terminal_ends_the_children_and_removes_the_files(tmp_path):
    code = 'import subprocess; p = subprocess.Popen(["sleep", "600"]); open("pid", "w").write(str(p.pid))'
    with subprocess.Popen(
        [sys.executable, "-m", "opfinder", "trace", f"{code}; p.wait()"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not ((tmp_path / "pid").exists() and (tmp_path / "pid").read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGHUP)
    status = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/status")
    assert not status.exists() or "zombie" in status.read_text()
    assert not list(tmp_path.glob("opfinder-*"))


@pytest.mark.parametrize(
    ("written", "dtype"),
    [
        ("struct c10::Half", "float16"),
        ("struct c10::BFloat16", "bfloat16"),
        ("struct c10::complex<struct c10::Half>", "complex32"),
        ("c10::complex<float>", "complex64"),
        ("unsigned short", "uint16"),
        ("unsigned __int64", "uint64"),
        ("unsigned long long", "uint64"),
    ],
)
def test_each_compilers_spelling_of_a_dtype_is_read(written, dtype):
    assert _dtype(f"Tensor({written})") == dtype
