"""The idioms that the C++ indexer knows."""

from opfinder.indexers.cpp.idioms import (
    bindings,
    dtype_switches,
    enumerations,
    jiterator,
    layer_rules,
    messages,
    module_attributes,
    pybind,
    shaders,
    structured,
    stubs,
    torch_library,
    traits,
)
from opfinder.indexers.cpp.macros import MacroClaims

# Each sees the text as those before it left it.
IDIOMS = (
    stubs.IDIOM,
    layer_rules.IDIOM,
    torch_library.IDIOM,
    shaders.IDIOM,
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
