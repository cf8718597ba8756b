"""Counts the calls, and keeps each module's errors."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from opfinder.aten.names import OpName
from opfinder.scripts.results import Layer, Site
from opfinder.scripts.worker.calls import DRAWS
from opfinder.scripts.worker.findings import SeenCall

_MOST_REASONS = 100
_ANY_DRAW = "a draw of random numbers"


class Tally:
    """What a report says of all the calls together."""

    def __init__(self) -> None:
        self.calls = 0
        self.compared = 0
        self.operators: Counter[OpName] = Counter()
        self.dtypes: defaultdict[OpName, set[object]] = defaultdict(set)
        self.unseen: dict[str, None] = {}  # an ordered set
        self.first_difference: Site | None = None
        self._unchecked: Counter[str] = Counter()
        self.notes: dict[str, None] = {}  # an ordered set
        self.gaps: list[str] = []
        self._layers: dict[str | None, Layer] = {}

    def skip(self, op: str, reason: str) -> None:
        """Counts a call that could not be checked."""
        text = _ANY_DRAW if reason == DRAWS else f"{op} {reason}"
        is_kept = text in self._unchecked or len(self._unchecked) < _MOST_REASONS
        self._unchecked[text if is_kept else "other reasons"] += 1

    def unchecked_reasons(self) -> dict[str, int]:
        """The commonest first, but random numbers last: every model draws its weights."""
        return dict(sorted(self._unchecked.most_common(), key=lambda item: item[0] == _ANY_DRAW))

    def add_errors(self, seen: SeenCall, own: float, drift: float) -> None:
        place = seen.location.place
        layer = self._layers.get(place.module) or Layer(module=place.module, module_type=place.module_type)
        self._layers[place.module] = replace(
            layer, calls=layer.calls + 1, own_error=max(layer.own_error, own), error=max(layer.error, drift)
        )

    def layers(self, shares: Mapping[str | None, float]) -> tuple[Layer, ...]:
        return tuple(replace(layer, share=shares.get(module, 0.0)) for module, layer in self._layers.items())
