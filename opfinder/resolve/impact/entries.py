"""The entries of PyTorch's test databases: OpInfo for operators, and those for modules and optimizers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from opfinder.aten.names import OpName
from opfinder.indexers.facts import last_name
from opfinder.model import NamedTest
from opfinder.resolve.impact.outline import Outline
from opfinder.resolve.linking.graph import Graph

SourceLines = Callable[[str], Sequence[str]]

_ENTRY_CLASS = re.compile(r"\b(\w+Info|\w+_opinfo)\(")
_MOST_LINES_TO_NAME = 4  # from an entry's class to its name, with comments between them


def opinfos_of(graph: Graph, names: Iterable[str]) -> list[NamedTest]:
    """The OpInfo entries that test these operators and functions, in their order. Variants count once."""
    entries: dict[str, NamedTest] = {}
    for name in names:
        subjects = (
            [OpName.parse(name).packet, OpName.parse(name).functional.packet]
            if "::" in name
            else _public_names(name)
        )
        for subject in dict.fromkeys(subjects):
            for path, entry in graph.catalog.opinfos[subject]:
                entries.setdefault(entry.name, NamedTest(entry.name, path, entry.line, name))
    return list(entries.values())


def _public_names(function: str) -> list[str]:
    """OpInfo knows `torch.masked._ops.sum` as `torch.masked.sum`, and a tensor's method as a function."""
    *modules, name = function.split(".")
    is_top_level = modules[1:2] == ["functional"] or modules[1:2] == ["_tensor"]
    public = ["torch"] if is_top_level else list(dict.fromkeys(m for m in modules if not m.startswith("_")))
    return [function, ".".join([*public, name])]


def entry_class(entry: NamedTest, text: Sequence[str]) -> str | None:
    """Such as `UnaryUfuncInfo`. None if the `text` of its file is not at hand."""
    found = _ENTRY_CLASS.findall("\n".join(text[max(entry.line - _MOST_LINES_TO_NAME, 0) : entry.line]))
    if found and not found[-1].endswith("Info"):  # a function makes the entry
        found = re.findall(rf"def {found[-1]}\(.*?return (\w+Info)\(", "\n".join(text), re.S)
    return found[-1] if found else None


def changed_opinfos(graph: Graph, path: str, text: Sequence[str], lines: Iterable[int]) -> list[NamedTest]:
    """The entries that some lines of an OpInfo file are in, or whose sample functions they are in."""
    table = graph.catalog.opinfos
    rows = graph.catalog.index.in_file(path)
    names = {entry.line: entry.name for _, entry in map(table.read, filter(table.holds, rows))}
    outline, lines = Outline("\n".join(text)), set(lines)
    functions = dict.fromkeys(filter(None, outline.functions_at(lines)))
    used = {function.name for function, _, _ in outline.with_callers(functions)}
    found = []
    for line, name in names.items():
        start = line if _ENTRY_CLASS.search(text[line - 1]) else line - 1
        indent = len(text[start - 1]) - len(text[start - 1].lstrip())
        inside = re.compile(rf" {{{indent + 1}}}|\s*(?:\)|#|$)")
        end = next((at for at in range(start, len(text)) if not inside.match(text[at])), len(text))
        words = re.findall(r"\w+", " ".join(text[start - 1 : end]))
        if not lines.isdisjoint(range(start, end + 1)) or not used.isdisjoint(words):
            found.append(NamedTest(name, path, line))
    return found


def listed_classes(classes: Iterable[str], database: Sequence[str]) -> list[str]:
    """Of some modules or optimizers, the names of those that have an entry in the lines of `database`."""
    listed = re.findall(r"(?:Module|Optimizer)Info\(\s*(?:torch\.nn\.)?(\w+),", "\n".join(database))
    return [name for name in dict.fromkeys(map(last_name, classes)) if name in listed]
