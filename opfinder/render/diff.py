"""What changed between two sources, as lines of text and as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from opfinder.changes.results import Change, Difference
from opfinder.model import Node, Source
from opfinder.render.json import node_json, source_json
from opfinder.render.terminal import console, place, printable

# Unless everything is asked for, the first changes get a patch and the next ones a row.
_MAX_PATCH_LINES = 36
_LAST_PATCH_STARTS_AT = 60
_MAX_ROWS = 20
_WIDEST = 100
_KIND_STYLES = {
    "changed": "bold yellow",
    "added": "bold green",
    "removed": "bold red",
    "moved": "bold",
    "minor": "dim",
}
_LINE_STYLES = {"-": "red", "+": "green"}
_INDENT = " " * 9


def print_difference(difference: Difference, everything: bool = False) -> None:
    screen = console()
    for line in difference_lines(difference, everything, min(screen.width, _WIDEST)):
        screen.print(line)


def difference_lines(
    difference: Difference, everything: bool = False, width: int = _WIDEST, how_to_see_all: str = "add --all"
) -> Iterator[Text]:
    versions = f"PyTorch {difference.before.version} -> {difference.after.version}"
    yield Text.assemble((printable(difference.query), "bold"), f"  {versions}")
    if difference.before.version == difference.after.version:
        for label, source in (("from", difference.before), ("to", difference.after)):
            yield Text(printable(f"  {label:<5} {source.root or 'the bundled index'}"))
    for device, (was, now) in difference.answer.items():
        names = dict.fromkeys(node.name if node else "nothing" for node in (was, now))
        yield Text(printable(f"  {device.upper():<5} {' -> '.join(names)}"))
    for op, before, after in difference.schemas:
        yield Text()
        yield Text.assemble(("schema".ljust(len(_INDENT)), "bold yellow"), printable(op))
        yield from (_patch_line(sign + schema) for sign, schema in (("-", before), ("+", after)) if schema)
    listed: list[Change] = []
    used = 0
    for change in difference.changes if everything else _notable(difference.changes):
        if everything or (change.kind == "changed" and used <= _LAST_PATCH_STARTS_AT):
            lines = [Text(), *_change(change, difference, everything)]
            used += len(lines)
            yield from lines
        else:
            listed.append(change)
    if listed:
        yield Text()
        yield from (_row(change, difference, width) for change in listed[:_MAX_ROWS])
    if len(listed) > _MAX_ROWS:
        yield Text(f"... and {len(listed) - _MAX_ROWS} more", "dim")
    yield Text()
    yield from (
        Text(line)
        for total in _totals(difference, "" if everything else how_to_see_all)
        for line in textwrap.wrap(total, width)
    )
    for note in difference.notes:
        lines_of_note = textwrap.wrap(printable(f"note: {note}"), width, subsequent_indent=" " * 6)
        yield from (Text(line, "yellow") for line in lines_of_note)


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
                "backward": change.backward,
                **_sides(change.before, change.after),
                "hunks": [
                    {"from_line": old, "to_line": new, "lines": lines, "minor": minor}
                    for old, new, lines, minor in change.hunks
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


def _notable(changes: Sequence[Change]) -> list[Change]:
    """Those on the main way; failing that, those on any."""
    real = [change for change in changes if change.kind != "minor"]
    return [change for change in real if change.main] or real


def _heading(change: Change) -> Text:
    node = change.node
    remarks = ["backward"] * (change.backward and node.role != "backward") + ["side branch"] * (
        not change.main
    )
    return Text.assemble(
        (change.kind.ljust(len(_INDENT)), _KIND_STYLES[change.kind]),
        f"{'macro' if node.note_kind == 'macro' else node.role} ",
        (printable(node.name), "bold"),
        (f" ({', '.join(remarks)})" * bool(remarks), "dim"),
    )


def _row(change: Change, difference: Difference, width: int) -> Text:
    heading = _heading(change)
    link = place(change.node, difference.after if change.after else difference.before)
    if not link:
        return heading
    short = Text(link.plain.rpartition("/")[2], link.style)
    return Text.assemble(heading, " " * max(width - heading.cell_len - short.cell_len, 1), short)


def _change(change: Change, difference: Difference, everything: bool) -> Iterator[Text]:
    yield _heading(change)
    if change.before and change.before.name != change.node.name:
        yield Text(printable("  was".ljust(len(_INDENT)) + change.before.name))
    if change.before and (not change.after or change.before.path != change.after.path):
        yield _place_line("was in" if change.after else "", change.before, difference.before)
    if change.after:
        yield _place_line("", change.after, difference.after)
    if dtypes := [
        *(f"+{name}" for name in change.dtypes_added),
        *(f"-{name}" for name in change.dtypes_removed),
    ]:
        yield Text(printable(f"{_INDENT}dtype switches: {' '.join(dtypes)}"))
    patch = []
    for hunk in (hunk for hunk in change.hunks if everything or not hunk.minor):
        patch += [Text(f"@@ -{hunk.before_line} +{hunk.after_line} @@", "dim"), *map(_patch_line, hunk.lines)]
    hidden = 0 if everything or len(patch) <= _MAX_PATCH_LINES + 1 else len(patch) - _MAX_PATCH_LINES
    yield from patch[: len(patch) - hidden]
    if hidden:
        yield Text(f"... {hidden} more lines", "dim")


def _place_line(label: str, node: Node, source: Source) -> Text:
    return Text.assemble(f"  {label}".ljust(len(_INDENT)), place(node, source))


def _patch_line(line: str) -> Text:
    return Text(printable(line.rstrip()), _LINE_STYLES.get(line[0], ""))


def _totals(difference: Difference, how_to_see_all: str) -> Iterator[str]:
    kinds: list[str] = [change.kind for change in difference.changes]
    counts = {kind: kinds.count(kind) for kind in _KIND_STYLES}
    counts |= {"the same": difference.unchanged, "not compared": len(difference.uncompared)}
    if not any(counts.values()):
        return
    verdict = "" if kinds or difference.schemas or difference.uncompared else "No change. "
    yield f"{verdict}Steps: " + ", ".join(f"{count} {kind}" for kind, count in counts.items() if count) + "."
    if kinds and how_to_see_all:
        yield f"For one function's patch, diff its name; for every patch, {how_to_see_all}."
