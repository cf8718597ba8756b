"""A part of a batch computed alone: each element of a vector, or the first row."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.kernels.axes.base import ComparisonAxis
from opfinder.kernels.cases import Case, Variant
from opfinder.kernels.programs import syntax

_LONGEST_ONE_BY_ONE = 4096


class BatchAxis(ComparisonAxis):
    """Compares a whole batch with its parts."""

    name = "batch"
    needs = "it takes elements or rows that are shown to be independent"

    def variants(self, case: Case) -> Iterator[Variant]:
        shapes = [array.shape for array in case.inputs.values()]
        first = shapes[0] if shapes else ()
        if len(first) == 1 and case.elementwise and set(shapes) == {first}:
            if 1 < first[0] <= _LONGEST_ONE_BY_ONE and syntax.expression(case.code) and case.one_result:
                yield _one_by_one(case)
                if case.thorough and not case.ordinary:
                    yield _in_reverse(case)
        elif len(first) > 1 and first[0] > 1 and case.ordinary:
            yield from _first_rows(case, batch_size=first[0])


def _one_by_one(case: Case) -> Variant:
    pieces = ", ".join(f"{name}.split(1)" for name in case.inputs)
    if len(case.inputs) > 1:
        pieces = f"zip({pieces})"
    code = f"torch.cat([{case.code} for {', '.join(case.inputs)} in {pieces}])"
    return Variant(kind="element", name="alone", original="in a vector", code=code, avoids_vector_loop=True)


def _in_reverse(case: Case) -> Variant:
    """A kernel that leaves a result unset repeats the one before, and does so for single elements too."""
    flipped = syntax.substitute(case.code, {name: f"{name}.flip(0)" for name in case.inputs})
    return Variant(kind="order", name="in reverse order", original="in a vector", code=f"({flipped}).flip(0)")


def _first_rows(case: Case, batch_size: int) -> Iterator[Variant]:
    # Which operands hold the batch is a guess, which `Trial.is_valid` checks in higher precision.
    alike = tuple(name for name, array in case.inputs.items() if array.shape[:1] == (batch_size,))
    for names in dict.fromkeys((alike[:1], alike)):
        setup = tuple(f"{name} = {name}[:1]" for name in names)
        yield Variant(
            kind="row", name="a row alone", original="in a batch", code=case.code, setup=setup, first_row=True
        )
