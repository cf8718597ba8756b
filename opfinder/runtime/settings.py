"""The settings of a target, such as `+threads=1`. One row of `SETTINGS` holds all that is known of each.

Workers import this module too. Only `apply` may touch torch, and it imports it when it is called.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Final, NewType

from opfinder.aten.dtypes import find_dtype
from opfinder.errors import UsageError

if TYPE_CHECKING:
    from typing import TypeAlias

    from opfinder.model import TraitKind
    from opfinder.runtime.protocol import Environment

SettingName = NewType("SettingName", str)
SettingValue: TypeAlias = "bool | int | str"

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Setting:
    """Something that a running worker can change between two programs."""

    name: SettingName  # also the kind of the cause that blames it
    help: str  # how `--help` shows it
    device: str | None  # the only type of device that takes it; None for any
    parse: Callable[[str, str], SettingValue]  # from its name and the user's text; raises UsageError
    # What an experiment sets it to, to see whether a difference goes away, and the words for that.
    plainest: SettingValue | None  # None leaves the setting out
    when_plainest: str
    summary: str
    # For a setting that is state of the process:
    apply: Callable[[SettingValue], AbstractContextManager[object]] = nullcontext  # around a program
    reproduce: Callable[[SettingValue], tuple[str, ...]] = lambda _: ()  # the same, in plain torch
    undo: Callable[[Environment], tuple[str, ...]] = lambda _: ()  # the lines that put back the default
    # For one that changes the program, templates of the code around its function and its float operands:
    wraps: str | None = None
    converts: str | None = None
    changes_dtype: bool = False  # of results, which are then compared in the narrower one
    lowers_precision: bool = False  # then it explains how results differ, and no reference runs under it
    trait: TraitKind | None = None  # marks the line of a kernel that obeys it
    reported: Callable[[Environment, SettingValue], Environment] | None = None  # if the report shows it

    def applies_to(self, device_type: str) -> bool:
        """Whether a target on `cpu`, `cuda` or the like takes this setting."""
        return self.device in (None, device_type)

    @property
    def changes_program(self) -> bool:
        """Whether it changes what is computed, and not only how the same operators run."""
        return bool(self.wraps or self.converts)


def _parse_switch(name: str, text: str) -> bool:
    if text.lower() not in ("on", "off"):
        raise UsageError(f"+{name}={text} is not understood; use +{name}=on or +{name}=off")
    return text.lower() == "on"


def _parse_thread_count(name: str, text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,4}", text) and 1 <= int(text) <= _MOST_THREADS):
        raise UsageError(f"+{name}={text} is not a count from 1 to {_MOST_THREADS}; try +{name}=1")
    return int(text)


def _dtype_parser(*allowed: str) -> Callable[[str, str], str]:
    def parse(name: str, text: str) -> str:
        dtype = find_dtype(text)
        if not dtype or dtype.name not in allowed:
            choices = " or ".join(f"+{name}={one}" for one in allowed)
            raise UsageError(f"+{name}={text} is not understood; use {choices}")
        return dtype.name

    return parse


def _parse_backend(name: str, text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise UsageError(f"+{name}={text} names no backend of torch.compile; try +{name}=inductor")
    return text


@contextmanager
def _default_dtype(dtype: SettingValue) -> Iterator[None]:
    import torch

    with ExitStack() as restore:
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(getattr(torch, str(dtype)))
        yield


@contextmanager
def _thread_count(count: SettingValue) -> Iterator[None]:
    import torch

    with ExitStack() as restore:
        if count != torch.get_num_threads():
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(int(count))
        yield


def _set_flag(owner: object, name: str, value: object) -> None:
    """Sets a flag of `torch.backends`, even after an import of PyTorch's test helpers has frozen them."""
    import torch

    with torch.backends.__allow_nonbracketed_mutation():
        setattr(owner, name, value)


@contextmanager
def _mkldnn(on: SettingValue) -> Iterator[None]:
    import torch

    with ExitStack() as restore:
        restore.callback(_set_flag, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        _set_flag(torch.backends.mkldnn, "enabled", bool(on))
        yield


@contextmanager
def _tf32(on: SettingValue) -> Iterator[None]:
    """Newer releases have a second set of switches. Reading an old one fails once the two disagree."""
    import torch

    backends = torch.backends
    has_precisions = hasattr(backends, "fp32_precision")
    owners = attrgetter("cuda.matmul", "cudnn.conv", "cudnn.rnn")(backends) if has_precisions else ()
    # `set_float32_matmul_precision` sets the CPU's switch too, and its getter checks that one as well.
    on_cpu = (attrgetter("mkldnn.matmul")(backends),) if has_precisions else ()
    with ExitStack() as restore:
        for owner in (*owners, *on_cpu):
            restore.callback(_set_flag, owner, "fp32_precision", owner.fp32_precision)
        with suppress(RuntimeError):  # `allow_tf32` alone cannot bring "medium" back
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        for old in (backends.cuda.matmul, backends.cudnn):
            with suppress(RuntimeError):
                restore.callback(_set_flag, old, "allow_tf32", old.allow_tf32)
            _set_flag(old, "allow_tf32", bool(on))
        for owner in owners:
            _set_flag(owner, "fp32_precision", "tf32" if on else "ieee")
        for owner in on_cpu:
            _set_flag(owner, "fp32_precision", "ieee")
        yield


THREADS: Final = Setting(
    name=SettingName("threads"),
    help="+threads=N",
    device="cpu",
    parse=_parse_thread_count,
    apply=_thread_count,
    reproduce=lambda count: (f"torch.set_num_threads({count})",),
    undo=lambda default: (f"torch.set_num_threads({default.threads})",),
    plainest=1,
    when_plainest="at one thread",
    summary="thread count",
    trait="parallel",
    reported=lambda default, count: replace(default, threads=int(count)),
)
MKLDNN: Final = Setting(
    name=SettingName("mkldnn"),
    help="+mkldnn=off",
    device="cpu",
    parse=_parse_switch,
    apply=_mkldnn,
    reproduce=lambda on: (f"torch.backends.mkldnn.enabled = {on}",),
    undo=lambda _: ("torch.backends.mkldnn.enabled = True",),
    plainest=False,
    when_plainest="with oneDNN (mkldnn) off",
    summary="oneDNN",
    reported=lambda default, on: replace(default, mkldnn=default.mkldnn and bool(on)),
)
TF32: Final = Setting(
    name=SettingName("tf32"),
    help="+tf32=on",
    device="cuda",
    parse=_parse_switch,
    apply=_tf32,
    reproduce=lambda on: (f"torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {on}",),
    undo=lambda _: (
        "torch.backends.cuda.matmul.allow_tf32 = False",
        "torch.backends.cudnn.allow_tf32 = True",
    ),
    plainest=False,
    when_plainest="with TF32 off",
    summary="TF32",
    lowers_precision=True,
    trait="tf32",
)
COMPILE: Final = Setting(
    name=SettingName("compile"),
    help="+compile=inductor",
    device=None,
    parse=_parse_backend,
    plainest=None,
    when_plainest="without torch.compile",
    summary="torch.compile",
    wraps='torch.compile({function}, backend="{value}")',
)
AUTOCAST: Final = Setting(
    name=SettingName("autocast"),
    help="+autocast=bfloat16",
    device=None,
    parse=_dtype_parser("bfloat16", "float16"),
    plainest=None,
    when_plainest="without autocast",
    summary="autocast",
    wraps='torch.autocast("{device}", torch.{value})({function})',
    changes_dtype=True,
    lowers_precision=True,
)
PRECISION: Final = Setting(
    name=SettingName("precision"),
    help="+precision=float64",
    device=None,
    parse=_dtype_parser("float64", "float32"),
    plainest=None,
    when_plainest="in the inputs' own dtype",
    summary="precision",
    apply=_default_dtype,
    reproduce=lambda dtype: (f"torch.set_default_dtype(torch.{dtype})",),
    undo=lambda _: ("torch.set_default_dtype(torch.float32)",),
    converts="{operand}.to(torch.{value})",
    changes_dtype=True,
)
# In the order in which they are applied, and tried as a cause.
SETTINGS: Final[dict[str, Setting]] = {
    setting.name: setting for setting in (THREADS, MKLDNN, TF32, COMPILE, AUTOCAST, PRECISION)
}


@dataclass(frozen=True)
class Settings:
    """The device of a program, and the values of its settings. One with no value is at torch's default."""

    device: str = "cpu"
    values: Mapping[str, SettingValue] = field(default_factory=dict)

    @property
    def device_type(self) -> str:
        """`cuda` for `cuda:1`."""
        return self.device.partition(":")[0]

    def items(self) -> list[tuple[Setting, SettingValue]]:
        """The settings that have a value, in the order of `SETTINGS`."""
        return [(setting, self.values[name]) for name, setting in SETTINGS.items() if name in self.values]

    def get(self, setting: Setting) -> SettingValue | None:
        """A setting's value; None if it is at torch's default."""
        return self.values.get(setting.name)

    def with_value(self, setting: Setting, value: SettingValue | None) -> Settings:
        """These settings, with one set to `value`, or left out for None."""
        if value is None:
            return self.without(setting)
        return Settings(self.device, {**self.values, setting.name: value})

    def without(self, setting: Setting) -> Settings:
        """These settings, with one left at torch's default."""
        return Settings(self.device, {name: v for name, v in self.values.items() if name != setting.name})

    def for_reference(self) -> Settings:
        """The settings under which the CPU computes the same program in the highest precision."""
        kept: dict[str, SettingValue] = {
            setting.name: value
            for setting, value in self.of_process().items()
            if setting.applies_to("cpu") and not setting.lowers_precision
        }
        return Settings("cpu", kept)

    def of_process(self) -> Settings:
        """These settings, without those that change the program."""
        return Settings(self.device, {s.name: value for s, value in self.items() if not s.changes_program})

    def reported(self, default: Environment) -> Environment:
        """A worker's environment as it is under these settings."""
        environment = default
        for setting, value in self.items():
            if setting.reported:
                environment = setting.reported(environment, value)
        return environment

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Runs a block under these settings, in a worker."""
        with ExitStack() as stack:
            for setting, value in self.items():
                stack.enter_context(setting.apply(value))
            yield
