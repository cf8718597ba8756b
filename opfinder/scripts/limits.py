"""The limits between rounding and a fault. `docs/run-scripts.md` has the measurements behind them."""

from typing import Final

SINGLE: Final = 2.0**-23  # float32's epsilon
EPSILONS: Final = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float64": 2.0**-52, "complex128": 2.0**-52}

# A call's own error, in units of what rounding explains.
SUSPECT: Final = 16
WRONG: Final = 64

# A call's gain: how much larger it makes a difference that it inherits.
SWELLS: Final = 8
AMPLIFIES: Final = 30

_HARMLESS: Final = 1e-3
_HARMLESS_EPSILONS: Final = 16
# The limit on a result's error is so much lower if one call adds most of it and another swells it.
CONCENTRATED: Final = 4
_GRADIENT_ROOM: Final = 50  # a unit that flips between on and off changes gradients far more than results
_LARGEST_GRADIENT_ERROR: Final = 0.5
# A gradient whose norm is below this share of the largest one's may be all rounding, and counts for less.
NEGLIGIBLE_GRADIENT: Final = 0.01


def harmless_error(narrowest_epsilon: float, is_gradient: bool = False) -> float:
    """The relative error up to which a result or a gradient counts as healthy."""
    limit = max(_HARMLESS, _HARMLESS_EPSILONS * narrowest_epsilon)
    return min(_GRADIENT_ROOM * limit, _LARGEST_GRADIENT_ERROR) if is_gradient else limit
