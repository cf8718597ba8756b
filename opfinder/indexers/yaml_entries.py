"""Reads a YAML list of mappings, with the line of each. Composing nodes is enough, and is faster."""

from collections.abc import Iterator
from typing import NamedTuple

import yaml

from opfinder.indexers.extraction import Extraction

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Fields(NamedTuple):
    line: int
    nodes: dict[str, yaml.Node]

    def text(self, key: str) -> str:
        node = self.nodes.get(key)
        return str(node.value).strip() if isinstance(node, yaml.ScalarNode) else ""

    def items(self, key: str) -> list[str]:
        """A list, or a comma-separated string."""
        node = self.nodes.get(key)
        if isinstance(node, yaml.SequenceNode):
            return [item.value for item in node.value if isinstance(item, yaml.ScalarNode)]
        return [item.strip() for item in self.text(key).split(",") if item.strip()]

    def mapping(self, key: str) -> "Fields":
        return _fields(self.nodes.get(key), self.line)


def _fields(node: yaml.Node | None, line: int) -> Fields:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return Fields(line, {str(key.value): value for key, value in pairs})


def entries(text: str, required: str, found: Extraction) -> Iterator[Fields]:
    try:
        root = yaml.compose(text, _LOADER)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        found.problems.append(
            f"{where}broken YAML ({getattr(error, 'problem', None) or 'unreadable character'})"
        )
        return
    if not isinstance(root, yaml.SequenceNode):
        found.problems.append("line 1: expected a YAML list of entries")
        return
    for node in root.value:
        fields = _fields(node, node.start_mark.line + 1)
        if "(" in fields.text(required):
            yield fields._replace(line=fields.nodes[required].start_mark.line + 1)
        else:
            found.problems.append(f"line {fields.line}: an entry has no `{required}:` with a schema")
