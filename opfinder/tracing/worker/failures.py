"""Puts an exception from the snippet into a few words."""

import dis
import re
import traceback
from collections.abc import Container

from opfinder.runtime.worker.script import exit_status
from opfinder.tracing.guard import ReadOnlyWriteError
from opfinder.tracing.protocol import Raised

# What torch turns its C++ errors into.
_NATIVE_ERRORS = (RuntimeError, IndexError, ValueError, TypeError)
_NO_GPU = re.compile(r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs")


class StopRequested(KeyboardInterrupt):
    """The parent asked us to stop: its time limit passed, or it got Ctrl-C."""


def describe(error: BaseException, user_files: Container[str]) -> Raised | None:
    """The error's kind and message, its innermost line in `user_files`, and a hint where one helps.

    None for `sys.exit(0)`, which is how many scripts end well.
    """
    frames = list(traceback.walk_tb(error.__traceback__))
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    place = next((place for place in reversed(places) if place[0] in user_files), None)
    match error:
        case StopRequested():
            return Raised("interrupt", "interrupted", place)
        case SystemExit() if not exit_status(error):
            return None
        case SystemExit(code=code):
            return Raised("exit", f"the snippet called sys.exit({'' if code is None else repr(code)})", place)
        case ReadOnlyWriteError(op=op):
            hint = 'Work on a .clone(), or map the file with mmap_mode="c" (copy on write) or "r+".'
            return Raised("read-only", str(error), place, from_native_code=True, op=op, hint=hint)
    message = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, NameError):
        return Raised("exception", message, place, hint="Define or import it, in the snippet or in --setup.")
    if "device-side assert" in message:  # torch's further lines are about finding the statement
        return Raised(
            "exception", message.partition("\n")[0], place, hint="The kernel's own message is under stderr."
        )
    if _NO_GPU.search(message):
        return Raised("exception", message, place, hint="With --device cuda, the source answers instead.")
    from_native_code = isinstance(error, _NATIVE_ERRORS) and not _has_raise(error)
    return Raised("exception", message, place, from_native_code=from_native_code)


def _has_raise(error: BaseException) -> bool:
    """Whether a `raise` statement, not native code, began this exception."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last is not None and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
