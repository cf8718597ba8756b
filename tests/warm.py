"""Shares torch's start-up among the tests: workers are forked from a server that has imported it.

A worker of `trace` or `run` spends nearly all of a short test importing torch. `use_server` makes opfinder
ask the server for those processes. They get the pipes, folder and environment that a new process would get.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from opfinder.support import processes

SERVER_VARIABLE = "OPFINDER_TEST_SERVER"
WORKERS = {"opfinder.tracing.worker", "opfinder.kernels.worker.target", "opfinder.kernels.worker.opinfo"}
# Python and torch read these as they load, so a worker that sets one otherwise starts afresh.
READ_ONCE = ("PYTHONPATH", "PYTHONHOME", "PYTHONIOENCODING", "LC_ALL", "TMPDIR", "LD_PRELOAD")
QUIET = {"OMP_WAIT_POLICY": "PASSIVE", "KINETO_LOG_LEVEL": "6", "TORCH_CPP_LOG_LEVEL": "ERROR"}
# `python -c COMMAND_LINE ARGUMENTS` is `opfinder ARGUMENTS` with forked workers.
COMMAND_LINE = f"""
import runpy, sys
runpy.run_path({__file__!r})["use_server"]()
runpy.run_module("opfinder", run_name="__main__", alter_sys=True)
"""


@contextmanager
def server(address):
    """Runs the server, which ends when this process closes its input."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen()
        command = [sys.executable, "-u", __file__, str(listener.fileno())]
        environment = {**os.environ, **QUIET}
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=environment):
            yield json.dumps({"address": str(address), "read": [os.environ.get(name) for name in READ_ONCE]})


def use_server():
    """Makes this process get its torch workers from the server that the environment names."""
    processes.Popen = _start


def _start(command, env, **options):
    known = json.loads(env.get(SERVER_VARIABLE) or "{}")
    is_ours = command[:2] == [sys.executable, "-c"] and WORKERS.intersection(command)
    if is_ours and known.get("read") == [env.get(name) for name in READ_ONCE]:
        return ForkedWorker(known["address"], command, env, **options)
    return subprocess.Popen(command, env=env, **options)


class ForkedWorker(ExitStack):
    """The part of `subprocess.Popen` that opfinder uses, for a process that the server forks."""

    def __init__(self, address, command, env, start_new_session, stdin=None, stdout=None, stderr=None):
        super().__init__()
        self.returncode = None
        self._connection = self.enter_context(socket.socket(socket.AF_UNIX))
        self._connection.connect(address)
        self._replies = self.enter_context(self._connection.makefile("rb", buffering=0))
        self.callback(self.wait)
        with ExitStack() as theirs:
            self.stdin, first = self._stream(0, stdin, theirs)
            self.stdout, second = self._stream(1, stdout, theirs)
            self.stderr, third = self._stream(2, stderr, theirs)
            socket.send_fds(self._connection, [b"!"], [first, second, third])
        self._connection.sendall(json.dumps([command[2:], env, os.getcwd()]).encode() + b"\n")
        self.pid = int(self._replies.readline())

    def _stream(self, number, given, theirs):
        """Our end of a pipe, if one is asked for, and the descriptor for the worker."""
        if given == subprocess.PIPE:
            reading, writing = os.pipe()
            ours, other = (writing, reading) if number == 0 else (reading, writing)
            theirs.callback(os.close, other)
            return self.enter_context(os.fdopen(ours, "wb" if number == 0 else "rb")), other
        if given == subprocess.DEVNULL:
            given = theirs.enter_context(Path(os.devnull).open("r+b"))  # noqa: SIM115
        return None, number if given is None else given.fileno()

    def poll(self):
        if self.returncode is None and select.select([self._connection], [], [], 0)[0]:
            return self.wait()
        return self.returncode

    def wait(self):
        if self.returncode is None:
            self.returncode = int(self._replies.readline())
        return self.returncode

    def kill(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _serve(listener):
    """Forks for each connection. It returns only in a worker, with the arguments of `python -c`."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        with connection:
            if os.fork() == 0:
                listener.close()
                return _fork_worker(connection)
    os._exit(0)


def _fork_worker(connection):
    """Forks the worker and returns in it. This process stays to report how the worker ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile() as request:
        arguments, environment, folder = json.loads(request.readline())
    if pid := os.fork():
        for stream in streams:
            os.close(stream)
        ended = os.pidfd_open(pid)
        if connection in select.select([connection, ended], [], [])[0]:  # whoever asked for it has died
            os.kill(pid, signal.SIGKILL)
        with suppress(OSError):
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()
    connection.sendall(b"%d\n" % os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


if __name__ == "__main__":
    del sys.path[0]
    gc.disable()
    import torch  # noqa: F401

    gc.freeze()
    gc.enable()
    code, *sys.argv[1:] = _serve(socket.socket(fileno=int(sys.argv[1])))
    exec(code, {"__name__": "__main__"})
