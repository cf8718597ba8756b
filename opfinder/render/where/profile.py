"""The costliest kernels of a profile, for the terminal and as JSON."""

from collections.abc import Iterator
from typing import Any

from opfinder.profiles.hotspots import Hotspot, Profile
from opfinder.render.json import node_json, source_json
from opfinder.render.styled import Text
from opfinder.render.terminal import node_link, printable, version_heading
from opfinder.render.where.layout import clipped, labelled, row
from opfinder.render.where.wording import node_marks

_INDENT = " " * 7
_WIDEST = 120


def profile_lines(profile: Profile, width: int) -> Iterator[Text]:
    width = min(width, _WIDEST)
    what = "on the GPU" if profile.clock == "device" else "on the CPU, each without the operators inside it"
    title = Text(f"{_duration(profile.microseconds)} {what}", "bold")
    yield from row(title, Text(version_heading(profile.source), "dim"), width)
    for hotspot in profile.hotspots:
        share = 100 * hotspot.microseconds / (profile.microseconds or 1)
        figures = Text(f"{_duration(hotspot.microseconds)}, {hotspot.calls:,}x")
        name = clipped(hotspot.name.removeprefix("void "), width - len(_INDENT) - figures.cell_len - 1).plain
        yield Text()
        yield from row(Text.assemble((f"{share:5.1f}% ", "green"), (name, "bold")), figures, width)
        yield from _details(hotspot, profile, width)
    if hidden := profile.names - len(profile.hotspots):
        yield Text()
        yield Text(f"and {hidden:,} more; --all shows up to 100", "dim")
    yield from [Text(), *labelled("note", profile.notes, width, len(_INDENT))] if profile.notes else []


def profile_json(profile: Profile) -> dict[str, Any]:
    hotspots = [{**vars(one), "source": one.source and node_json(one.source)} for one in profile.hotspots]
    return {**vars(profile), "hotspots": hotspots, "source": source_json(profile.source)}


def _details(hotspot: Hotspot, profile: Profile, width: int) -> Iterator[Text]:
    if hotspot.operators and hotspot.operators != (hotspot.name,):
        verb = "may be for" if hotspot.operators_inferred else "for"
        yield Text.assemble(_INDENT, clipped(f"{verb} {', '.join(hotspot.operators)}", width - len(_INDENT)))
    if node := hotspot.source:
        name = Text.assemble(_INDENT, printable(node.name), (printable(node_marks(node)), "dim"))
        yield from row(name, node_link(node, profile.source), width)
    called_from = ", ".join(filter(None, (hotspot.module, hotspot.user_line)))
    is_said = node and (not hotspot.note or (node.note and node.note in hotspot.note))
    remarks = {
        "": None if is_said else hotspot.note,
        "top caller ": called_from,
        "top shapes ": hotspot.shapes,
    }
    for label, remark in remarks.items():
        yield from [Text.assemble(_INDENT, clipped(label + remark, width - len(_INDENT)))] if remark else []
    if hotspot.kernel_file:  # a path stays whole
        yield Text.assemble(_INDENT, (printable(hotspot.kernel_file), "cyan"))


def _duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{microseconds / size:,.2f} {unit}"
    return f"{microseconds:.1f} us"
