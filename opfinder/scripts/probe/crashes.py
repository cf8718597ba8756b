"""Logs the errors that operators raise, with each operand and the call that made it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from opfinder.runtime.places import CallSite, Operand
from opfinder.runtime.worker.channel import describe_error
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.code import called_name
from opfinder.runtime.worker.observe.indices import out_of_range
from opfinder.runtime.worker.observe.operands import operand_of, weight_of
from opfinder.runtime.worker.observe.places import Places, Stamp
from opfinder.runtime.worker.observe.tensors import dense_parts, is_dense, is_inexact, tensors_in
from opfinder.runtime.worker.observe.tracebacks import chain_of, failed_call, is_users_own, place_of_error
from opfinder.runtime.worker.tensors import dtype_name
from opfinder.scripts.job import without_values
from opfinder.scripts.log import Failed, Refused, Trial, digest
from opfinder.scripts.probe.notes import Notes
from opfinder.scripts.replay.purity import may_run_again
from opfinder.scripts.replay.recorder import Recorder

REPORTS_BAD_INDICES = frozenset({"cpu", "meta"})  # on other types of device a bad index ends the process
_MODIFIED = "modified by an inplace operation"
_ABOUT_DTYPE = re.compile(r"type|\b(?:Double|Float|Half|BFloat16|Long|Int|Bool|Byte)\b")
_LONGEST_MESSAGE = 4000
_MOST_OPERANDS = 12
_MOST_QUOTED = 40  # lines
_LARGEST_TRIED = 2**24  # elements


class Crashes:
    """Describes each call that raises, since the job may or may not catch the error."""

    def __init__(self, recorder: Recorder, places: Places, notes: Notes) -> None:
        self._recorder = recorder
        self._places = places
        self._notes = notes
        self._latest: Refused | None = None

    def refused(self, call: Call, stamp: Stamp, error: Exception) -> None:
        """Logs that an operator has raised an error."""
        message = _first_line(error)
        record = Refused(
            site=_site(stamp, call.tensors), message=message, operands=self._of_call(call, message)
        )
        if all(map(is_dense, call.tensors)):
            with suppress(Exception):  # after a failed assertion, a GPU can no longer be read
                record = replace(
                    record, rule=out_of_range(call), trials=tuple(self._dtype_trials(call, message))
                )
        self._log(record)

    def check_indices(self, call: Call, stamp: Stamp) -> None:
        """Looks at a call's indices before a GPU does. Its error would come later, and name no call."""
        if (
            call.tensors
            and call.tensors[0].device.type not in REPORTS_BAD_INDICES
            and (rule := out_of_range(call))
        ):
            # Whatever error the job then ends in follows from this, and an empty message matches any.
            self._log(
                Refused(
                    site=_site(stamp, call.tensors), message="", operands=self._of_call(call, ""), rule=rule
                )
            )

    def backward_failed(self, roots: Sequence[torch.Tensor], error: Exception) -> None:
        """For an error about a tensor that was modified in place, logs who saved it and who overwrote it."""
        if _MODIFIED not in str(error):
            return
        for node, tensor in _stale_saved_tensors(roots, str(error)):
            saver, writes = self._places.forward_call(node), self._notes.of(tensor).writes
            writer = next((one for one in writes if not saver or one.number > saver.number), None)
            if saver and writer:
                operand = self._operand("saved", tensor, None)
                operand = replace(operand, op=None, function=None, path=None, line=None)
                saved_by = replace(saver.site(), node=node.name())
                message = _first_line(error).partition(" Hint:")[0]
                self._log(
                    Refused(
                        site=writer.site_of(tensor), message=message, operands=(operand,), saved_by=saved_by
                    )
                )
                return

    def failed(self, error: BaseException, is_contained: bool) -> None:
        """Logs the error in which the process or a thread ends."""
        message = "\n".join(str(one) for one in chain_of(error))
        step, calls = self._places.step, self._places.calls
        site = CallSite(**vars(place_of_error(error)), op="", step=step, call=calls)
        refusal = self._latest if self._latest and self._latest.message in message else None
        if not refusal and (call := failed_call(error)):
            text = _first_line(error)
            operands = self._operands(list(call.tensors.items()), text)
            where = replace(site, op=call.name, device=operands[0].device if operands else "cpu")
            refusal = Refused(site=where, message=text, operands=operands)
        self._recorder.append(
            Failed(
                summary=without_values(describe_error(error), self._recorder.request.private),
                quotes=tuple(map(digest, message.splitlines()[-_MOST_QUOTED:])),
                site=site,
                refusal=refusal,
                is_own=not refusal and is_users_own(error),
                is_contained=is_contained,
            )
        )

    def _log(self, record: Refused) -> None:
        if not self._latest or self._latest.message:  # nothing that follows a bad index on a GPU counts
            self._latest = record
        if self._recorder.is_new(Refused, (record.site.identity, record.message)):
            self._recorder.append(record)

    def _of_call(self, call: Call, message: str) -> tuple[Operand, ...]:
        named = []
        for name, value in call.arguments.items():
            tensors = tensors_in([value])
            named += [(name if value is one else f"{name}[{i}]", one) for i, one in enumerate(tensors)]
        return self._operands(named, message)

    def _operands(self, named: Sequence[tuple[str, torch.Tensor]], message: str) -> tuple[Operand, ...]:
        tensors = [tensor for _, tensor in named]
        about = None
        if "device" in message and len({tensor.device for tensor in tensors}) > 1:
            about = "device"
        elif _ABOUT_DTYPE.search(message):
            about = "dtype"
        return tuple(self._operand(name, tensor, about) for name, tensor in named[:_MOST_OPERANDS])

    def _operand(self, argument: str, tensor: torch.Tensor, about: str | None) -> Operand:
        """Describes a tensor. `about` says whether the error is about its dtype or its device."""
        operand = operand_of(self._places.modules, argument, tensor)
        name = operand.name
        for part in dense_parts([tensor])[:1]:
            note = self._notes.of(part)
            maker = note.maker if name else note.made(part)
            if maker:
                place = maker.place
                operand = replace(
                    operand, op=maker.op, function=_function(maker), path=place.path, line=place.line
                )
            first = {"dtype": note.has_dtype_from, "device": note.has_device_from}.get(about or "")
            is_default = name and first and "empty" in first.op
            if first and not is_default and (name or first is not maker):
                operand = replace(
                    operand,
                    inherits=operand.device if about == "device" else operand.dtype,
                    inherited_from=_function(first),
                    inherited_path=first.place.path,
                    inherited_line=first.place.line,
                )
        return operand

    def _dtype_trials(self, call: Call, message: str) -> Iterator[Trial]:
        """Casts one operand to another's dtype or to int64, and sees whether the call then runs."""
        if not _ABOUT_DTYPE.search(message) or call.draws or not may_run_again(call, ()):
            return
        if not all(tensor.is_cpu and tensor.numel() <= _LARGEST_TRIED for tensor in call.tensors):
            return  # on a GPU, a float that becomes a bad index would end the process
        for argument, tensor in call.arguments.items():
            if not isinstance(tensor, torch.Tensor) or weight_of(self._places.modules, tensor):
                continue
            floats = [other.dtype for other in call.tensors if is_inexact(other)]
            is_whole = not tensor.is_complex() and torch.equal(tensor, tensor.long().to(tensor.dtype))
            for dtype in dict.fromkeys([*floats, torch.float32, *([torch.int64] if is_whole else [])]):
                if dtype != tensor.dtype and _runs(call, tensor, dtype):
                    change = (
                        f"cast the {dtype_name(tensor.dtype)} operand ({argument}) to {dtype_name(dtype)}"
                    )
                    yield Trial(change=change, before="the call raises", after="it runs", worked=True)
                    return


def _runs(call: Call, operand: torch.Tensor, dtype: torch.dtype) -> bool:
    with suppress(Exception):
        call.with_tensors(lambda tensor: tensor.to(dtype) if tensor is operand else tensor).isolated().run()
        return True
    return False


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE] or type(error).__name__


def _site(stamp: Stamp, tensors: Sequence[torch.Tensor]) -> CallSite:
    return stamp.site_of(tensors[0]) if tensors else stamp.site()


def _function(stamp: Stamp) -> str:
    """A call as the code spells it where that is a function of torch, and else by its operator."""
    name = called_name(stamp.instruction)
    if name and (hasattr(torch.Tensor, name) or hasattr(torch, name) or hasattr(torch.nn.functional, name)):
        return name
    return stamp.op.partition("::")[2].partition(".")[0] or stamp.op


def _stale_saved_tensors(roots: Sequence[torch.Tensor], message: str) -> Iterator[tuple[Any, torch.Tensor]]:
    """The nodes of an autograd graph that refuse a saved tensor in these words, each with that tensor."""
    pending, seen = [root.grad_fn for root in roots], set()
    for node in pending:
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += [following for following, _ in node.next_functions]
        for attribute in (name for name in dir(node) if name.startswith("_raw_saved_")):
            with suppress(RuntimeError, AttributeError):  # it was freed, or this torch does not show it
                raw = getattr(node, attribute)
                items = raw if isinstance(raw, tuple) else (raw,)
                # Unpacking through a hook would run the job's code.
                tensors = [one.data for one in items if one is not None and one.unpack_hook is None]
                if len(tensors) == len(items) and _refuses(node, attribute, message):
                    shaped = [one for one in tensors if one is not None and f" {list(one.shape)}]" in message]
                    yield from ((node, one) for one in shaped)


def _refuses(node: Any, raw_attribute: str, message: str) -> bool:
    try:
        getattr(
            node,
            "saved_tensors" if raw_attribute == "_raw_saved_tensors" else raw_attribute.removeprefix("_raw"),
        )
    except RuntimeError as error:
        return str(error).partition(" Hint:")[0] in message
    return False
