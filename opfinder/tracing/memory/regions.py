"""Geometry of strided memory: which bytes a region reads, and whether two have any in common."""

import math
from collections.abc import Iterator
from itertools import product
from types import SimpleNamespace

from opfinder.tracing.protocol import Region

_MAX_WORK = 100_000  # candidate solutions; exact overlap is NP-hard in the number of dimensions


def element_addresses(region: Region) -> list[int]:
    """The address of each element, in row-major order."""
    steps = ([index * stride for index in range(size)] for size, stride in _dimensions(region))
    return [region.address + sum(offsets) for offsets in product(*steps)]


def ranges_meet(first: range, second: range) -> bool:
    """Whether two ranges of addresses have one in common."""
    return max(first.start, second.start) < min(first.stop, second.stop)


def overlap(first: Region, second: Region) -> bool:
    """Whether some byte belongs to an element of each. False if that is too hard to prove."""
    if not ranges_meet(first.extent(), second.extent()):
        return False
    if first.address == second.address or _covers(first, second.address) or _covers(second, first.address):
        return True
    import numpy  # slow to load, and most traces are settled above

    def array(region: Region) -> "numpy.ndarray[tuple[int, ...], numpy.dtype[numpy.void]]":
        interface = {
            "data": (region.address, True),  # another process's address; NumPy only does arithmetic on it
            "shape": region.shape,
            "strides": region.strides,
            "typestr": f"|V{region.itemsize}",
            "version": 3,
        }
        return numpy.asarray(SimpleNamespace(__array_interface__=interface))

    try:
        return bool(numpy.shares_memory(array(first), array(second), _MAX_WORK))  # type: ignore[arg-type, unused-ignore]
    except RuntimeError:  # TooHardError, whose module depends on the NumPy version
        return False


def _dimensions(region: Region) -> Iterator[tuple[int, int]]:
    return zip(region.shape, region.strides, strict=True)


def _covers(region: Region, address: int) -> bool:
    """Whether the region has no gaps, and the address lies within it."""
    dims = sorted((abs(stride), size) for size, stride in _dimensions(region) if size > 1)
    sizes = [size for _, size in dims]
    gapless = all(stride == region.itemsize * math.prod(sizes[:n]) for n, (stride, _) in enumerate(dims))
    return gapless and address in region.extent()
