"""Runs inside gdb, and notes which of ATen's functions each statement enters.

The snippet runs once, so its ops are not known beforehand and every function must be watched. gdb's
breakpoints take quadratic time at that number. So the traps are planted by hand: one int3 on the first
byte of each function, taken out at its first hit.
"""

from __future__ import annotations

import ctypes
import json
import os
from typing import Any

from opfinder.aten.symbols import loaded_functions

_INT3 = b"\xcc"


class _Traps:
    def __init__(self, pid: int) -> None:
        self.names = loaded_functions(pid)
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        self._originals: dict[int, bytes] = {}

    def plant(self) -> None:
        for address in self.names.keys() - self._originals.keys():
            self._originals[address] = os.pread(self._memory, 1, address)
            os.pwrite(self._memory, _INT3, address)

    def remove(self, address: int) -> None:
        if address in self._originals:
            os.pwrite(self._memory, self._originals.pop(address), address)

    def remove_all(self) -> None:
        for address in list(self._originals):
            self.remove(address)


def run(gdb: Any, report: str, signals: list[int]) -> None:
    """Appends to `report` one JSON object for each thing that happens."""
    ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG, SIGKILL: die with a parent that was killed
    next_statement, statement_done, pause, resume = (f"SIG{number}" for number in signals)
    stops: list[Any] = []
    gdb.events.stop.connect(stops.append)
    gdb.execute("handle all nostop noprint pass")
    gdb.execute("handle SIGINT nostop noprint pass")
    gdb.execute(f"handle {next_statement} {statement_done} {pause} {resume} stop nopass")

    def write(**event: object) -> None:
        with open(report, "a") as file:
            file.write(json.dumps(event) + "\n")

    traps, in_statement = None, False
    gdb.execute("run")
    while gdb.selected_inferior().pid:
        reason = getattr(stops.pop(), "stop_signal", "SIGTRAP")
        if traps is None:
            traps = _Traps(gdb.selected_inferior().pid)
            write(symbols=len(traps.names))
        if reason in (next_statement, statement_done):
            in_statement = reason == next_statement
            if in_statement:
                write(statement=True)
        if reason in (next_statement, resume):
            traps.plant()
        elif reason == pause:
            traps.remove_all()
        elif reason == "SIGTRAP" and (address := int(gdb.parse_and_eval("(long) $pc")) - 1) in traps.names:
            traps.remove(address)
            gdb.execute(f"set $pc = {address}")
            if in_statement and len(traps.names[address]) == 1:  # the linker merges identical functions
                write(entered=min(traps.names[address]))
        gdb.execute("continue")
    killed_by = gdb.convenience_variable("_exitsignal")
    write(returncode=-int(killed_by) if killed_by is not None else int(gdb.convenience_variable("_exitcode")))
