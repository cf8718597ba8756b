"""`opfinder.used_by`: the operators that a script calls, sorted by what a backend has for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import IO, Literal, NamedTuple, get_args

from opfinder.api import Finder
from opfinder.aten.dispatch_keys import is_device, named_devices
from opfinder.aten.names import OpName
from opfinder.errors import UsageError
from opfinder.model import Source, Support, SupportKind
from opfinder.resolve.layers.device_dtypes import lacking_dtypes
from opfinder.resolve.layers.support import has_its_kernels_here
from opfinder.scripts.api import run_script
from opfinder.scripts.job import JobForm
from opfinder.scripts.results import Ending

_NO_TENSOR_WORK = ("profiler", "prim")


class UsedOperator(NamedTuple):
    """An operator of the script, and how the device serves it."""

    support: Support
    calls: int


@dataclass(frozen=True, kw_only=True)
class BackendNeeds:
    """What a script needs of a backend."""

    script: str
    device: str
    source: Source
    operators: tuple[UsedOperator, ...]  # by kind, and then the most frequent first
    notes: tuple[str, ...] = ()
    ending: Ending | None = None  # why the script did not run to its end
    lacking_dtypes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the operators given each
    unseen: tuple[str, ...] = ()  # work of the script whose operators are not listed

    @property
    def to_implement(self) -> tuple[str, ...]:
        """The operators without which it fails in eager mode, the most needed first."""
        calls: Counter[str] = Counter()
        for used in self.operators:
            if used.support.kind in ("decomposition", "missing"):
                calls.update(dict.fromkeys(used.support.needs, used.calls))
        return tuple(op for op, _ in calls.most_common())

    @property
    def verdict(self) -> Literal["lacking", "incomplete", "served"]:
        """`served` only if the whole script was seen, and the device has all that it used."""
        if self.to_implement or self.lacking_dtypes:
            return "lacking"
        takes_another_way = any(used.support.kind == "cpu only" for used in self.operators)
        if self.ending or self.unseen or takes_another_way or not self.operators:
            return "incomplete"
        return "served"


def used_by(
    script: str | PathLike[str],
    device: str,
    arguments: Sequence[str] = (),
    *,
    form: JobForm = "script",
    output: IO[bytes] | int | None = None,
    finder: Finder | None = None,
) -> BackendNeeds:
    """Runs a script on the CPU, with your rights, and looks up each operator that it called for `device`."""
    finder = finder or Finder()
    named = named_devices([device])
    if len(named) != 1 or not is_device(named[0]):
        raise UsageError(f"{device} is no backend; name one, such as mps, xpu or privateuse1")
    [key] = named
    run = run_script(script, arguments, form=form, nan_only=True, explain=False, output=output, finder=finder)
    used = [
        UsedOperator(finder.support(op, key), calls)
        for op, calls in run.operators.items()
        if OpName.parse(op).namespace not in _NO_TENSOR_WORK
    ]
    by_dtype: dict[str, tuple[str, ...]] = {}
    for op, dtypes in run.dtypes.items():
        for dtype in lacking_dtypes(key, finder.source.version, dtypes):
            by_dtype[dtype] = (*by_dtype.get(dtype, ()), op)
    notes = []
    if not has_its_kernels_here(key, bool(finder.source.extras)):
        notes.append(
            f"most kernels for {key.upper()} are outside PyTorch's tree; add their source with --extra DIR"
        )
    ran = run.targets[0].environment
    if ran and not ran.torch.startswith(finder.source.version.partition("+")[0].removesuffix("a0")):
        notes.append(f"it ran on torch {ran.torch}, and the kernels are those of {finder.source.version}")
    return BackendNeeds(
        script=run.script,
        device=key,
        source=finder.source,
        operators=tuple(sorted(used, key=lambda one: get_args(SupportKind).index(one.support.kind))),
        notes=tuple(notes),
        ending=run.ending,
        lacking_dtypes=by_dtype,
        unseen=run.unseen,
    )
