"""The stages of `torch.compile`, each named by the backend that stops after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

INDUCTOR: Final = "inductor"
SKIPPED_ROUNDING: Final = (
    "The fused kernel skips a rounding to the narrow dtype: "
    "with `torch._inductor.config.emulate_precision_casts = True` they agree."
)
_STAGES = {
    "eager": "Dynamo's capture of the graph",
    "aot_eager": "AOTAutograd's tracing",
    "aot_eager_decomp_partition": "the decompositions",
    INDUCTOR: "Inductor's code",
}


def first_stage(backend: str, differs_with: Callable[[str], bool]) -> str:
    """The earliest stage that differs, given that `backend` does. Another backend follows Dynamo."""
    stages = list(_STAGES)
    earlier = stages[: stages.index(backend)] if backend in stages else stages[:1]
    return next(filter(differs_with, earlier), backend)


def describe_stage(backend: str) -> str:
    """`the decompositions (backend aot_eager_decomp_partition)`."""
    return f"{_STAGES[backend]} (backend {backend})" if backend in _STAGES else f"the backend {backend}"
