"""The time that a profile gives to each name."""

from dataclasses import dataclass, field
from typing import Literal

Clock = Literal["device", "cpu"]


@dataclass
class Timing:
    """All the calls of one kernel or operator."""

    name: str
    microseconds: float = 0.0
    calls: int = 0
    launched_by: dict[str, float] = field(default_factory=dict)  # the time under each operator


class Timings:
    """Adds up the calls of a profile, which were timed on one kind of device."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.by_name: dict[str, Timing] = {}

    def add(self, name: str, microseconds: float, calls: int = 1, operator: str = "") -> None:
        timing = self.by_name.setdefault(name, Timing(name))
        timing.microseconds += microseconds
        timing.calls += calls
        if operator:
            timing.launched_by[operator] = timing.launched_by.get(operator, 0) + microseconds
