"""Finds the index that is out of range in a call, which torch's message often does not name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch

from opfinder.runtime.worker.observe.calls import Call

_ALONG_DIM = ("index_select", "gather", "scatter", "index_add", "index_copy", "index_fill", "index_reduce")


class _Lookup(NamedTuple):
    argument: str
    indices: torch.Tensor
    size: int
    unit: str  # what `size` counts
    counts_back: bool = False  # -1 is the last
    ignored: int | None = None


def out_of_range(call: Call) -> str | None:
    """Says which index of a call is out of range, where, and for what size; None if none is."""
    for argument, indices, size, unit, counts_back, ignored in _lookups(call):
        if indices.dtype not in (torch.int32, torch.int64):  # a mask, or an error of another kind
            continue
        bad = (indices >= size) | (indices < (-size if counts_back else 0))
        if ignored is not None:
            bad &= indices != ignored
        if count := int(bad.sum()):
            position = bad.nonzero()[0].tolist()
            element = f"{argument}[{', '.join(map(str, position))}]" if position else argument
            others = f" So are {count - 1:,} more of its {indices.numel():,} values." if count > 1 else ""
            return f"{element} is {int(indices[tuple(position)])}, out of range for {size} {unit}.{others}"
    return None


def _lookups(call: Call) -> Iterator[_Lookup]:
    base = call.traits.base.strip("_")
    if not base.startswith((*_ALONG_DIM, "embedding", "nll_loss", "index", "take")) or "backward" in base:
        return
    given = call.arguments
    table = given.get("self")
    if base.startswith("embedding") and "weight" in given:
        yield _Lookup("indices", given["indices"], len(given["weight"]), "rows")
    elif not isinstance(table, torch.Tensor) or not table.dim():
        return
    elif base.startswith("nll_loss"):
        classes = table.shape[min(1, table.dim() - 1)]
        yield _Lookup("target", given["target"], classes, "classes", ignored=given.get("ignore_index", -100))
    elif base.startswith(_ALONG_DIM) and -table.dim() <= given["dim"] < table.dim():
        unit = f"elements along dimension {given['dim']}"
        yield _Lookup("index", given["index"], table.shape[given["dim"]], unit, base == "index_fill")
    elif base == "take":
        yield _Lookup("index", given["index"], table.numel(), "elements", counts_back=True)
    else:
        dim = 0
        for indices in given.get("indices", ()):
            if indices is not None and dim < table.dim():
                yield _Lookup("index", indices, table.shape[dim], f"elements along dimension {dim}", True)
            dim += indices.dim() if indices is not None and indices.dtype == torch.bool else 1
