"""`--confirm` and `--gdb`."""

import platform
import shutil
import subprocess
import sys

import pytest

from opfinder.aten.symbols import LIBRARY, demangle
from opfinder.errors import UsageError
from opfinder.tracing.gdb import launch as debugger
from opfinder.tracing.protocol import Ready
from tests.tracing.checks import call, shown

x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)
needs_gdb = pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
pytestmark = pytest.mark.slow


@x86_linux
@needs_gdb
def test_confirm_marks_the_kernels_that_were_entered(failed, tmp_path):
    log = tmp_path / "log"
    code = f"""
        x / y
        x + y
        torch.div(x, y, rounding_mode="trunc")
        print("once", file=open({str(log)!r}, "a"))
        for row in torch.utils.data.DataLoader(list(x), num_workers=1): row / row
        import ctypes; ctypes.string_at(0)
    """
    trace = failed(code, confirm=True)
    true, add, truncated = (step.ops[0] for step in trace.steps[:3])
    assert trace.confirmed
    assert (true.answer[0].name, true.entered) == ("div_true_kernel", ("div_true_kernel", "div_out"))
    assert add.entered[0] == "add_kernel"  # the ufunc itself is inlined
    assert truncated.entered[0] == "div_trunc_kernel"  # not the branch that the source ranks first
    assert "div_true_kernel" not in truncated.entered
    assert "div_true_kernel" in call(trace.steps[4].ops, "div.Tensor").entered  # the traps survive a fork
    assert "div_true_kernel*" in shown(trace)
    assert log.read_text() == "once\n"
    assert "SIGSEGV" in trace.failure.message


@x86_linux
@needs_gdb
def test_the_printed_script_stops_at_the_kernel(cli, tmp_path):
    printed = cli("trace", "--gdb", "text = 'it\\'s \"$HOME\"'\nx / y")
    assert "break 'at::native::(anonymous namespace)::div_true_kernel'\n" in printed.stdout
    (script := tmp_path / "trace.gdb").write_text(printed.stdout)
    session = subprocess.run(
        ["gdb", "-nx", "-batch", "-x", script, *["-ex", "continue"] * 3],
        capture_output=True,
        text=True,
        timeout=300,
    )
    stops = [line for line in session.stdout.splitlines() if "Breakpoint" in line and " in at::" in line]
    assert "structured_div_out::impl" in stops[0]
    assert "div_true_kernel" in stops[-1]
    assert "exited normally" in session.stdout


@x86_linux
def test_a_missing_gdb_is_named(traced, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs gdb, which is not on the PATH"):
        traced("x / y", confirm=True)


@pytest.mark.parametrize("content", [None, b"\xcf\xfa\xed\xfe", b"\x7fELF\x02\x01".ljust(64, b"\0")])
def test_a_library_without_symbols_is_named(tmp_path, content):
    if content:
        (tmp_path / LIBRARY).write_bytes(content)
    with pytest.raises(UsageError, match="no symbols for gdb"):
        debugger.breakpoint_script((), Ready("2.6.0", 1, "python", str(tmp_path), None), "x")


@pytest.mark.parametrize(
    ("mangled", "name", "qualified"),
    [
        ("_ZN2at6native12_GLOBAL__N_13fooERNS_6TensorE", "foo", "at::native::(anonymous namespace)::foo"),
        (
            "_ZN2at6native18structured_div_out4implERKNS_6TensorE",
            "div_out",
            "at::native::structured_div_out::impl",
        ),
        ("_ZN2at6nativeL3barIfEEvv", "bar", "at::native::bar"),
        ("sgemm_", "sgemm_", "sgemm_"),
    ],
)
def test_symbols_get_the_names_that_the_index_uses(mangled, name, qualified):
    assert demangle(mangled) == (name, qualified)
