"""gdb from the outside: the command for a confirmed run, its report, and a script for a person."""

import json
import platform
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opfinder.aten.symbols import LIBRARY, aten_functions
from opfinder.errors import UsageError
from opfinder.runtime.kernel_links import symbol_name
from opfinder.tracing import protocol
from opfinder.tracing.protocol import Ready, ScratchFolder
from opfinder.tracing.results import Step, walk_calls

NO_SYMBOLS = f"this torch has no symbols for gdb in {LIBRARY}; the Linux wheels that pip installs have them"

_QUIET = ("-nx", "-batch", "-iex", "set auto-load off", "-iex", "set auto-solib-add off")
_REPORT = "gdb-report"


@dataclass
class GdbReport:
    """What the probe saw."""

    symbols: int | None = None  # None if no statement began
    entered: list[dict[str, None]] = field(default_factory=list)  # per traced statement, in order of entry
    returncode: int | None = None


def under_gdb(command: Sequence[str], scratch: ScratchFolder) -> list[str]:
    """The command that runs `command` under gdb and the probe. Raises UsageError if gdb cannot do that."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise UsageError("--confirm works on x86-64 Linux only; --gdb prints breakpoints to use by hand")
    gdb = shutil.which("gdb")
    if not gdb:
        raise UsageError("--confirm needs gdb, which is not on the PATH; install it (apt install gdb)")
    if subprocess.run([gdb, *_QUIET, "-ex", "python pass"], capture_output=True, check=False).returncode:
        raise UsageError(
            f"--confirm needs a gdb with Python scripting, and {gdb} has none; install a full gdb"
        )
    signals = [
        protocol.GDB_NEXT_STATEMENT,
        protocol.GDB_STATEMENT_DONE,
        protocol.GDB_PAUSE,
        protocol.GDB_RESUME,
    ]
    start = (
        f"import sys; sys.path.append({str(Path(__file__).parents[3])!a}); "
        "from opfinder.tracing.gdb import probe; "
        f"probe.run(gdb, {str(scratch.folder / _REPORT)!a}, {signals})"
    )
    return [gdb, *_QUIET, "-ex", f"python {start}", "--args", *command]


def read_report(scratch: ScratchFolder) -> GdbReport:
    """Reads the probe's report; an empty one if the run was not under gdb."""
    report, path = GdbReport(), scratch.folder / _REPORT
    for line in path.read_text().splitlines() if path.exists() else ():
        match json.loads(line):
            case {"symbols": count}:
                report.symbols = count
            case {"statement": _}:
                report.entered.append({})
            case {"entered": name}:
                report.entered[-1][name] = None
            case {"returncode": returncode}:
                report.returncode = returncode
    return report


def breakpoint_script(steps: Iterable[Step], ready: Ready, program: str) -> str:
    """Breaks on each op's kernels that the library has a symbol for, and runs `program`."""
    library = Path(ready.library_folder, LIBRARY)
    qualified: dict[str, dict[str, None]] = defaultdict(dict)
    for symbol in aten_functions(str(library)) if library.exists() else ():
        qualified[symbol.name][symbol.qualified] = None
    if not qualified:
        raise UsageError(NO_SYMBOLS)
    lines = [
        "# Save this as trace.gdb and run: gdb -x trace.gdb",
        "# At a stop, `bt` shows how the call got there and `continue` goes on to the next.",
        "set breakpoint pending on",
        f"file {shlex.quote(ready.executable)}",
    ]
    seen = set()
    for call in (call for step in steps for call in walk_calls(step.ops) if call.kind == "op"):
        for node in call.answer:
            if node.name not in seen:
                seen.add(node.name)
                names = qualified.get(symbol_name(node), ()) if call.device == "cpu" else ()
                lines += ["", f"# {call.op}: {node.path}:{node.line}"]
                lines += [f"break '{name}'" for name in names]
                if not names:
                    lines.append(f"# {node.name} has no symbol in {LIBRARY}")
    return "\n".join([*lines, "", f"run -c {shlex.quote(f'exec({program!a})')}", ""])
