"""Whether two strided regions meet, against a count of their bytes."""

from hypothesis import given
from hypothesis import strategies as st

from opfinder.tracing.memory.regions import element_addresses, overlap
from opfinder.tracing.protocol import Region


@st.composite
def regions(draw):
    size = draw(st.sampled_from([1, 4, 8]))
    dims = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(-6, 6)), max_size=3))
    shape, strides = tuple(dim[0] for dim in dims), tuple(dim[1] * size for dim in dims)
    return Region(4096 + size * draw(st.integers(0, 8)), shape, strides, size)


def bytes_of(region):
    return {address + byte for address in element_addresses(region) for byte in range(region.itemsize)}


@given(regions(), regions())
def test_overlap_agrees_with_the_bytes(first, second):
    assert overlap(first, second) == bool(bytes_of(first) & bytes_of(second))
