"""What the tests of `run` share."""

import contextlib
import io
import re
import shlex
import subprocess
import sys

CPUS = "cpu+threads=2,cpu:plain"


def differing(run, axis, **fields):
    """The comparisons on `axis` that differ, and have these values in these fields."""
    return [c for c in matching(run, axis, **fields) if c.differing]


def matching(run, axis, **fields):
    wanted = {"axis": axis, **fields}.items()
    return [c for c in run.comparisons if all(getattr(c, name) == value for name, value in wanted)]


def findings(run, axis, **fields):
    wanted = {"axis": axis, **fields}.items()
    return [f for f in run.findings if all(getattr(f.worst, name) == value for name, value in wanted)]


def causes(run, axis, **fields):
    return {cause.kind for finding in findings(run, axis, **fields) for cause in finding.causes}


def printed_by(reproduction, folder):
    """What a reproduction prints when it is run as it says."""
    if reproduction.commands == ("python repro.py",) and not re.search(r"set_|backends", reproduction.code):
        with contextlib.redirect_stdout(io.StringIO()) as printed:  # spares an import of torch
            exec(reproduction.code, {})
        return tuple(printed.getvalue().splitlines())
    (folder / "repro.py").write_text(reproduction.code)
    lines = []
    for command in reproduction.commands:
        words = [sys.executable if word == "python" else word for word in shlex.split(command)]
        lines += subprocess.check_output(["env", *words], cwd=folder, text=True).splitlines()
    return tuple(lines)
