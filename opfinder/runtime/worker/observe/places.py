"""Knows, at each call, the module and the line that make it, the phase and the step."""

from __future__ import annotations

import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from opfinder.runtime.places import CallSite, Phase, Place
from opfinder.runtime.worker.observe.hiding import intercepted
from opfinder.runtime.worker.observe.modules import ModuleCall, ModuleTracker

OUR_FOLDER = os.path.join(Path(__file__).parents[3], "")
_HIDDEN = (os.path.join(Path(torch.__file__).parent, ""), OUR_FOLDER, "<frozen", "<eval_with_key")
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_MOST_NODES = 200_000  # of the autograd graphs of one step

Instruction = tuple[CodeType, int]  # the calls that one Python operation makes share it
_place = lru_cache(maxsize=2**14)(Place)


class Stamp(NamedTuple):
    """A call's operator, place and time. Every call gets one, so it is lighter than a CallSite."""

    op: str
    place: Place
    phase: Phase
    step: int
    number: int
    node: str | None = None
    instruction: Instruction | None = None

    def site(self, device: str = "cpu", dtype: str = "") -> CallSite:
        """The call as a log or a report holds it."""
        return CallSite(
            **vars(self.place),
            op=self.op,
            phase=self.phase,
            step=self.step,
            call=self.number,
            node=self.node,
            device=device,
            dtype=dtype,
        )

    def site_of(self, tensor: torch.Tensor) -> CallSite:
        """The call, with the device and dtype of one of its tensors."""
        return self.site(tensor.device.type, str(tensor.dtype).removeprefix("torch."))


class _ThreadState(threading.local):
    optimizer_depth = 0
    given_place: Place | None = None


class Places:
    """Follows modules and optimizers inside `following`.

    A step ends with an optimizer's step, or where a gradient scaler skips that. In a program that has no
    optimizer, it ends when an outermost module is called again, or when forward calls follow a backward pass.
    """

    def __init__(self) -> None:
        self.step = 0
        self.calls = 0  # whoever sees the calls counts them
        self.modules = ModuleTracker(self._call_module)
        self.around_module: Callable[[ModuleCall, Callable[[], Any]], Any] = lambda _, proceed: proceed()
        self.before_optimizer: Callable[[torch.optim.Optimizer], None] = lambda _: None
        self.after_step: Callable[[], None] = lambda: None
        self.has_optimizer = False
        self._thread = _ThreadState()
        self._step_at_last_update = 0
        self._roots_of_step: set[int] = set()
        self._forward_calls: dict[int, Stamp] = {}  # by the sequence number of the autograd node
        self._older_forward_calls: dict[int, Stamp] = {}

    @contextmanager
    def following(self) -> Iterator[None]:
        """Installs the hooks for the length of the block."""
        with (
            self.modules.tracking(),
            intercepted(torch.optim.Optimizer, "add_param_group", self._add_group),
            register_optimizer_step_pre_hook(self._enter_optimizer),
            register_optimizer_step_post_hook(self._leave_optimizer),
        ):
            yield

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Gives the forward calls of the block this place, as when a captured graph runs them."""
        outer, self._thread.given_place = self._thread.given_place, place
        try:
            yield
        finally:
            self._thread.given_place = outer

    @property
    def has_modules(self) -> bool:
        """Whether this step has called a module."""
        return bool(self._roots_of_step)

    @property
    def in_backward(self) -> bool:
        """Whether autograd is running a node in this thread."""
        return torch._C._current_autograd_node() is not None

    def backward_done(self) -> None:
        """Ends the step of a program that has neither modules nor an optimizer."""
        if not self.has_optimizer and not self._roots_of_step:
            self._next_step()

    def scaler_updated(self) -> None:
        """Ends a step whose optimizer a gradient scaler has skipped."""
        if self.step == self._step_at_last_update:
            self._next_step()
        self._step_at_last_update = self.step

    def stamp(self, op: str) -> Stamp:
        """The place and time of the call that is running."""
        if given := self._thread.given_place:
            return Stamp(op, given, "forward", self.step, self.calls)
        node, module = torch._C._current_autograd_node(), self.modules.current
        is_recomputed = module and torch.is_grad_enabled()  # as a checkpoint does
        if node is not None and not is_recomputed and (forward := self.forward_call(node)):
            return Stamp(op, forward.place, "backward", self.step, self.calls, node.name())
        place, instruction = place_of(_frames(sys._getframe(1)), module)
        if node is not None:
            return Stamp(op, place, "backward", self.step, self.calls, node.name())
        # An optimizer such as LBFGS runs the model inside its step.
        phase: Phase = "optimizer" if self._thread.optimizer_depth and not module else "forward"
        return Stamp(op, place, phase, self.step, self.calls, None, instruction)

    def remember(self, stamp: Stamp, tensors: Iterable[torch.Tensor]) -> None:
        """Keeps a forward call for its backward calls. Autograd has just made its node."""
        number = torch._C._autograd._get_sequence_nr() - 1
        if number not in self._forward_calls and any(tensor.requires_grad for tensor in tensors):
            if len(self._forward_calls) >= _MOST_NODES:
                self._forget_older_calls()
            self._forward_calls[number] = stamp

    def forward_call(self, node: Any) -> Stamp | None:
        """The call that made an autograd node, in this step or the one before."""
        number = node._sequence_nr()
        return self._forward_calls.get(number) or self._older_forward_calls.get(number)

    def _call_module(self, call: ModuleCall, proceed: Callable[[], Any]) -> Any:
        if call.outer is None and not self.in_backward:
            if id(call.module) in self._roots_of_step and not self.has_optimizer:
                self._next_step()
            self._roots_of_step.add(id(call.module))
        return self.around_module(call, proceed)

    def _add_group(self, proceed: Callable[[], None], *_: object, **__: object) -> None:
        self.has_optimizer = True
        proceed()

    def _enter_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self.has_optimizer = True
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
        self._forget_older_calls()

    def _forget_older_calls(self) -> None:
        self._older_forward_calls, self._forward_calls = self._forward_calls, {}


Frame = tuple[str, int, "Instruction | None"]  # a file, a line in it, and what runs there


def _frames(frame: FrameType | None) -> list[Frame]:
    """The innermost frame of a library, if there is one, and that of the user's own code."""
    found: list[Frame] = []
    while frame:
        code = frame.f_code
        owner = owner_of(code.co_filename)
        if owner == "user" or (owner == "library" and not found):
            found.append((code.co_filename, frame.f_lineno, (code, frame.f_lasti)))
            if owner == "user":
                break
        frame = frame.f_back
    return found


def place_of(frames: Iterable[Frame], module: ModuleCall | None) -> tuple[Place, Instruction | None]:
    """The place of a stack, given from its innermost frame outwards, and the nearest instruction in it."""
    names = (module.name, type(module.module).__name__) if module else (None, None)
    library: tuple[str | None, int | None] = (None, None)
    nearest = None
    for path, line, instruction in frames:
        owner = owner_of(path)
        if owner == "user":
            return _place(*names, path, line, *library), nearest or instruction
        if owner == "library" and not library[0]:
            library, nearest = (path, line), instruction
    return _place(*names, *library), nearest


@cache
def owner_of(path: str) -> Literal["hidden", "library", "user"]:
    """Whose code a file is. torch, Python's own library and opfinder are hidden."""
    if path.startswith(_HIDDEN) or path == "<string>":
        return "hidden"
    if not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts):
        return "library"
    return "hidden" if path.startswith(_STANDARD_LIBRARY) else "user"
