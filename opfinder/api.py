"""The Python API for lookups. The commands print what these return."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.aten.dispatch_keys import DEFAULT_DEVICES, is_device, layer_of_key, named_devices
from opfinder.aten.dtypes import DTYPES, find_dtype
from opfinder.aten.names import OpName
from opfinder.aten.python_api import NICKNAMES, TENSOR_NAMESPACE, operator_of
from opfinder.errors import NotFoundError, UsageError
from opfinder.model import Affected, Answer, Node, Operator, Support
from opfinder.resolve.operators import describe
from opfinder.resolve.queries.operator_lookup import find_operator
from opfinder.resolve.queries.query import as_report, read_report
from opfinder.resolve.resolver import Request, Resolver
from opfinder.sources.choice import for_torch
from opfinder.sources.wheel import torch_at
from opfinder.support.pasted import ordinary, pasted_code, plain, unwrapped, within_limit
from opfinder.workspace.snapshot import Progress, Workspace, open_choice, open_workspace

if TYPE_CHECKING:
    from opfinder.excerpts.listing import Listing
    from opfinder.resolve.coverage import Coverage


class Finder:
    """Answers from one snapshot of a PyTorch source. Keep it for many queries; make another to see edits."""

    def __init__(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        extra: Sequence[str | os.PathLike[str]] = (),
        progress: Progress | None = None,
    ) -> None:
        self._answer_from(open_workspace(source, [Path(folder) for folder in extra], progress))

    def for_interpreter(self, python: str | None) -> Finder:
        """A finder for the torch that another Python runs. A source that the user chose stays."""
        if not python:
            return self
        import shutil  # it brings three compression libraries, which a lookup does without

        if not (command := shutil.which(os.path.expanduser(python))):
            return self
        folder = Path(command).absolute().parent
        if not (torch := torch_at(folder.parent) or torch_at(folder)):
            return self
        other = copy(self)
        if self.workspace.choice.is_named:
            other.workspace = copy(self.workspace)
            other.workspace.torch = torch  # which its notices speak of
        else:
            other._answer_from(open_choice(for_torch(torch), self.source.extras, torch))
        return other

    def _answer_from(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.source = self.workspace.source
        self._resolver = Resolver(self.workspace)
        self._graph = self._resolver.graph

    @property
    def notices(self) -> list[str]:
        """What to know before trusting an answer, such as another torch being installed."""
        return self.workspace.notices

    def where(
        self,
        query: str,
        devices: Sequence[str] = DEFAULT_DEVICES,
        *,
        backward: bool = False,
        complete: bool = True,
        dtype: str | None = None,
        why: bool = False,
        layers: bool = False,
    ) -> Answer:
        """Where a call is implemented, for tensors of `dtype` or else float32.

        `complete=False` is faster, and leaves out the unlikely branches. `why` adds what decided the ranking,
        and `layers` all that a call passes on its way to the kernel.
        """
        named = self._devices(devices)
        # That takes further searches, which the usual lookups do without.
        checks_support = named not in (DEFAULT_DEVICES, ("cpu",))
        request = Request(named, backward, complete, _dtype_name(dtype), why, layers, checks_support)
        return self._resolver.where(query, request)

    def code(self, answer: Answer, *, most_lines: int | None = 120, dtype: str | None = None) -> Listing:
        """The lines that compute an answer, as `--show` prints them: at most `most_lines` for a device.

        With None, the functions are whole. The answer should be complete, and `dtype` the one it is for.
        """
        from opfinder.excerpts.listing import Lister

        is_float32 = _dtype_name(dtype) in ("", "float32")
        return Lister(self._graph, self._resolver.nodes, answer, is_float32).listing(most_lines)

    def callers(self, name: str) -> Answer:
        """The ways from operators down to a stub, a C++ function or another operator."""
        return self._resolver.callers(name)

    def raised(self, text: str, call: str = "") -> tuple[Node, ...]:
        """The lines that can have made an error or a warning, the likeliest first. `call` is what failed."""
        report = read_report(ordinary(within_limit(text))) or as_report(text)
        return self._resolver.raised(report._replace(call=call))

    def kernels(self, op: str, device: str) -> tuple[Node, ...]:
        """The shortlist for one overload, such as `aten::div.Tensor`, on one device."""
        if not (start := find_operator(self._graph, OpName.parse(op))):
            raise NotFoundError(f"PyTorch {self.source.version} has no operator {op}")
        return self._resolver.kernels(start, named_devices([device])[0])

    def overloads(self, name: str) -> tuple[Operator, ...]:
        """The overloads of `aten::div` that the source writes out."""
        if not (steps := self._graph.dispatcher.overloads(OpName.parse(name))):
            raise NotFoundError(f"PyTorch {self.source.version} has no operator {name}")
        return tuple(describe(self._graph, step) for step in steps)

    def operators(
        self,
        pattern: str | None = None,
        *,
        mutating: bool = False,
        views: bool = False,
        has_out: bool = False,
        methods: bool = False,
        device: str | None = None,
    ) -> tuple[Operator, ...]:
        """Lists the overloads whose name has `pattern` as a part or a glob, and that pass every filter.

        `methods` lists Tensor's methods, also those that are no operator.
        """
        from opfinder.resolve.listing import all_operators, tensor_methods

        keys = self._devices([device]) if device else ()
        pattern = pattern and _operator_pattern(pattern)
        listing = tensor_methods if methods else all_operators
        return tuple(
            self._with_fallback(operator, keys)
            for operator in listing(self._graph, lambda op: _matches(op, pattern))
            if (not mutating or operator.writes or operator.undeclared_writes)
            and (not views or operator.returns_view)
            and (not has_out or operator.out)
            and (not keys or any(key.lower() in keys for key in operator.dispatch_keys))
        )

    def support(self, op: str, device: str) -> Support:
        """Whether a device has a kernel for one overload, gets it for free, falls back, or lacks it."""
        from opfinder.resolve.layers.serving import support_for

        return support_for(self._graph, self._resolver.nodes, OpName.parse(op), self._devices([device])[0])

    def affected(self, places: Sequence[str] = (), *, base: str | None = None) -> Affected:
        """What a change to these files or `FILE:LINE`s can reach, and the tests to run.

        Without any, it takes the checkout's changes against `base`, or against its main branch.
        """
        from opfinder.resolve.impact.report import affected_by

        return affected_by(self.workspace, self._resolver, places, base)

    def tests(self, query: str) -> Affected:
        """The OpInfo entries and the tests that call an operator or a Python function."""
        from opfinder.resolve.impact.report import tests_of

        return tests_of(self.source, self._resolver, self.where(query, complete=False))

    def coverage(self) -> Coverage:
        """How much of this source's operator table leads to a definition."""
        from opfinder.resolve.coverage import measure_coverage

        return measure_coverage(self._graph)

    def fetch_hint(self, torch_version: str) -> str:
        """The command that gets the source of that build of torch."""
        return self.workspace.fetch_hint(torch_version)

    def _with_fallback(self, operator: Operator, devices: Sequence[str]) -> Operator:
        if not devices:
            return operator
        from opfinder.resolve.layers.support import falls_back

        step = self._graph.dispatcher.operator(OpName.parse(operator.op))
        return replace(
            operator, falls_back=any(step and falls_back(self._graph, step, one) for one in devices)
        )

    def _devices(self, names: Sequence[str]) -> tuple[str, ...]:
        devices = named_devices([names] if isinstance(names, str) else names)
        for device in devices:
            if (
                not is_device(device)
                and not layer_of_key(device)
                and device not in (known := self._dispatch_keys())
            ):
                raise UsageError(
                    f"no dispatch key is named {device}; use cpu, cuda, mps, sparse, nested, quantized, "
                    f"or one of: {', '.join(sorted(known))}"
                )
        return devices or DEFAULT_DEVICES

    def _dispatch_keys(self) -> set[str]:
        catalog = self._graph.catalog
        keys = {key for _, entry in catalog.entries.everything() for key, _ in entry.dispatch}
        return {key.lower() for key in keys | {found.key for _, found in catalog.op_kernels.everything()}}


def _dtype_name(written: str | None) -> str:
    if not written:
        return ""
    if not (dtype := find_dtype(written)):
        raise UsageError(
            f"no dtype is named {written}; use one of: {', '.join(known.name for known in DTYPES)}"
        )
    return dtype.name


def _operator_pattern(pasted: str) -> str:
    """A part of a name or a glob, without the Python module that it was asked for in."""
    pattern = pasted.strip()
    if not re.fullmatch(r"[\w.:*?\[\]!-]*[\w*?\]]", pattern):
        pattern = unwrapped(pasted_code(unwrapped(plain(pasted)))).removesuffix("()")
    owner, _, name = pattern.rpartition(".")
    owner = NICKNAMES.get(owner, owner if owner.startswith("torch") else f"torch.{owner}")
    op = operator_of(f"{owner}.{name}") if "." in pattern and owner != TENSOR_NAMESPACE.path else None
    return (op.base if op else pattern).lower().removeprefix("torch.")


def _matches(op: str, pattern: str | None) -> bool:
    if not pattern:
        return True
    op = op.lower()
    if not any(sign in pattern for sign in "*?["):
        return pattern in op
    name = OpName.parse(op.removeprefix("tensor."))
    return any(fnmatchcase(spelling, pattern) for spelling in (op, name.local, name.base))


def where(
    query: str,
    devices: Sequence[str] = DEFAULT_DEVICES,
    *,
    source: str | os.PathLike[str] | None = None,
    extra: Sequence[str | os.PathLike[str]] = (),
) -> Answer:
    """Where a PyTorch call is implemented. Raises `NotFoundError`, with suggestions, for an unknown name."""
    return Finder(source, extra=extra).where(query, devices)
