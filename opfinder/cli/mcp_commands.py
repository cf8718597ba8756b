"""Runs opfinder's own commands for the MCP server, and stops them with their call or with the server."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import IO, NamedTuple

import anyio

from opfinder.cli.signals import on_ending_signals
from opfinder.support.processes import worker_command

_POLL_SECONDS = 0.02
_CLEAN_UP_SECONDS = 3  # for a command to end its workers and remove its files
_NOTICE = "opfinder: "
_MOST_NOTICE_BYTES = 4000

_running: set["subprocess.Popen[bytes]"] = set()


class CommandResult(NamedTuple):
    """How a command ended, and what it printed."""

    status: int
    output: str
    notices: list[str]


async def run_command(words: list[str], feed: str, most_bytes: int, from_end: bool) -> CommandResult:
    """Keeps the start of the output, or its end. Files stand for pipes, since the output may be endless."""
    environment = {**os.environ, "COLUMNS": "80", "PYTHONIOENCODING": "utf-8", "TTY_COMPATIBLE": "0"}
    with (
        tempfile.TemporaryFile() as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        stdin.write(feed.encode(errors="replace"))
        stdin.seek(0)
        command = worker_command("opfinder", *words)
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, env=environment)
        _running.add(process)
        try:
            while process.poll() is None:
                await anyio.sleep(_POLL_SECONDS)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(_stop, process)
        errors = _read(stderr, _MOST_NOTICE_BYTES, from_end=True).splitlines()
        notices = [line.removeprefix(_NOTICE) for line in errors if line.startswith(_NOTICE)]
        return CommandResult(
            process.returncode, _read(stdout, 4 * most_bytes, from_end), notices or errors[-1:]
        )


def end_on_signals() -> None:
    """Ends the server at once. An exception would leave it waiting for the thread that reads stdin."""

    def end(number: int, _frame: object) -> None:
        for process in list(_running):
            _stop(process)
        os._exit(128 + number)

    on_ending_signals(end)
    signal.signal(signal.SIGINT, end)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_CLEAN_UP_SECONDS)
    process.kill()
    _running.discard(process)


def _read(file: IO[bytes], size: int, from_end: bool) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0) if from_end else 0)
    return file.read(size).decode(errors="replace")
