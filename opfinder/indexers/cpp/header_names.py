"""Reads the aliases, enums and constants that a C++ header declares, such as `using Dtype = ScalarType;`."""

import re

from tree_sitter import Node

from opfinder.indexers.cpp.text import without_template_arguments
from opfinder.indexers.facts import Declaration

_PATTERNS = {
    "alias_declaration": re.compile(
        r"using\s+(?P<name>\w+)[^=]*=\s*(?:typename\s+|const\s+)*(?P<target>[\w:]*)"
    ),
    "type_definition": re.compile(r"typedef\s+(?P<target>[\w:]*)[^;(]*?\b(?P<name>\w+)\s*;"),
    "enum_specifier": re.compile(r"enum\s+(?:class\s+|struct\s+)?(?P<name>\w+)[\w:\s]*\{(?P<target>)"),
    "declaration": re.compile(
        r"[\w\s]*constexpr\s[\w:\s]*?\b(?P<name>k[A-Z]\w*)\s*=\s*(?P<target>[a-z][\w:]*|)"
    ),
}
_LONGEST_HEAD = 400  # characters in which the name is looked for


def read_declaration(text: str, node: Node, scope: str) -> tuple[str, Declaration] | None:
    """The name that a node declares, and its fact. None for any other kind of node."""
    pattern = _PATTERNS.get(node.type)
    head = text[node.start_byte : min(node.end_byte, node.start_byte + _LONGEST_HEAD)] if pattern else ""
    if not pattern or not (found := pattern.match(without_template_arguments(head))):
        return None
    lines = node.start_point[0] + 1, node.end_point[0] + 1
    if node.type == "enum_specifier":
        return found["name"], Declaration("enum", *lines, scope)
    return found["name"], Declaration(
        "constant" if node.type == "declaration" else "alias", *lines, scope, found["target"]
    )
