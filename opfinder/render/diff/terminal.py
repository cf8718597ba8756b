"""What changed between two sources, in the terminal."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from opfinder.changes.results import Change, Difference
from opfinder.model import Node, Source
from opfinder.render.terminal import place, printable
from opfinder.render.views import ViewOptions

# Unless everything is asked for, the first changes get a patch and the next ones a row.
_MAX_PATCH_LINES = 36
_LAST_PATCH_STARTS_AT = 60
_MAX_ROWS = 20
WIDEST = 100
_KIND_STYLES = {
    "changed": "bold yellow",
    "added": "bold green",
    "removed": "bold red",
    "moved": "bold",
    "minor": "dim",
}
_LINE_STYLES = {"-": "red", "+": "green"}
_INDENT = " " * 9


def difference_lines(
    difference: Difference, options: ViewOptions, how_to_see_all: str = "add --all"
) -> Iterator[Text]:
    width = min(options.width, WIDEST)
    yield from _summary(difference)
    yield from _schemas(difference)
    if options.everything:
        for change in difference.changes:
            yield from _change(change, difference, everything=True)
    else:
        yield from _notable_changes(difference, width)
    yield Text()
    for total in _totals(difference, "" if options.everything else how_to_see_all):
        yield from map(Text, textwrap.wrap(total, width))
    for note in difference.notes:
        for line in textwrap.wrap(printable(f"note: {note}"), width, subsequent_indent=" " * 6):
            yield Text(line, "yellow")


def _summary(difference: Difference) -> Iterator[Text]:
    """The two sources, and each device's best hit in them."""
    versions = f"PyTorch {difference.before.version} -> {difference.after.version}"
    yield Text.assemble((printable(difference.query), "bold"), f"  {versions}")
    if difference.before.version == difference.after.version:
        for label, source in (("from", difference.before), ("to", difference.after)):
            yield Text(printable(f"  {label:<5} {source.root or 'the bundled index'}"))
    for device, (was, now) in difference.answer.items():
        names = dict.fromkeys(node.name if node else "nothing" for node in (was, now))
        yield Text(printable(f"  {device.upper():<5} {' -> '.join(names)}"))


def _schemas(difference: Difference) -> Iterator[Text]:
    for op, before, after in difference.schemas:
        yield Text()
        yield Text.assemble(("schema".ljust(len(_INDENT)), "bold yellow"), printable(op))
        yield from (_patch_line(sign + schema) for sign, schema in (("-", before), ("+", after)) if schema)


def _notable_changes(difference: Difference, width: int) -> Iterator[Text]:
    """The changes to main nodes or, if there are none, to any node. Minor ones are left out."""
    real = [change for change in difference.changes if change.kind != "minor"]
    patches: list[Text] = []
    listed: list[Change] = []
    for change in [change for change in real if change.main] or real:
        if change.kind == "changed" and len(patches) <= _LAST_PATCH_STARTS_AT:
            patches += _change(change, difference, everything=False)
        else:
            listed.append(change)
    yield from patches
    if listed:
        yield Text()
        yield from (_row(change, difference, width) for change in listed[:_MAX_ROWS])
    if len(listed) > _MAX_ROWS:
        yield Text(f"... and {len(listed) - _MAX_ROWS} more", "dim")


def _heading(change: Change) -> Text:
    node = change.node
    role = "macro" if node.note_kind == "macro" else node.role
    heading = Text.assemble(
        (change.kind.ljust(len(_INDENT)), _KIND_STYLES[change.kind]),
        f"{role} ",
        (printable(node.name), "bold"),
    )
    remarks = ["backward"] if change.backward and node.role != "backward" else []
    if not change.main:
        remarks.append("side branch")
    if remarks:
        heading.append(f" ({', '.join(remarks)})", "dim")
    return heading


def _row(change: Change, difference: Difference, width: int) -> Text:
    heading = _heading(change)
    link = place(change.node, difference.after if change.after else difference.before)
    if not link:
        return heading
    short = Text(link.plain.rpartition("/")[2], link.style)
    return Text.assemble(heading, " " * max(width - heading.cell_len - short.cell_len, 1), short)


def _change(change: Change, difference: Difference, everything: bool) -> Iterator[Text]:
    """One change in full, after a blank line."""
    yield Text()
    yield _heading(change)
    if change.before and change.before.name != change.node.name:
        yield Text(printable("  was".ljust(len(_INDENT)) + change.before.name))
    if change.before and (not change.after or change.before.path != change.after.path):
        yield _place_line("was in" if change.after else "", change.before, difference.before)
    if change.after:
        yield _place_line("", change.after, difference.after)
    dtypes = [f"+{name}" for name in change.dtypes_added] + [f"-{name}" for name in change.dtypes_removed]
    if dtypes:
        yield Text(printable(f"{_INDENT}dtype switches: {' '.join(dtypes)}"))
    yield from _patch(change, everything)


def _patch(change: Change, everything: bool) -> list[Text]:
    lines = []
    for hunk in change.hunks:
        if everything or not hunk.minor:
            lines.append(Text(f"@@ -{hunk.before_line} +{hunk.after_line} @@", "dim"))
            lines += map(_patch_line, hunk.lines)
    hidden = len(lines) - _MAX_PATCH_LINES
    if everything or hidden <= 1:
        return lines
    return [*lines[:_MAX_PATCH_LINES], Text(f"... {hidden} more lines", "dim")]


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
