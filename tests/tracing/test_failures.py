"""Each way in which a snippet can fail gives a message and the trace so far, and leaves no process."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import opfinder
from tests.processes import is_running
from tests.tracing.checks import all_names, eventually, kernels, kinds, linux_only, names, shown

# Starts a child, and notes its id and the worker's.
SPAWN = """
import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(os.getpid(), child.pid, file=open({path!r} + ".part", "w"), flush=True)
os.rename({path!r} + ".part", {path!r})
"""


class Family:
    def __init__(self, folder):
        self.file = folder / "pids"
        self.setup = SPAWN.format(path=str(self.file))

    def has_ended(self):
        pids = self.file.read_text().split()
        return eventually(lambda: not any(map(is_running, pids)), seconds=10)


@pytest.fixture
def family(tmp_path):
    return Family(tmp_path)


def test_a_syntax_error_runs_nothing(failed, tmp_path):
    trace = failed(f"open({str(tmp_path / 'ran')!r}, 'w')\nx +")
    assert (trace.failure.kind, trace.failure.line, trace.executed) == ("syntax", 2, False)
    assert not (tmp_path / "ran").exists()


def test_a_cpp_check_links_to_the_op_that_raised(failed):
    trace = failed("y = x.neg(); y @ y; never = 1")
    failure = trace.failure
    assert (failure.kind, failure.code, failure.op) == ("exception", "y @ y", "aten::mm")
    assert "cannot be multiplied (3x4 and 3x4)" in failure.message
    assert {node.role: node.path.rpartition("/")[2] for node in failure.places} == {
        "op": "native_functions.yaml",
        "meta": "LinearAlgebra.cpp",
        "impl": "LinearAlgebra.cpp",
    }
    assert [all_names(step.ops) for step in trace.steps] == [["neg"], ["matmul", "mm"]]
    assert "raised by aten::mm\n" in shown(trace)


def test_a_check_before_any_op_links_to_the_binding(failed):
    failure = failed("x[10]").failure
    assert (failure.op, failure.places[-1].name) == (None, "THPVariable_getitem")


def test_a_python_exception_points_into_the_function_and_blames_no_op(failed):
    trace = failed("def f():\n    x.add_(1)\n    raise ValueError('mine')\nf()")
    assert (trace.failure.message, trace.failure.line, trace.failure.op) == ("ValueError: mine", 3, None)
    assert kinds(trace.steps[-1]) == {"x": "write"}


def test_a_failing_setup_is_named(failed):
    trace = failed("x + 1", setup="model = Missing()")
    assert (trace.failure.file, trace.steps) == ("<setup>", ())
    assert "at        --setup line 1: model = Missing()" in shown(trace)


@pytest.mark.parametrize(("code", "words"), [("sys.exit(3)", "sys.exit(3)"), ("os._exit(0)", "status 0")])
def test_leaving_early(failed, code, words):
    trace = failed(f"x.neg(); {code}; x.abs()", setup="import os, sys")
    assert (trace.failure.kind, trace.failure.code) == ("exit", code)
    assert words in trace.failure.message
    assert [names(step.ops) for step in trace.steps] == [["neg"], []]


@linux_only
def test_a_segfault(failed, family):
    trace = failed("import ctypes; x.neg_(); print('last words'); ctypes.string_at(0)", setup=family.setup)
    assert (trace.failure.kind, trace.failure.code) == ("crash", "ctypes.string_at(0)")
    assert "SIGSEGV" in trace.failure.message
    assert (kinds(trace.steps[1]), trace.steps[2].stdout) == ({"x": "write"}, "last words\n")
    assert family.has_ended()


@linux_only
@pytest.mark.slow
def test_an_endless_loop(failed, family):
    trace = failed("while True: x.neg_(); time.sleep(0.001)", setup=f"{family.setup}import time", timeout=1)
    [loop] = trace.steps
    assert (trace.failure.kind, names(loop.ops), kinds(loop)) == ("timeout", ["neg_"], {"x": "write"})
    assert loop.ops[0].count > 1
    assert family.has_ended()


@linux_only
@pytest.mark.slow
def test_a_loop_that_ignores_the_request_to_stop(failed, family):
    code = "x.neg()\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: print('more' * 1000)"
    trace = failed(code, setup=f"{family.setup}import signal", timeout=1)
    assert (trace.failure.kind, trace.failure.line, names(trace.steps[0].ops)) == ("timeout", 3, ["neg"])
    assert trace.steps[-1].stdout.endswith("[cut at 64 KiB]\n")
    assert family.has_ended()


@linux_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_ctrl_c_and_kill(family, number):
    code = f"x.neg()\n{family.setup}import time; time.sleep(600)"
    command = [sys.executable, "-m", "opfinder", "trace", "--json", code]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            assert eventually(family.file.exists)
            process.send_signal(number)
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    trace = json.loads(output)
    assert (process.returncode, trace["failure"]["kind"]) == (130, "interrupt")
    assert trace["steps"][0]["ops"][0]["op"] == "aten::neg"
    assert "Traceback" not in errors
    assert family.has_ended()


@linux_only
def test_success_leaves_no_process_either(traced, family):
    traced("x.neg()", setup=family.setup)
    assert family.has_ended()


@linux_only
@pytest.mark.parametrize(
    ("code", "statement", "op"),
    [
        ("t = {mapped}; copy = t.clone().add_(1); t[0] = 1", "t[0] = 1", "aten::copy_"),
        ("{mapped}.add_(1)", "{mapped}.add_(1)", "aten::add_.Tensor"),
    ],
)
def test_a_write_to_a_read_only_mapping_is_stopped(failed, tmp_path, code, statement, op):
    path = tmp_path / "data.npy"
    np.save(path, np.zeros(4, "float32"))
    mapped = f"torch.from_numpy(np.load({str(path)!r}, mmap_mode='r'))"
    trace = failed(code.format(mapped=mapped))
    assert trace.failure.kind == "read-only"
    message = f"{op} was stopped before it wrote to a read-only mapping of {path}"
    assert trace.error == f"`{statement.format(mapped=mapped)}`: {message}"
    stopped = trace.steps[-1].ops[-1]
    assert (stopped.op, stopped.raised, trace.steps[-1].effects) == (op, True, ())
    assert kernels(stopped)


def test_a_failure_names_the_check():
    failure = opfinder.trace("torch.addmm(torch.ones(1), torch.ones(2, 3), torch.ones(4, 5))").failure
    assert (failure.raised.name, failure.raised.path) == ("addmm", "aten/src/ATen/native/LinearAlgebra.cpp")


def test_a_failing_call_has_its_module_and_its_operands(failed):
    result = failed("model = nn.Sequential(nn.Embedding(9, 4))\nids = torch.tensor([3, 11])\nmodel(ids)")
    failure = result.failure
    assert (failure.module, failure.bad_index) == (
        "0 (Embedding)",
        "indices[1] is 11, out of range for 9 rows.",
    )
    assert [(one.name, one.shape, one.line) for one in failure.operands] == [
        ("0.weight", (9, 4), 1),
        (None, (2,), 2),
    ]
    assert "f32[9, 4]  0.weight" in result.report()
