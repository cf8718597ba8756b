"""Reads a YAML list of mappings, with the line of each. Composing nodes is enough, and is faster."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import yaml

from opfinder.indexers.extraction import Extraction
from opfinder.indexers.tables.blocks import ENTRY_START, Block, intact_blocks, left_out

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Fields(NamedTuple):
    """A YAML mapping. A key that is absent, or of another type, reads as empty."""

    line: int
    nodes: dict[str, yaml.Node]

    def text(self, key: str) -> str:
        node = self.nodes.get(key)
        return str(node.value).strip() if isinstance(node, yaml.ScalarNode) else ""

    def flag(self, key: str) -> bool:
        return self.text(key).lower() == "true"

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
    """The entries that have a schema under the key `required`. Any other is reported."""
    for offset, node in _items(text, found):
        fields = _fields(node, offset + node.start_mark.line + 1)
        if "(" in fields.text(required):
            yield fields._replace(line=offset + fields.nodes[required].start_mark.line + 1)
        else:
            found.problems.append(f"line {fields.line}: an entry has no `{required}:` with a schema")


def _items(text: str, found: Extraction) -> list[tuple[int, yaml.Node]]:
    """The items of the list, each with the number of lines before the text that it was read from."""
    with suppress(yaml.YAMLError):
        root = yaml.compose(text, _LOADER)
        # A stray quote may swallow entries, and still leave valid YAML.
        if isinstance(root, yaml.SequenceNode) and len(root.value) >= len(ENTRY_START.findall(text)):
            return [(0, node) for node in root.value]
    items = []
    for block in intact_blocks(text, found.problems):
        try:
            root = yaml.compose(block.text, _LOADER)
        except yaml.YAMLError as error:
            found.problems.append(_broken(block, error))
            continue
        assert isinstance(root, yaml.SequenceNode)  # a block starts with a dash
        items += [(block.offset, node) for node in root.value]
    if not items and not found.problems:
        found.problems.append("line 1: expected a YAML list of entries")
    return items


def _broken(block: Block, error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        last = block.text.rstrip().count("\n")  # what never ends fails after the block's end
        line, problem = min(error.problem_mark.line, last), error.problem
    else:
        line, problem = 0, "unreadable character"
    return f"line {block.offset + line + 1}: broken YAML ({problem}){left_out(block.text)}"
