"""Whatever happens to the cache, the next query is right or says what is wrong."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from opfinder.errors import SourceError
from opfinder.workspace.snapshot import open_workspace
from tests.processes import is_running
from tests.sources.trees import CPU, edit, facts, filler, first_hit, line_of, wait_until_settled, write


def assert_right(result, tree):
    hit = first_hit(result)
    assert (hit["name"], hit["line"]) == ("halve_kernel", line_of(tree, CPU, "void halve_kernel"))


def where(tree):
    return ["where", "--json", "--source", str(tree), "halve"]


def start(tree, **options):
    command = [sys.executable, "-m", "opfinder", *where(tree)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def children(pid):
    return [
        child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
    ]


@pytest.mark.skipif(
    not Path(f"/proc/self/task/{os.getpid()}/children").exists(), reason="needs Linux's /proc"
)
@pytest.mark.parametrize(
    ("sent", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_interrupted_indexing_leaves_no_index_and_no_worker(tree, cache, cli, sent, exit_code):
    extra = filler(100)
    write(tree, extra)
    with start(tree, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        workers = wait_for(lambda: children(process.pid))
        process.send_signal(sent)
        output, complaints = process.communicate(timeout=60)
    assert (process.returncode, output) == (exit_code, "")
    assert "Traceback" not in complaints
    wait_for(lambda: not any(map(is_running, workers)))
    assert not list(cache.rglob("*.sqlite"))
    for path in extra:
        (tree / path).unlink()
    assert_right(cli(*where(tree)), tree)


def test_a_kill_while_saving_serves_neither_the_old_index_nor_the_half_saved_one(tree, cache, cli):
    open_workspace(tree)
    edit(tree, CPU, "void halve_kernel", "\nvoid halve_kernel")
    script = (
        "import os, sys, opfinder.workspace.snapshot as w; os.utime = lambda *_: os.kill(os.getpid(), 9); "
    )
    killed = subprocess.run([sys.executable, "-c", script + "w.open_workspace(sys.argv[1])", tree])
    assert killed.returncode == -9
    assert list(cache.rglob("*.partial"))
    assert_right(cli(*where(tree)), tree)


def test_processes_that_index_at_once_all_answer(tree, cache):
    write(tree, filler(3))
    processes = [start(tree) for _ in range(3)]
    outputs = [process.communicate(timeout=120)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert {json.loads(output)["answer"]["cpu"][0]["name"] for output in outputs} == {"halve_kernel"}
    assert [file.suffix for file in cache.rglob("*.*")] == [".sqlite"]


@pytest.mark.parametrize("warm", [False, True])
def test_a_full_disk_costs_only_the_cache(tree, cache, cli, warm):
    if warm:
        open_workspace(tree)
        edit(tree, CPU, "void halve_kernel", "\nvoid halve_kernel")
    result = cli(
        *where(tree),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert_right(result, tree)
    assert "cannot save the index" in result.stderr
    assert not list(cache.rglob("*.partial"))
    assert_right(cli(*where(tree)), tree)


def test_an_unwritable_cache_is_only_a_notice(tree, cache, cli):
    cache.write_text("A file stands where the folder should be.")
    result = cli(*where(tree))
    assert_right(result, tree)
    assert "OPFINDER_CACHE" in result.stderr


def overwrite(file, start, data):
    with file.open("r+b") as handle:
        handle.seek(start)
        handle.write(data)


def execute(file, sql):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(sql)


DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "not a database": lambda file: file.write_bytes(b"junk" * 5000),
    "cut short": lambda file: os.truncate(file, file.stat().st_size // 2),
    "another schema": lambda file: (file.unlink(), execute(file, "CREATE TABLE files (name)")),
    "rows lost": lambda file: execute(file, "DELETE FROM facts"),
    "one name changed": lambda file: file.write_bytes(file.read_bytes().replace(b"halve_k", b"wrong_k")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_old_index_is_rebuilt(tree, cache, damage):
    expected = facts(open_workspace(tree).index)
    (file,) = cache.rglob("*.sqlite")
    DAMAGE[damage](file)
    assert facts(open_workspace(tree).index) == expected


@pytest.mark.parametrize("edited", [False, True])
def test_damage_that_leaves_no_trace_outside_is_reported_or_mended(tree, cache, edited):
    wait_until_settled(tree)
    open_workspace(tree)
    (file,) = cache.rglob("*.sqlite")
    status = file.stat()
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'facts'").fetchone()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    overwrite(file, (page - 1) * size, b"\xff" * size)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    if edited:
        edit(tree, CPU, "a / 2", "a / 3")
    else:
        with pytest.raises(SourceError, match="run again"):
            facts(open_workspace(tree).index)
    assert any(key.endswith(":halve_kernel") for key, _, _ in facts(open_workspace(tree).index))
