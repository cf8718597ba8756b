"""Pipes, colour, encodings and completion, through the real program."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.sources.trees import assert_refused, filler, write

OPFINDER = [sys.executable, "-m", "opfinder"]
COLOUR = re.compile(r"\x1b\[(?:\d;)?[39]\d")


def on_a_terminal(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment = {**inherited, "TERM": "xterm", "COLUMNS": "80", **variables}
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*OPFINDER, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other side closed
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_colour_unless_it_declines():
    assert COLOUR.search(on_a_terminal("where", "div"))
    plain = on_a_terminal("where", "div", NO_COLOR="1")
    assert "div_true_kernel" in plain
    assert not COLOUR.search(plain)


def test_only_a_terminal_gets_a_progress_bar(tree, cli):
    assert "Indexing" in on_a_terminal("where", "--source", tree, "halve")
    piped = cli("where", "--source", write(tree, filler(1)), "halve")
    assert "halve_kernel" in piped.stdout
    assert "Indexing" not in piped.stderr
    assert "\x1b" not in piped.stdout + piped.stderr


@pytest.mark.parametrize("arguments", ["where div", "where div --json", "where div --format dot", "cache"])
def test_a_closed_pipe_ends_quietly(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*OPFINDER, *arguments.split()], stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert done.returncode == 141
    assert "Error" not in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*OPFINDER, "where", "div"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert_refused(done, "No space left")


def test_with_stderr_closed_notices_stay_out_of_the_json(cli):
    done = cli("where", "--json", "dvi", preexec_fn=lambda: os.close(2))
    assert "div" in json.loads(done.stdout)["suggestions"]


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252"])
def test_a_terminal_that_is_not_utf8(tree, tmp_path, encoding):
    source = tree.rename(tmp_path / "源")
    for arguments in (["where", "halve"], ["where", "halve", "--format", "quickfix"]):
        done = subprocess.run(
            [*OPFINDER, *arguments, "除", "--source", source],
            env={**os.environ, "PYTHONIOENCODING": encoding},
            capture_output=True,
            encoding="ascii",
        )
        assert_refused(done, r"\u9664", exit_code=1)
        assert "halve_kernel_cuda" in done.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("where torch.sigm", "torch.sigmoid"),
        ("where --all F.softm", "F.softmax"),
        ("callers div_tru", "div_true_stub"),
        ("diff layer_n", "layer_norm"),
        ("where div --format mark", "markdown"),
    ],
)
def test_completion(cli, cache, typed, offered):
    shell = {"COMP_WORDS": f"opfinder {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = cli(env={"_OPFINDER_COMPLETE": "complete_bash", **shell})
    assert offered in done.stdout.split()
    assert all(word.startswith(typed.split()[-1]) for word in done.stdout.split())
    assert not done.stderr
