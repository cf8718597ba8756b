"""Makes sure that `torch.compile` compiles. Where it cannot, it runs the code eagerly and says nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class NothingCompiledError(RuntimeError):
    """The compiler captured no graph."""


@contextmanager
def must_compile(keeps_roundings: bool = False, forgets: bool = True) -> Iterator[None]:
    """Raises NothingCompiledError unless the block compiles a graph. `forgets` drops earlier compilations."""
    import torch._dynamo
    import torch._inductor.config
    from torch._dynamo.utils import counters

    if forgets:
        torch._dynamo.reset()
    before = counters["stats"]["unique_graphs"]
    options: dict[str, object] = {"fallback_random": True}  # draws the numbers that eager code draws
    if keeps_roundings:
        options["emulate_precision_casts"] = True
    with torch._dynamo.config.patch(suppress_errors=False), torch._inductor.config.patch(options):
        yield
    if counters["stats"]["unique_graphs"] == before:
        raise NothingCompiledError("torch.compile captured no graph, and ran the code eagerly")
