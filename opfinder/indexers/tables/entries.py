"""Reads a YAML list of mappings, with the line of each. Composing nodes is enough, and is faster."""

from collections.abc import Iterator
from typing import NamedTuple

import yaml
from yaml.scanner import ScannerError

from opfinder.indexers.extraction import Extraction

_MOST_BROKEN_ENTRIES = 20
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
    for node in _items(text, found):
        fields = _fields(node, node.start_mark.line + 1)
        if "(" in fields.text(required):
            yield fields._replace(line=fields.nodes[required].start_mark.line + 1)
        else:
            found.problems.append(f"line {fields.line}: an entry has no `{required}:` with a schema")


def _items(text: str, found: Extraction) -> list[yaml.Node]:
    """The items of the list. One that is broken is blanked out, so that the others are still read."""
    for _ in range(_MOST_BROKEN_ENTRIES):
        try:
            root = yaml.compose(text, _LOADER)
        except yaml.YAMLError as error:
            line = _report(error, found)
            if line is None or (mended := _without_entry_at(line, text)) == text:
                return []
            text = mended
            continue
        if isinstance(root, yaml.SequenceNode):
            return list(root.value)
        if not found.problems:
            found.problems.append("line 1: expected a YAML list of entries")
        return []
    return []


def _report(error: yaml.YAMLError, found: Extraction) -> int | None:
    """Notes the problem, and returns the line at fault, counted from 0, if the parser names one."""
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        found.problems.append("broken YAML (unreadable character)")
        return None
    found.problems.append(f"line {error.problem_mark.line + 1}: broken YAML ({error.problem})")
    if isinstance(error, ScannerError) and error.context_mark:  # where the token that never ends began
        return error.context_mark.line
    return error.problem_mark.line


def _without_entry_at(line: int, text: str) -> str:
    lines = text.split("\n")
    starts = [number for number, written in enumerate(lines) if written.startswith("-")]
    if line in starts[1:] and "(" in lines[line]:  # an entry that never ends fails at the next one
        line -= 1
    first = max((start for start in starts if start <= line), default=0)
    end = min((start for start in starts if start > line), default=len(lines))
    lines[first:end] = [""] * (end - first)
    return "\n".join(lines)
