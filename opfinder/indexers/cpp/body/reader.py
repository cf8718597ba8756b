"""Puts together the readers for all types of node."""

from collections.abc import Container, Mapping

from opfinder.indexers.cpp.body import control_flow, declarations, expressions, invocations, names
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.cpp.macros import MacroUse

_READERS: NodeReaders = {
    **names.READERS,
    **invocations.READERS,
    **expressions.READERS,
    **declarations.READERS,
    **control_flow.READERS,
}


def body_walker(text: str, other_build: Container[int], macro_uses: Mapping[int, MacroUse]) -> Walker:
    """A walker for one function of `text`, which is what `syntax.parse` returned."""
    return Walker(text, _READERS, other_build, macro_uses)
