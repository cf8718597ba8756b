"""What changed between two sources, as lines of text and as JSON."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from opfinder.changes.results import Change, Difference
from opfinder.model import Node, Source
from opfinder.render.json import node_json, source_json
from opfinder.render.terminal import console, place, printable

_MAX_PATCH_LINES = 40  # for one step, unless everything is asked for
_MAX_STEPS = 30
_KIND_STYLES = {"changed": "bold yellow", "added": "bold green", "removed": "bold red", "moved": "bold"}
_LINE_STYLES = {"-": "red", "+": "green"}
_INDENT = " " * 9


def print_difference(difference: Difference, everything: bool = False) -> None:
    screen = console()
    for line in difference_lines(difference, everything):
        screen.print(line)


def difference_lines(difference: Difference, everything: bool = False) -> Iterator[Text]:
    versions = f"PyTorch {difference.before.version} -> {difference.after.version}"
    yield Text.assemble((printable(difference.query), "bold"), f"  {versions}")
    for device, (was, now) in difference.answer.items():
        names = dict.fromkeys(node.name if node else "nothing" for node in (was, now))
        yield Text(printable(f"  {device.upper():<5} {' -> '.join(names)}"))
    for op, before, after in difference.schemas:
        yield Text()
        yield Text.assemble(("schema".ljust(len(_INDENT)), "bold yellow"), printable(op))
        yield from (_patch_line(sign + schema) for sign, schema in (("-", before), ("+", after)) if schema)
    shown = difference.changes if everything else [c for c in difference.changes if c.main][:_MAX_STEPS]
    for change in shown:
        yield Text()
        yield from _change(change, difference, everything)
    yield Text()
    yield Text(_totals(difference, len(shown)))
    yield from (Text(printable(f"note: {note}"), "yellow") for note in difference.notes)


def difference_json(difference: Difference) -> dict[str, Any]:
    return {
        "query": difference.query,
        "from": source_json(difference.before),
        "to": source_json(difference.after),
        "answer": {device: _sides(*nodes) for device, nodes in difference.answer.items()},
        "schemas": [{"op": op, "from": before, "to": after} for op, before, after in difference.schemas],
        "changes": [
            {
                "kind": change.kind,
                "name": change.node.name,
                "main": change.main,
                **_sides(change.before, change.after),
                "hunks": [
                    {"from_line": old, "to_line": new, "lines": lines} for old, new, lines in change.hunks
                ],
                "dtypes_added": change.dtypes_added,
                "dtypes_removed": change.dtypes_removed,
            }
            for change in difference.changes
        ],
        "unchanged": difference.unchanged,
        "uncompared": list(map(node_json, difference.uncompared)),
        "notes": difference.notes,
    }


def _sides(before: Node | None, after: Node | None) -> dict[str, Any]:
    return {"from": before and node_json(before), "to": after and node_json(after)}


def _change(change: Change, difference: Difference, everything: bool) -> Iterator[Text]:
    node = change.node
    role = "macro" if node.note == "macro" else node.role
    yield Text.assemble(
        (change.kind.ljust(len(_INDENT)), _KIND_STYLES[change.kind]),
        f"{role} ",
        (printable(node.name), "bold"),
    )
    if change.before and (not change.after or change.before.path != change.after.path):
        yield _place_line("was in" if change.after else "", change.before, difference.before)
    if change.after:
        yield _place_line("", change.after, difference.after)
    if dtypes := [
        *(f"+{name}" for name in change.dtypes_added),
        *(f"-{name}" for name in change.dtypes_removed),
    ]:
        yield Text(printable(f"  dtypes {' '.join(dtypes)}"))
    patch = []
    for hunk in change.hunks:
        patch += [Text(f"@@ -{hunk.before_line} +{hunk.after_line} @@", "dim"), *map(_patch_line, hunk.lines)]
    hidden = 0 if everything or len(patch) <= _MAX_PATCH_LINES + 1 else len(patch) - _MAX_PATCH_LINES
    yield from patch[: len(patch) - hidden]
    if hidden:
        yield Text(f"... {hidden} more lines; --all shows them", "dim")


def _place_line(label: str, node: Node, source: Source) -> Text:
    return Text.assemble(f"  {label}".ljust(len(_INDENT)), place(node, source))


def _patch_line(line: str) -> Text:
    return Text(printable(line.rstrip()), _LINE_STYLES.get(line[0], ""))


def _totals(difference: Difference, shown: int) -> str:
    kinds = [change.kind for change in difference.changes]
    counts = {kind: kinds.count(kind) for kind in _KIND_STYLES}
    counts |= {"the same": difference.unchanged, "not compared": len(difference.uncompared)}
    totals = "Steps: " + ", ".join(f"{count} {kind}" for kind, count in counts.items() if count) + "."
    if hidden := len(kinds) - shown:
        return f"{totals}\nNot shown: {hidden} of the changes; --all shows them."
    return totals if kinds or difference.schemas or difference.uncompared else f"No change. {totals}"
