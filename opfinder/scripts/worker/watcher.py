"""Watches the code that runs inside it: its operator calls, its modules and its results."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from opfinder.runtime.settings import AUTOCAST
from opfinder.scripts.worker.calls import Call
from opfinder.scripts.worker.places import ModuleCall
from opfinder.scripts.worker.searches import Searches

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class _Mode(TorchDispatchMode):
    """Hands each call to the searches, and returns its real result."""

    supports_higher_order_operators = True

    def __init__(self, searches: Searches) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._searches = searches
        self._pid = os.getpid()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else torch.compile would run the script's compiled code eagerly

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's way imports the compiler, which takes seconds; `set_eval_frame` does not

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        dynamo = torch._C._dynamo.eval_frame.set_eval_frame(None)
        try:
            if os.getpid() != self._pid:  # a data loader's forked worker
                return func(*args, **(kwargs or {}))
            if not isinstance(func, torch._ops.OpOverload):
                self._searches.tally.skip(str(func), "runs other operators out of sight")
                self._searches.tally.unseen[f"the inside of {func}"] = None
                return func(*args, **(kwargs or {}))
            call = Call(func, args, kwargs or {})
            if call.traits.is_composite and not types:
                with self:
                    return func._op_dk(_COMPOSITE, *call.args, **call.kwargs)
            return self._searches.run(call)
        finally:
            torch._C._dynamo.eval_frame.set_eval_frame(dynamo)


class Watcher:
    """Inside `watching`, every call and every result of the code goes to the searches."""

    def __init__(self, searches: Searches) -> None:
        self._searches = searches
        self._places = searches.places
        self._is_compiling = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._places.before_module = self._before_module
        self._places.after_module = self._after_module
        self._places.before_optimizer = self._before_optimizer
        with ExitStack() as stack:
            self._places.start()
            stack.callback(self._places.stop)
            stack.enter_context(
                patch.object(torch.autograd, "backward", self._backward(torch.autograd.backward))
            )
            stack.enter_context(
                patch.object(torch._tensor_str, "_str", self._printing(torch._tensor_str._str))
            )
            stack.enter_context(
                patch.object(threading.Thread, "start", self._starting(threading.Thread.start))
            )
            if self._searches.compile_check:
                stack.enter_context(patch.object(torch, "compile", self._marking_region))
            stack.enter_context(self._in_this_thread())
            yield

    @contextmanager
    def _in_this_thread(self) -> Iterator[None]:
        settings = self._searches.options.host.settings
        with ExitStack() as stack:
            if dtype := settings.get(AUTOCAST):
                # Its cache of cast weights would outlive the optimizer's steps.
                autocast = torch.autocast(
                    settings.device_type, getattr(torch, str(dtype)), cache_enabled=False
                )
                stack.enter_context(autocast)
            stack.enter_context(_Mode(self._searches))
            yield

    def _starting(self, start: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
        """Python's threads do not inherit a dispatch mode, so each one that the code starts gets its own."""

        def start_watched(thread: threading.Thread) -> None:
            if torch._C._len_torch_dispatch_stack():
                thread.run = self._in_this_thread()(thread.run)  # type: ignore[method-assign]
            start(thread)

        return start_watched

    def _backward(self, backward: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(backward)
        def watched_backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            self._searches.reaches(tensors, "the loss", is_final=True)
            settings = self._searches.options.host.settings
            with ExitStack() as stack:
                if settings.get(AUTOCAST):  # autocast is meant for the forward pass alone
                    stack.enter_context(torch.autocast(settings.device_type, enabled=False))
                backward(tensors, *args, **kwargs)
            if not self._places.in_backward:
                self._places.backward_done()

        return watched_backward

    def _printing(self, text_of: Callable[..., str]) -> Callable[..., str]:
        def watched_text(tensor: torch.Tensor, **options: Any) -> str:
            self._searches.reaches(tensor, "a tensor that is printed")
            return text_of(tensor, **options)

        return watched_text

    def _marking_region(self, function: Any = None, **options: Any) -> Any:
        """Stands in for torch.compile, so that the script runs eagerly and its compiled parts are known."""
        if function is None:
            return self._marking_region
        if isinstance(function, torch.nn.Module):
            return function

        @functools.wraps(function)
        def region(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and self._places.locate().place.module is None:
                self._check_compiled(function, args, kwargs)
            return function(*args, **kwargs)

        return region

    def _check_compiled(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._is_compiling or self._places.in_backward:
            return
        self._is_compiling = True
        try:
            with _disable_current_modes():
                self._searches.check_compiled(function, args, kwargs)
        finally:
            self._is_compiling = False

    def _is_outermost(self, call: ModuleCall) -> bool:
        """Whether it is the outermost of the modules that are checked."""
        selects = self._searches.options.selects_module
        return selects(call.name) and (call.outer_name is None or not selects(call.outer_name))

    def _before_module(self, call: ModuleCall) -> None:
        if self._searches.compile_check and self._is_outermost(call):
            self._check_compiled(call.module, call.args, call.kwargs)

    def _after_module(self, call: ModuleCall, result: object) -> None:
        if (call.outer_name is None or self._is_outermost(call)) and not self._places.in_backward:
            what = f"the output of {call.name or type(call.module).__name__}"
            self._searches.reaches(result, what, is_module_output=True)

    def _before_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self._searches.gradients_reach(
            weight for group in optimizer.param_groups for weight in group["params"]
        )
