"""The same values in another memory layout."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from opfinder.kernels.axes.base import ComparisonAxis
from opfinder.kernels.cases import Case, Variant
from opfinder.kernels.programs import syntax

# Calls that are about the layout itself, and rightly give another result for another one.
_READS_LAYOUT = re.compile(
    r"stride[ds]?(_\w*)?\(|storage|is_contiguous|resize|set_\(|is_set_to|_alias|data_ptr"
)


class _Layout(NamedTuple):
    name: str
    ranks: Container[int]  # the numbers of dimensions that it works for
    formula: str  # lays out a tensor `t`
    has_gaps: bool = False  # between neighbouring elements


_LAYOUTS = (
    _Layout("stride 2", range(1, 65), "torch.stack([{t}, {t}], -1)[..., 0]", has_gaps=True),
    _Layout("transposed", range(2, 65), "{t}.mT.contiguous().mT"),
    _Layout("channels last", (4,), "{t}.contiguous(memory_format=torch.channels_last)"),
    _Layout("unaligned", range(1, 65), "torch.cat([{t}.flatten()[:1], {t}.flatten()])[1:].view({t}.shape)"),
)


class LayoutAxis(ComparisonAxis):
    """Compares contiguous inputs with each layout that they can take."""

    name = "layout"
    keeps_draws = True
    needs = "it takes an input of several elements, and code that accepts any strides"

    def variants(self, case: Case) -> Iterator[Variant]:
        if not _READS_LAYOUT.search(case.code):
            for layout in _LAYOUTS:
                yield from _laid_out(case, layout)


def _laid_out(case: Case, layout: _Layout) -> Iterator[Variant]:
    setup = tuple(
        f"{variable} = {layout.formula.format(t=variable)}"
        for variable, array in case.inputs.items()
        if len(array.shape) in layout.ranks and array.size > 1
    )
    if not setup:
        return
    variant = Variant(kind="layout", name=layout.name, original="contiguous", code=case.code, setup=setup)
    yield replace(variant, avoids_vector_loop=layout.has_gaps)
    # Writing to strided memory is a path of its own, and one that backends get wrong.
    if layout.has_gaps and case.elementwise:
        operation = syntax.sole_operation(case.code)
        if operation and (code := operation.in_place(case.inputs, cloned=False)):
            yield replace(variant, name=f"in place at {layout.name}", code=code)
