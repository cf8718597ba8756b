"""Reads what a C++ class declares: its bases, its virtual methods and the classes of its fields."""

import re

from tree_sitter import Node

from opfinder.aten.value_kinds import cpp_kind, is_class
from opfinder.indexers.cpp.text import without_template_arguments
from opfinder.indexers.facts import ClassLayout, last_name

_VIRTUAL = re.compile(r"\bvirtual\b[^(;{]*?(\w+)\s*\(")
_ACCESS = ("public", "protected", "private", "virtual")


def read_layout(text: str, node: Node, body: Node, scope: str) -> ClassLayout:
    clause = next((child for child in node.named_children if child.type == "base_class_clause"), None)
    written = without_template_arguments(text[clause.start_byte + 1 : clause.end_byte]) if clause else ""
    bases = [last_name(name) for name in re.findall(r"[\w:]+", written) if name not in _ACCESS]
    virtuals = dict.fromkeys(_VIRTUAL.findall(text, body.start_byte, body.end_byte))
    fields = [field for member in body.named_children if (field := _field(text, member))]
    return ClassLayout(scope, bases, list(virtuals), fields)


def _field(text: str, member: Node) -> tuple[str, str] | None:
    if member.type != "field_declaration":
        return None
    written, declarator = member.child_by_field_name("type"), member.child_by_field_name("declarator")
    if not written or not declarator:
        return None
    name = text[declarator.start_byte : declarator.end_byte].lstrip("*& ")
    kind = cpp_kind(text[written.start_byte : written.end_byte])
    return (name, kind) if name.isidentifier() and is_class(kind) and not kind.endswith("List") else None
