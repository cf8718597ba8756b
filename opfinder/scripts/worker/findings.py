"""A call that has just run, and the suspects that the searches make of such calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from opfinder.kernels.worker.plain_calls import NotPlainError, PlainCallWriter
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.worker.tensors import dtype_name, to_raw
from opfinder.scripts.protocol import Evidence
from opfinder.scripts.results import Site
from opfinder.scripts.worker.calls import Call
from opfinder.scripts.worker.places import Location

MOST_SUSPECTS = 50
_LARGEST_EVIDENCE = 2**26  # elements of one tensor


@dataclass
class SeenCall:
    """A call of the script, right after it ran."""

    call: Call
    # The same with its inputs as they were; None if it overwrote them and no copy was made.
    before: Call | None
    outputs: list[torch.Tensor]
    number: int
    step: int
    locate: Callable[[], Location]

    @cached_property
    def location(self) -> Location:
        """Looked up only when it is needed, since that walks the stack."""
        return self.locate()

    def site(self, output: torch.Tensor) -> Site:
        """The call as a report shows it, with nothing said of it yet."""
        return Site(
            **vars(self.location.place),
            op=self.call.name,
            phase=self.location.phase,
            node=self.location.node,
            step=self.step,
            call=self.number,
            device=output.device.type,
            dtype=dtype_name(output.dtype),
        )


@dataclass(frozen=True)
class Suspect:
    """A finding. The earliest one that matters is the culprit."""

    site: Site
    matters: bool
    evidence: Evidence | None = None


class Suspects:
    """Keeps the first finding at each place, so that a long run holds no more than a short one."""

    def __init__(self) -> None:
        self.changes = 0
        self._by_identity: dict[tuple[object, ...], Suspect] = {}

    def wants(self, site: Site, matters: bool) -> bool:
        """Whether such a finding would be kept."""
        if known := self._by_identity.get(site.identity):
            return matters and not known.matters
        return sum(one.matters == matters for one in self._by_identity.values()) < MOST_SUSPECTS

    def add(self, site: Site, matters: bool, call: Call | None = None, other: Call | None = None) -> None:
        """`call` and `other` have the inputs that it had on the host and on the other target."""
        if self.wants(site, matters):
            # Only the culprit is looked into, and inputs are large.
            earliest = min((s.site.call for s in self._by_identity.values() if s.matters), default=site.call)
            evidence = evidence_of(call, other) if call and matters and site.call <= earliest else None
            self._by_identity[site.identity] = Suspect(site, matters, evidence)
            self.changes += 1

    def ranked(self, others: Iterable[Suspect] = ()) -> list[Suspect]:
        """Those that matter in the order of their calls, and then the rest by size."""
        merged = {suspect.site.identity: suspect for suspect in others}
        merged.update({key: s for key, s in self._by_identity.items() if s.matters or key not in merged})
        grave = sorted((s for s in merged.values() if s.matters), key=lambda s: s.site.call)
        return grave + sorted(
            (s for s in merged.values() if not s.matters), key=lambda s: -(s.site.error or 0)
        )


def evidence_of(call: Call, other: Call | None = None) -> Evidence | None:
    """The call as code and copies of its inputs; None if it cannot be written so."""
    try:
        code, inputs = _written(call)
        evidence = Evidence(code, inputs, elementwise=call.traits.is_pointwise)
        return replace(evidence, other_inputs=_written(other)[1]) if other else evidence
    except NotPlainError:
        return None


def _written(call: Call) -> tuple[str, dict[str, RawTensor]]:
    function = call.traits.schema.name.python
    written = PlainCallWriter(_LARGEST_EVIDENCE).call(function, call.args, call.kwargs)
    return written.code, {name: to_raw(tensor.clone()) for name, tensor in written.inputs.items()}


def describe(site: Site) -> str:
    """`aten::exp at line 12`, for a text that is about another call."""
    where = f" in {site.module}" if site.module else ""
    return f"{site.op}{where}" + (f" at line {site.line}" if site.line else "")
