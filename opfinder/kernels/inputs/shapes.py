"""The arrangements of shapes that operators usually take. The plan keeps those that a call accepts."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.runtime.options import Shape

OperandShapes = tuple[Shape, ...]

SHORT_LENGTHS = (1, 7, 17, 33, 65)  # either side of 8, 16, 32 and 64 lanes
THREADED_LENGTHS = (32767, 32769)  # either side of the size at which torch starts threads
# One sum agrees between thread counts by chance about one time in ten, so there are several.
LONG_LENGTHS = (65537, 2**18 + 1, 2**20)


class ShapeFamily(NamedTuple):
    """One arrangement of the operands' shapes, at several sizes."""

    small: OperandShapes  # for trying the call out, and for special values
    large: tuple[OperandShapes, ...] = ()  # long enough for summation order to show


def vectors(operands: int) -> ShapeFamily:
    """Operands that are vectors of one length."""
    return ShapeFamily(((131,),) * operands, (((4096,),) * operands,))


def rows(operands: int) -> ShapeFamily:
    """Operands that are matrices of one shape."""
    return ShapeFamily(((9, 67),) * operands, (((64, 1024),) * operands,))


def _convolutions(bias: bool) -> list[ShapeFamily]:
    biases = ((8,),) if bias else ()

    def shapes(rank: int, channels: int, side: int) -> OperandShapes:
        return ((2, channels, *[side] * rank), (8, channels, *[3] * rank), *biases)

    def transposed(rank: int) -> OperandShapes:
        return ((2, 16, *[8] * rank), (16, 8, *[3] * rank), *biases)

    ranks = (1, 2, 3)
    plain = [ShapeFamily(shapes(rank, 3, 6), (shapes(rank, 16, 16),)) for rank in ranks]
    return plain + [ShapeFamily(transposed(rank)) for rank in ranks]


_PRODUCTS = {
    2: [
        ShapeFamily(((9, 67), (67, 5)), (((64, 1024), (1024, 64)),)),
        ShapeFamily(((9, 67), (5, 67)), (((64, 256), (256, 256)), ((3, 56), (444, 56)))),
        ShapeFamily(((9, 67), (67,)), (((64, 1024), (1024,)),)),
        ShapeFamily(((3, 9, 67), (3, 67, 5)), (((4, 32, 256), (4, 256, 32)),)),
    ],
    3: [
        ShapeFamily(((5,), (9, 67), (67, 5)), (((64,), (64, 1024), (1024, 64)),)),
        ShapeFamily(((9, 67), (5, 67), (5,)), (((64, 256), (256, 256), (256,)),)),
        ShapeFamily(((9,), (9, 67), (67,)), (((64,), (64, 1024), (1024,)),)),
        ShapeFamily(((9, 67), (67,), (67,)), (((64, 1024), (1024,), (1024,)),)),
        ShapeFamily(((5,), (3, 9, 67), (3, 67, 5)), (((32,), (4, 32, 256), (4, 256, 32)),)),
        ShapeFamily(((2, 2, 9, 16),) * 3, (((2, 4, 128, 64),) * 3,)),
    ],
}


def tiers(operands: int) -> list[list[ShapeFamily]]:
    """Families to try. A later tier is tried only if the call takes none of an earlier one."""
    if not operands:
        return [[ShapeFamily(())]]
    images = [
        ShapeFamily(((2, 4, *[8] * rank),) * operands, (((2, 16, *[16] * rank),) * operands,))
        for rank in (1, 2, 3)
    ]
    square = ShapeFamily(((8, 8),) * operands, (((64, 64),) * operands,))
    convolutions = _convolutions(bias=operands == 3) if operands in (2, 3) else []
    common = [vectors(operands), rows(operands), *_PRODUCTS.get(operands, [])]
    return [common, convolutions, [square, *images], [ShapeFamily(((),) * operands)]]
