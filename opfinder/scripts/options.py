"""What to check in a script, and on which of its targets it runs."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from opfinder.errors import UsageError
from opfinder.runtime.options import Names, split_names
from opfinder.runtime.settings import AUTOCAST, COMPILE, PRECISION
from opfinder.runtime.targets import Target, parse_targets

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])(i?))?B?", re.IGNORECASE)
_STEPS = re.compile(r"([0-9]{1,15})(?:(-)([0-9]{1,15})?)?")


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """The targets, and the part of the script whose calls are run again."""

    targets: tuple[Target, ...]  # one or two, as the user named them
    modules: tuple[str, ...] = ()
    steps: tuple[range, ...] = ()
    nan_only: bool = False
    memory: int | None = None  # the bytes that replays may take; None for half of what is free
    pure: tuple[str, ...] = ()  # patterns of custom operators that may be run again

    @property
    def host(self) -> Target:
        """The target that the script runs on: the narrower one, since only a real run shows its casts."""
        return min(self.targets, key=_width_and_compiling)

    @property
    def other(self) -> Target | None:
        """The target on which the calls are run again."""
        return next((target for target in self.targets if target is not self.host), None)

    @property
    def backend(self) -> str | None:
        """The backend of `torch.compile` that a target asks for."""
        backends = (target.settings.get(COMPILE) for target in self.targets)
        return next((str(backend) for backend in backends if backend), None)

    def selects_step(self, step: int) -> bool:
        """Whether a step is one of those that were named."""
        return not self.steps or any(step in steps for steps in self.steps)

    def selects_module(self, module: str | None) -> bool:
        """Whether a module is one of those that were named, or lies within one."""
        if not self.modules:
            return True
        return module is not None and any(
            fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*") for pattern in self.modules
        )


def _width_and_compiling(target: Target) -> tuple[int, bool]:
    settings = target.settings
    width = 0 if settings.get(AUTOCAST) else 2 if settings.get(PRECISION) == "float64" else 1
    return width, bool(settings.get(COMPILE))


def parse_check_options(
    devices: Names | None = None,
    modules: Names = (),
    steps: Names | int = (),
    nan_only: bool = False,
    memory: str | int | None = None,
    pure: Names = (),
) -> CheckOptions:
    """Takes the arguments of `opfinder.run_script`. Raises UsageError."""
    targets = parse_targets("cpu" if devices is None else devices)
    _check_pair(targets, nan_only)
    return CheckOptions(
        targets=targets,
        modules=tuple(split_names(modules)),
        steps=tuple(map(_parse_steps, split_names(str(steps) if isinstance(steps, int) else steps))),
        nan_only=nan_only,
        memory=None if memory is None else _parse_size(str(memory)),
        pure=tuple(split_names(pure)),
    )


def _check_pair(targets: Sequence[Target], nan_only: bool) -> None:
    if len(targets) > 2:
        raise UsageError("a script takes one target or two; name two, and run it again for the others")
    if nan_only and len(targets) > 1:
        raise UsageError("--nan-only compares nothing; name one target")
    for setting in (AUTOCAST, COMPILE):
        if len(targets) == 2 and all(target.settings.get(setting) for target in targets):
            raise UsageError(f"both targets have +{setting.name}; compare each with one that has not")


def _parse_steps(text: str) -> range:
    match = _STEPS.fullmatch(text.replace("\N{EN DASH}", "-").replace(" ", ""))
    if match:
        first, dash, last = match.groups()
        stop = int(last) + 1 if last else sys.maxsize if dash else int(first) + 1
        if steps := range(int(first), stop):
            return steps
    raise UsageError(f"--steps {text} is not understood; write 300, 10-20 or 300-, counted from 0")


def _parse_size(text: str) -> int:
    if match := _SIZE.fullmatch(text.strip()):
        number, unit, is_binary = match.groups()
        power = "KMGT".index(unit.upper()) + 1 if unit else 0
        if (size := int(float(number) * (1024 if is_binary else 1000) ** power)) >= 10**6:
            return size
    raise UsageError(f"--memory {text} is not a size of 1MB or more; write 500MB or 4GB")
