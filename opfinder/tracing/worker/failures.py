"""Puts an exception from the snippet into a few words."""

import re
import traceback
import weakref
from collections.abc import Container, Iterable
from dataclasses import replace

import torch

from opfinder.runtime.places import Operand
from opfinder.runtime.worker.observe.hiding import unobserved
from opfinder.runtime.worker.observe.modules import ModuleTracker
from opfinder.runtime.worker.observe.operands import operand_of
from opfinder.runtime.worker.observe.tensors import dense_parts, tensors_in
from opfinder.runtime.worker.observe.tracebacks import failed_call, may_be_native, place_of_error
from opfinder.runtime.worker.script import exit_status
from opfinder.tracing.guard import ReadOnlyWriteError
from opfinder.tracing.protocol import Raised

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
    return Raised("exception", message, place, from_native_code=may_be_native(error))


class Births:
    """The statement after which a variable first held each storage."""

    def __init__(self) -> None:
        self._places: weakref.WeakKeyDictionary[object, tuple[str, int]] = weakref.WeakKeyDictionary()

    def note(self, before: Iterable[object], after: Iterable[object], path: str, line: int) -> None:
        """Takes the variables as they were before and after one statement."""
        with unobserved():
            older = {tensor.untyped_storage() for tensor in dense_parts(tensors_in(before))}
            for storage in {tensor.untyped_storage() for tensor in dense_parts(tensors_in(after))} - older:
                self._places.setdefault(storage, (path, line))

    def placed(self, operand: Operand, tensor: torch.Tensor) -> Operand:
        """The operand with the statement that made its memory, if a variable has held that."""
        for part in dense_parts([tensor])[:1]:
            if place := self._places.get(part.untyped_storage()):
                return replace(operand, path=place[0], line=place[1])
        return operand


def with_operands(raised: Raised, error: BaseException, modules: ModuleTracker, births: Births) -> Raised:
    """Adds the module and the operands of the call of torch that raised an error, if one did."""
    with unobserved():
        if not (call := failed_call(error)):
            return raised
        place = place_of_error(error)
        module = f"{place.module} ({place.module_type})" if place.module else place.module_type
        operands = (births.placed(operand_of(modules, name, one), one) for name, one in call.tensors.items())
        return raised._replace(module=module, operands=tuple(operands), bad_index=call.bad_index())
