"""Memory effects in words, with a drawing of the storage cells that a small tensor reads."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.tracing.results import Effect, Layout

_MAX_NAMES = 4
_MAX_LISTED = 4  # effects of one kind on the parts of one model or list
_MAX_ROWS, _MAX_COLUMNS = 8, 12


class Paragraph(NamedTuple):
    """What is said under one label, such as `written`."""

    label: str
    sentences: list[str]
    drawing: Sequence[str] = ()
    hint: str | None = None


def effect_paragraphs(effects: Sequence[Effect], everything: bool) -> Iterator[Paragraph]:
    """A paragraph for each effect, or one for many like effects on the parts of a model or list."""
    families: dict[tuple[str, str], list[Effect]] = defaultdict(list)
    for effect in sorted(effects, key=lambda effect: bool(effect.through)):  # an op's own target first
        families[re.split(r"[.\[]", effect.variable)[0], _label(effect)].append(effect)
    previous = Paragraph("", [])
    for (root, label), family in families.items():
        if len(family) > _MAX_LISTED and not everything:
            yield Paragraph(label, [_summary(root, family)])
            continue
        for paragraph in map(_paragraph, family):
            # Aliases of one block of memory would each repeat its drawing and hint.
            yield paragraph._replace(
                drawing=() if paragraph.drawing == previous.drawing else paragraph.drawing,
                hint=None if paragraph.hint == previous.hint else paragraph.hint,
            )
            previous = paragraph


def _label(effect: Effect) -> str:
    match effect.kind:
        case "write":
            return "written"
        case "rebind":
            return "rebound"
        case "metadata" if not effect.same_storage:
            return "repointed"
        case "metadata" if effect.before and effect.before.stride == effect.layout.stride:
            return "reshaped"
        case "metadata":
            return "restrided"
        case "view" if effect.same_as:
            return "alias"
        case "new" if effect.copy_of:
            return "copy"
    return effect.kind


def _summary(root: str, family: Sequence[Effect]) -> str:
    what = "gradients" if all(effect.variable.endswith(".grad") for effect in family) else "tensors"
    ops = list(dict.fromkeys(op for effect in family for op in effect.by))
    by = f", in place by {_names(_short(ops))}" if ops else ""
    return f"{len(family)} {what} in {root}{by}"


def _paragraph(effect: Effect) -> Paragraph:
    name, layout = effect.variable, effect.layout
    sharing = [f"shares memory with {_names(effect.shares_with)}"] if effect.shares_with else []
    left = [f"no longer shares memory with {_names(effect.left_behind)}"] if effect.left_behind else []
    drawing: Sequence[str] = ()
    match effect.kind:
        case "write":
            sentences = [f"{name}: {_write(effect)}", *(sharing if not effect.through else ())]
            if 0 < len(effect.written) < math.prod(layout.shape):
                drawing = _captioned("storage cells, [written]", _grid(layout, effect.written))
        case "metadata":
            storage = "the same storage" if effect.same_storage else "another storage"
            sentences = [
                f"{name}: the same {effect.holder} over {storage}",
                *_changes(effect),
                *sharing,
                *left,
            ]
            if effect.before and effect.same_storage:
                drawing = _before_and_after(effect.before, layout)
            elif effect.shares_with and effect.before and effect.before.cells != layout.cells:
                drawing = _captioned("storage cells it reads", _grid(layout))
        case "rebind":
            sentences = [
                f"{name} now names another {effect.holder}, {_origin(effect)}",
                _facts(effect),
                *left,
            ]
            if effect.before and effect.same_storage:
                drawing = _before_and_after(effect.before, layout)
        case "view" if effect.same_as:
            sentences = [f"{name}: another name for {effect.same_as}"]
        case "view":
            sentences = [f"{name}: {_facts(effect)}", *sharing]
            drawing = _captioned("storage cells it reads", _grid(layout))
        case _:
            sentences = [f"{name}: {_facts(effect, brief=True)}, {_origin(effect)}"]
    if effect.kind == "write" and effect.mapped_file:
        sentences.append(f"its memory is a mapping of {effect.mapped_file}")
    return Paragraph(_label(effect), sentences, drawing, effect.hint)


def _write(effect: Effect) -> str:
    total = math.prod(effect.layout.shape)
    part = f"{len(effect.written)} of {total} elements " if 0 < len(effect.written) < total else ""
    through = f" through {effect.through}" if effect.through else ""
    same = "; the values are as before" if effect.changed is False else ""
    if effect.by:
        return f"{part}in place{through}, by {_names(_short(effect.by))}{same}"
    return f"{part}changed in place, undeclared by any op" if effect.changed else "in place"


def _origin(effect: Effect) -> str:
    if effect.same_as:
        return f"the same as {effect.same_as}"
    if effect.shares_with:
        return f"a view of the memory of {_names(effect.shares_with)}"
    if effect.same_storage:
        return "a view of the old one"
    if effect.mapped_file or effect.read_only:
        mapping = "read-only mapping" if effect.read_only else "mapping"
        return f"in a {mapping} of {effect.mapped_file or 'anonymous memory'}"
    return f"copied from {effect.copy_of}" if effect.copy_of else "in memory of its own"


def _facts(effect: Effect, brief: bool = False) -> str:
    layout = effect.layout
    holder = "" if effect.holder == "tensor" else f" {effect.holder}"
    device = "" if layout.device == "cpu" else f" on {layout.device}"
    shape = "" if effect.holder == "nested tensor" else f" {layout.shape}"
    facts = f"{layout.dtype}{shape}{holder}{device}"
    if layout.stride:
        facts += f", strides {layout.stride}"
    return facts if brief or len(layout.stride) != len(layout.shape) else f"{facts}, offset {layout.offset}"


def _changes(effect: Effect) -> Iterator[str]:
    shown = {"shape": "shape", "stride": "strides", "offset": "offset", "dtype": "dtype", "device": "device"}
    for field, word in shown.items():
        old, new = getattr(effect.before, field), getattr(effect.layout, field)
        if old != new:
            yield f"{word:<7} {old} -> {new}"
        elif field in ("shape", "stride", "offset"):
            yield f"{word:<7} {new}, as before"


def _short(ops: Sequence[str]) -> list[str]:
    return [OpName.parse(op).short for op in ops]


def _names(names: Sequence[str]) -> str:
    if len(names) > _MAX_NAMES:
        names = [*names[: _MAX_NAMES - 1], f"{len(names) - _MAX_NAMES + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _grid(layout: Layout, marked: Sequence[int] = ()) -> list[str]:
    """One row per innermost run of elements; empty if that would not be taken in at a glance."""
    columns = layout.shape[-1] if layout.shape else 1
    if not layout.cells or columns > _MAX_COLUMNS or len(layout.cells) > columns * _MAX_ROWS:
        return []
    width = len(str(max(layout.cells))) + 2
    cells = [(f"[{cell}]" if n in marked else f"{cell} ").rjust(width) for n, cell in enumerate(layout.cells)]
    return ["".join(cells[start : start + columns]) for start in range(0, len(cells), columns)]


def _captioned(caption: str, rows: list[str]) -> list[str]:
    return [f"{caption}:", *rows] if rows else []


def _before_and_after(before: Layout, after: Layout) -> list[str]:
    left, right = _grid(before), _grid(after)
    if not (left and right) or left == right:
        return []
    width = max(len(row) for row in (*left, " before")) + 4
    rows = zip_longest([" before", *left], [" after", *right], fillvalue="")
    return _captioned("storage cells it reads", [old.ljust(width) + new for old, new in rows])
