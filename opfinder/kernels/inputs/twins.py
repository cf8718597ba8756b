"""The same values in another memory layout, and a part of a batch computed alone."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opfinder.kernels.inputs.cases import Case, Twin
from opfinder.kernels.inputs.spellings import in_place
from opfinder.kernels.programs import syntax

STRIDED, ALONE = "stride 2", "alone"
# Calls that are about the layout itself, and rightly give another result for another one.
_READS_LAYOUT = re.compile(
    r"stride[ds]?(_\w*)?\(|storage|is_contiguous|resize|set_\(|is_set_to|_alias|data_ptr"
)
_LONGEST_ONE_BY_ONE = 4096
# Name, the fewest and most dimensions that it needs, and how to lay out a tensor `t` so.
_LAYOUTS = (
    (STRIDED, 1, 64, "torch.stack([{t}, {t}], -1)[..., 0]"),
    ("transposed", 2, 64, "{t}.mT.contiguous().mT"),
    ("channels last", 4, 4, "{t}.contiguous(memory_format=torch.channels_last)"),
    ("unaligned", 1, 64, "torch.cat([{t}.flatten()[:1], {t}.flatten()])[1:].view({t}.shape)"),
)


def layouts(case: Case) -> Iterator[Twin]:
    if _READS_LAYOUT.search(case.code):
        return
    for name, fewest, most, formula in _LAYOUTS:
        setup = tuple(
            f"{variable} = {formula.format(t=variable)}"
            for variable, array in case.inputs.items()
            if fewest <= len(array.shape) <= most and array.size > 1
        )
        if setup:
            yield Twin("layout", "layout", "contiguous", name, case.code, setup)
        # Writing to strided memory is a path of its own, and one that backends get wrong.
        if setup and name == STRIDED and case.elementwise and (code := in_place(case, cloned=False)):
            yield Twin("layout", "layout", "contiguous", f"in place at {name}", code, setup)


def batches(case: Case) -> Iterator[Twin]:
    shapes = {name: array.shape for name, array in case.inputs.items()}
    first = next(iter(shapes.values()), ())
    if len(first) == 1 and case.elementwise and set(shapes.values()) == {first}:
        if 1 < first[0] <= _LONGEST_ONE_BY_ONE and syntax.expression(case.code) and case.one_result:
            pieces = ", ".join(f"{name}.split(1)" for name in shapes)
            loop = f"for {', '.join(shapes)} in {f'zip({pieces})' if len(shapes) > 1 else pieces}"
            yield Twin("batch", "element", "in a vector", ALONE, f"torch.cat([{case.code} {loop}])")
    elif len(first) > 1 and first[0] > 1 and case.ordinary:
        # Which operands hold the batch is a guess; the measurement checks it in higher precision.
        alike = [name for name, shape in shapes.items() if shape[:1] == first[:1]]
        for names in dict.fromkeys((tuple(alike[:1]), tuple(alike))):
            setup = tuple(f"{name} = {name}[:1]" for name in names)
            yield Twin("batch", "row", "in a batch", "a row alone", case.code, setup, first_row=True)
