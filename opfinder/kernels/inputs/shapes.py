"""The arrangements of shapes that operators usually take. The plan keeps those that a call accepts."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.kernels.arrays import Shape

Shapes = tuple[Shape, ...]

SHORT_LENGTHS = (1, 7, 17, 33, 65)  # either side of 8, 16, 32 and 64 lanes
THREADED_LENGTHS = (32767, 32769)  # either side of the size at which torch starts threads
# One sum agrees between thread counts by chance about one time in ten, so there are several.
LONG_LENGTHS = (65537, 2**18 + 1, 2**20)


class Family(NamedTuple):
    small: Shapes  # for trying the call out, and for special values
    large: tuple[Shapes, ...] = ()  # long enough for summation order to show


def vectors(operands: int) -> Family:
    return Family(((131,),) * operands, (((4096,),) * operands,))


def rows(operands: int) -> Family:
    return Family(((9, 67),) * operands, (((64, 1024),) * operands,))


def _convolutions(bias: bool) -> list[Family]:
    def shapes(rank: int, channels: int, side: int) -> Shapes:
        return ((2, channels, *[side] * rank), (8, channels, *[3] * rank), *[(8,)] * bias)

    def transposed(rank: int) -> Shapes:
        return ((2, 16, *[8] * rank), (16, 8, *[3] * rank), *[(8,)] * bias)

    ranks = (1, 2, 3)
    plain = [Family(shapes(rank, 3, 6), (shapes(rank, 16, 16),)) for rank in ranks]
    return plain + [Family(transposed(rank)) for rank in ranks]


_PRODUCTS = {
    2: [
        Family(((9, 67), (67, 5)), (((64, 1024), (1024, 64)),)),
        Family(((9, 67), (5, 67)), (((64, 256), (256, 256)), ((3, 56), (444, 56)))),
        Family(((9, 67), (67,)), (((64, 1024), (1024,)),)),
        Family(((3, 9, 67), (3, 67, 5)), (((4, 32, 256), (4, 256, 32)),)),
    ],
    3: [
        Family(((5,), (9, 67), (67, 5)), (((64,), (64, 1024), (1024, 64)),)),
        Family(((9, 67), (5, 67), (5,)), (((64, 256), (256, 256), (256,)),)),
        Family(((9,), (9, 67), (67,)), (((64,), (64, 1024), (1024,)),)),
        Family(((9, 67), (67,), (67,)), (((64, 1024), (1024,), (1024,)),)),
        Family(((5,), (3, 9, 67), (3, 67, 5)), (((32,), (4, 32, 256), (4, 256, 32)),)),
        Family(((2, 2, 9, 16),) * 3, (((2, 4, 128, 64),) * 3,)),
    ],
}


def tiers(operands: int) -> list[list[Family]]:
    """Families to try. A later tier is tried only if the call takes none of an earlier one."""
    if not operands:
        return [[Family(())]]
    images = [
        Family(((2, 4, *[8] * rank),) * operands, (((2, 16, *[16] * rank),) * operands,))
        for rank in (1, 2, 3)
    ]
    square = Family(((8, 8),) * operands, (((64, 64),) * operands,))
    convolutions = _convolutions(bias=operands == 3) if operands in (2, 3) else []
    common = [vectors(operands), rows(operands), *_PRODUCTS.get(operands, [])]
    return [common, convolutions, [square, *images], [Family(((),) * operands)]]
