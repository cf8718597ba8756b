"""Knows, at each call, the module and the line that make it, the phase and the step."""

from __future__ import annotations

import inspect
import os
import sysconfig
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from opfinder.scripts.results import Phase, Place
from opfinder.scripts.worker.calls import Call

_HIDDEN_FOLDERS = tuple(
    os.path.join(folder, "") for folder in (Path(torch.__file__).parent, Path(__file__).parents[2])
)
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_MOST_NODES = 200_000  # of the autograd graphs of one step


class Location(NamedTuple):
    """A call's place, and what else is known only while it runs."""

    place: Place
    phase: Phase
    node: str | None
    instruction: tuple[object, int] | None  # the calls that one Python operation makes share it


class ModuleCall(NamedTuple):
    """A module, and the arguments of a call of it."""

    module: torch.nn.Module
    name: str
    outer_name: str | None  # of the module that calls it
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.modules: list[tuple[str, str]] = []  # name and type, the outermost first
        self.names: dict[int, str] = {}  # within the outermost module, by id
        self.optimizer_depth = 0


class Places:
    """Follows module calls and optimizers between `start` and `stop`.

    A step ends with an optimizer's step. In a script that has no optimizer, it ends when an outermost
    module is called again, or when forward calls follow a backward pass.
    """

    def __init__(self) -> None:
        self.step = 0
        self.roots: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self.before_module: Callable[[ModuleCall], None] = lambda _: None
        self.after_module: Callable[[ModuleCall, object], None] = lambda *_: None
        self.before_optimizer: Callable[[torch.optim.Optimizer], None] = lambda _: None
        self.after_step: Callable[[], None] = lambda: None
        self._thread = _ThreadState()
        self._patches = ExitStack()
        self._has_optimizer = False
        self._roots_of_step: set[int] = set()
        self._forward_places: dict[int, Place] = {}  # by the sequence number of the autograd node
        self._older_forward_places: dict[int, Place] = {}

    def start(self) -> None:
        call_module: Callable[..., Any] = torch.nn.Module._call_impl
        add_group = torch.optim.Optimizer.add_param_group

        def call_and_follow(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return call_module(module, *args, **kwargs)
            # Inside compiled code, Dynamo would compile the functions that we call.
            dynamo = torch._C._dynamo.eval_frame.set_eval_frame(None)
            torch._C._dynamo.eval_frame.set_eval_frame(dynamo)
            if dynamo:
                return call_module(module, *args, **kwargs)
            call = self._enter(module, args, kwargs)
            try:
                result = call_module(module, *args, **kwargs)
            finally:
                self._thread.modules.pop()
            self.after_module(call, result)
            return result

        def add_group_and_notice(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
            self._has_optimizer = True
            add_group(optimizer, group)

        self._patches.enter_context(patch.object(torch.nn.Module, "_call_impl", call_and_follow))
        self._patches.enter_context(
            patch.object(torch.optim.Optimizer, "add_param_group", add_group_and_notice)
        )
        self._patches.enter_context(register_optimizer_step_pre_hook(self._enter_optimizer))
        self._patches.enter_context(register_optimizer_step_post_hook(self._leave_optimizer))

    def stop(self) -> None:
        self._patches.close()

    @property
    def has_modules(self) -> bool:
        """Whether this step has called a module."""
        return bool(self._roots_of_step)

    @property
    def in_backward(self) -> bool:
        return torch._C._current_autograd_node() is not None

    def backward_done(self) -> None:
        """Ends the step of a script that has neither modules nor an optimizer."""
        if not self._has_optimizer and not self._roots_of_step:
            self._next_step()

    def remember(self, call: Call) -> None:
        """Keeps the place of a forward call for its backward calls. Autograd has just made its node."""
        number = torch._C._autograd._get_sequence_nr() - 1
        if number not in self._forward_places and any(tensor.requires_grad for tensor in call.tensors):
            if len(self._forward_places) >= _MOST_NODES:
                self._forget_older_places()
            self._forward_places[number] = self.locate().place

    def locate(self) -> Location:
        """Where the call that is running was made."""
        place, instruction = self._place_on_stack()
        node = torch._C._current_autograd_node()
        if node is None:
            # An optimizer such as LBFGS runs the model inside its step.
            in_optimizer = self._thread.optimizer_depth and not self._thread.modules
            return Location(place, "optimizer" if in_optimizer else "forward", None, instruction)
        if not torch.is_grad_enabled() or place.module is None:  # else a checkpoint is computed again
            number = node._sequence_nr()
            place = self._forward_places.get(number) or self._older_forward_places.get(number) or place
        return Location(place, "backward", node.name(), None)

    def _place_on_stack(self) -> tuple[Place, tuple[object, int] | None]:
        module, module_type = self._thread.modules[-1] if self._thread.modules else (None, None)
        frame = inspect.currentframe()
        instruction = None
        library: tuple[str | None, int | None] = (None, None)
        while frame:
            path = frame.f_code.co_filename
            owner = _owner_of(path)
            if owner != "hidden":
                instruction = instruction or (frame.f_code, frame.f_lasti)
                if owner == "user":
                    return Place(module, module_type, path, frame.f_lineno, *library), instruction
                library = library if library[0] else (path, frame.f_lineno)
            frame = frame.f_back
        return Place(module, module_type, *library), instruction

    def _enter(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModuleCall:
        thread = self._thread
        outer_name = thread.modules[-1][0] if thread.modules else None
        if outer_name is None and not (self.in_backward and id(module) in thread.names):
            thread.names = {id(inner): name for name, inner in module.named_modules()}
            if id(module) in self._roots_of_step and not self._has_optimizer:
                self._next_step()
            self.roots[id(module)] = module
            self._roots_of_step.add(id(module))
        # One that is made on the spot, or kept in a plain list, counts as a part of its caller.
        name = thread.names.get(id(module), outer_name or "")
        call = ModuleCall(module, name, outer_name, args, kwargs)
        self.before_module(call)
        thread.modules.append((name, type(module).__name__))
        return call

    def _enter_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._has_optimizer = True
            self._thread.optimizer_depth += 1
            self.before_optimizer(optimizer)

    def _leave_optimizer(self, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._thread.optimizer_depth -= 1
            if not self._thread.optimizer_depth:
                self._next_step()

    def _next_step(self) -> None:
        self.after_step()
        self.step += 1
        self._roots_of_step.clear()
        self._forget_older_places()

    def _forget_older_places(self) -> None:
        self._older_forward_places, self._forward_places = self._forward_places, {}


@cache
def _owner_of(path: str) -> Literal["hidden", "library", "user"]:
    if path.startswith(_HIDDEN_FOLDERS) or path.startswith(("<frozen", "<string>", "<eval_with_key")):
        return "hidden"
    if not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts):
        return "library"
    return "hidden" if path.startswith(_STANDARD_LIBRARY) else "user"
