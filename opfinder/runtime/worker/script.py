"""Gives a script what `python SCRIPT ARGUMENTS` gives it, inside a worker."""

from __future__ import annotations

import builtins
import os
import sys
import types
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from typing import Any


def become_script(path: str, arguments: Sequence[str] = ()) -> dict[str, Any]:
    """Sets `sys.argv` and `sys.path`, and returns the namespace of a new `__main__`.

    `path` is as the user wrote it. The module stays in `sys.modules`, so that pickle finds its classes, and
    so that the interpreter closes the script's files as it exits.
    """
    absolute = os.path.abspath(path)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(
        __file__=absolute,
        __cached__=None,
        __loader__=SourceFileLoader("__main__", absolute),
        __builtins__=builtins,
        __annotations__={},
    )
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))  # Python follows a symbolic link here
    return vars(main)


def exit_status(leaving: SystemExit) -> int:
    """The status with which Python ends for this `sys.exit`."""
    if leaving.code is None:
        return 0
    return leaving.code if isinstance(leaving.code, int) else 1
