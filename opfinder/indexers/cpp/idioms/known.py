"""The idioms that the C++ indexer knows."""

from opfinder.indexers.cpp.idioms import (
    bindings,
    dtype_switches,
    enumerations,
    jiterator,
    messages,
    module_attributes,
    pybind,
    structured,
    stubs,
    torch_library,
    traits,
)
from opfinder.indexers.cpp.macros import MacroClaims

# Each sees the text as those before it left it.
IDIOMS = (
    stubs.IDIOM,
    torch_library.IDIOM,
    bindings.IDIOM,
    pybind.IDIOM,
    module_attributes.IDIOM,
    jiterator.IDIOM,
    structured.IDIOM,
    enumerations.IDIOM,
    traits.IDIOM,
    messages.IDIOM,
    dtype_switches.IDIOM,
)

CLAIMS = MacroClaims(
    everywhere=(pattern for idiom in IDIOMS for pattern in idiom.macros),
    from_headers=(pattern for idiom in IDIOMS for pattern in idiom.header_macros),
)
