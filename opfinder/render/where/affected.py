"""What a change affects, and an operator's tests, on the terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from opfinder.aten.names import OpName
from opfinder.model import Affected, NamedTest, Source
from opfinder.render.styled import Text
from opfinder.render.terminal import link, node_link, printable, version_heading
from opfinder.render.views import ViewOptions
from opfinder.render.where.layout import labelled, row

_MARGIN = 10
_MOST_ROWS = 5
_MOST_NAMES = 16


def affected_lines(affected: Affected, options: ViewOptions) -> Iterator[Text]:
    yield from row(
        Text("What the change can reach", "bold"),
        Text(version_heading(affected.source), "dim"),
        options.width,
    )
    if affected.base:
        yield _labelled("since", f"commit {affected.base[:12]}")
    shown = affected.functions if options.everything else affected.functions[:_MOST_ROWS]
    for position, node in enumerate(shown):
        name = _labelled("" if position else "changed", node.name, "" if node.line else node.note)
        yield from row(name, node_link(node, affected.source), options.width)
    yield from _more(len(affected.functions) - len(shown))
    operators = list(dict.fromkeys(OpName.parse(op)._replace(overload="").short for op in affected.operators))
    yield from _names("operators", operators, options)
    python = affected.python if options.everything else dict.fromkeys(map(_without_module, affected.python))
    yield from _names("Python", list(python), options)
    yield from _names("OpInfo", [entry.name for entry in affected.opinfos], options)
    yield from _tests_and_commands(affected, options)


def suite_lines(affected: Affected, options: ViewOptions) -> Iterator[Text]:
    """An operator's OpInfo entries and tests, to follow its answer."""
    yield Text()
    yield from _places("OpInfo", affected.opinfos, affected.source, options)
    if not affected.opinfos:
        yield _labelled("OpInfo", "no entry is named after it")
    yield from _tests_and_commands(affected, options)


def _without_module(name: str) -> str:
    """`LayerNorm.forward` for a method, whose whole name may not fit on a line. A function keeps its name."""
    return re.sub(r"^[a-z_][\w.]*?\.(?=_*[A-Z]\w*\.)", "", name)


def _tests_and_commands(affected: Affected, options: ViewOptions) -> Iterator[Text]:
    yield from _places("tests", affected.tests, affected.source, options)
    yield from labelled("note", affected.notes, options.width, _MARGIN)
    if affected.commands:
        yield Text()
        yield from (Text(printable(command), "cyan") for command in affected.commands)  # whole, to be pasted


def _places(label: str, tests: Sequence[NamedTest], source: Source, options: ViewOptions) -> Iterator[Text]:
    shown = tests if options.everything else tests[:_MOST_ROWS]
    for position, test in enumerate(shown):
        where = link(test.path, test.line, source, None)
        name = _labelled("" if position else label, test.name, "inferred" if test.inferred else "")
        yield from row(name, where, options.width)
    yield from _more(len(tests) - len(shown))


def _names(label: str, names: Sequence[str], options: ViewOptions) -> Iterator[Text]:
    shown = names if options.everything else names[:_MOST_NAMES]
    more = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
    return labelled(label, [", ".join(shown) + more], options.width, _MARGIN)


def _labelled(label: str, name: str, remark: str | None = None) -> Text:
    return Text.assemble(
        (label.ljust(_MARGIN), "bold"), printable(name), (f" ({remark})" if remark else "", "dim")
    )


def _more(count: int) -> Iterator[Text]:
    if count:
        yield Text(f"{'':{_MARGIN}}and {count} more; --all lists them", "dim")
