"""The time that a profile gives to each name, and where each was launched from."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Clock = Literal["device", "cpu"]


class Context(NamedTuple):
    """What a trace shows around a launch. A field is empty if that was not recorded."""

    operator: str = ""  # the innermost
    outer_operator: str = ""  # the one that called it
    shapes: str = ""  # of its inputs
    kernel_file: str = ""  # of a Triton kernel
    collective: str = ""  # such as `all_reduce`
    module: str = ""
    line: str = ""  # the user's innermost function


@dataclass
class Timing:
    """All the calls of one kernel or operator."""

    name: str
    microseconds: float = 0.0
    calls: int = 0
    contexts: Counter[Context] = field(default_factory=Counter)  # the nanoseconds under each
    uses_gpu: bool = False  # it is an operator that launches kernels


class Timings:
    """Adds up the calls of a profile, which were timed on one kind of device."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.rows: dict[tuple[str, int], Timing] = {}
        self.stated_total = 0.0  # a table that leaves rows out still has the total of all
        self.notes: list[str] = []

    def add(self, name: str, microseconds: float, calls: int = 1, context: Context | None = None) -> Timing:
        """Names that a table has cut short stay apart, since they may be different kernels."""
        key = (name, len(self.rows) if name.endswith("...") else 0)
        timing = self.rows.get(key) or self.rows.setdefault(key, Timing(name))
        timing.microseconds += microseconds
        timing.calls += calls
        if context:
            timing.contexts[context] += round(1000 * microseconds)
        return timing

    @property
    def total(self) -> float:
        return self.stated_total or sum(timing.microseconds for timing in self.rows.values())
