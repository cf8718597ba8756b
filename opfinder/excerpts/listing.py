"""Chooses the code for an answer, and fits it into a number of lines."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from opfinder.excerpts.files import SourceFiles
from opfinder.excerpts.kernels import KernelCode, Piece
from opfinder.excerpts.reading import Fold
from opfinder.excerpts.references import References
from opfinder.model import Answer, Identity, Node, identity, walk
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.trails.nodes import NodeMaker

_HEADING_LINES = 4  # at most: a blank line, the name, the place and a note
_FEWEST_LINES = 8
_LONGEST_WHOLE = 70  # a longer function is easier to read without its bookkeeping
_LONGEST_WRAPPER = 16
_LONGEST_CONTEXT = 14
_MOST_FORMULAS = 3
_MOST_SHIPPED = 3
_SAYS_NOTHING = re.compile(r"[\s(){};]*|\s*(?:#\s|#pragma|#endif|//).*")


class CodeLine(NamedTuple):
    """A line of source. One without a number stands for folded lines, and its text says what they are."""

    number: int | None
    text: str


class Excerpt(NamedTuple):
    """The lines of one function that are worth reading, without their common indentation."""

    node: Node
    lines: tuple[CodeLine, ...]
    note: str = ""
    device: str = ""  # empty for code that is no one device's


class Listing(NamedTuple):
    excerpts: tuple[Excerpt, ...]
    lacks_source: bool  # the text of a first answer is not on disk


class Lister:
    """Makes the listing of one answer, which must hold its whole trail."""

    def __init__(self, graph: Graph, nodes: NodeMaker, answer: Answer, is_float32: bool) -> None:
        self._answer = answer
        self._files = SourceFiles(nodes, is_float32)
        self._kernels = KernelCode(graph, nodes, self._files, answer)
        self._references = References(graph, nodes, self._files)

    def listing(self, most_lines: int | None) -> Listing:
        """At most `most_lines` for a device, headings included. With None, nothing is folded."""
        answer = self._answer
        lacks_source = any(not node.generated and not self._files.read(node) for node in answer.best)
        devices = [device for device, nodes in answer.answer.items() if nodes and not answer.raised]
        by_device = {device: self._kernels.pieces(device) for device in devices}
        shared = self._pieces_at(self._formulas() or (() if devices or answer.unsupported else answer.best))
        if lacks_source and not answer.raised:
            # The headers and Python code that a wheel has are few, so all devices share the lines.
            shipped = [piece for turn in zip_longest(*by_device.values()) for piece in turn if piece]
            shipped = list({identity(piece.node): piece for piece in shipped}.values())[:_MOST_SHIPPED]
            shared += [*self._references.pieces(answer), *shipped] or self._pieces_at(self._schema())
            by_device = {}
        if not answer.is_device_specific:
            shared, by_device = [*shared, *next(iter(by_device.values()), [])], {}
        return Listing(tuple(self._excerpts(shared, by_device, most_lines)), lacks_source)

    def _formulas(self) -> list[Node]:
        """For a backward, its entries in derivatives.yaml."""
        roots = self._answer.nodes if self._answer.nodes[0].role == "backward" else ()
        return [root for root in roots if root.role == "backward" and root.main][:_MOST_FORMULAS]

    def _schema(self) -> list[Node]:
        return [node for node in walk(self._answer.nodes) if node.role == "op" and node.main][:1]

    def _pieces_at(self, nodes: Sequence[Node]) -> list[Piece]:
        return [Piece(node, reading) for node in nodes if (reading := self._files.read(node))]

    def _excerpts(
        self, shared: list[Piece], by_device: dict[str, list[Piece]], most_lines: int | None
    ) -> Iterator[Excerpt]:
        shown: set[Identity] = set()
        for device, pieces in {"": shared, **by_device}.items():
            new = {identity(piece.node): piece for piece in self._with_macros(pieces)}
            fitted = self._fitted([piece for key, piece in new.items() if key not in shown], most_lines)
            # A caller reads best before the kernels that it leads to.
            for piece, lines in sorted(fitted, key=lambda pair: not pair[0].is_context):
                shown.add(identity(piece.node))
                is_common = len(by_device) > 1 and all(
                    identity(piece.node) in (identity(one.node) for one in others)
                    for others in by_device.values()
                )
                yield Excerpt(
                    piece.node,
                    lines,
                    piece.note,
                    "" if is_common else device or device_of_path(piece.node.path or ""),
                )
            if most_lines and not device:
                most_lines -= sum(len(lines) + _HEADING_LINES for _, lines in fitted)

    def _with_macros(self, pieces: Sequence[Piece]) -> Iterator[Piece]:
        """The use of a macro shows only its arguments, so its definition follows."""
        for piece in pieces:
            yield piece
            macro = None if piece.reading.statements else piece.node.macro
            if macro and (reading := self._files.macro(macro.path, macro.line)):
                yield Piece(Node("helper", *macro), reading, note="the macro that makes it")

    def _fitted(self, pieces: Sequence[Piece], room: int | None) -> list[tuple[Piece, tuple[CodeLine, ...]]]:
        """Gives each piece its essence, in order. The room that is left goes to showing them whole."""
        if room is None:
            return [(piece, self._lines(piece, set(piece.reading.lines))) for piece in pieces]
        fitted: list[tuple[Piece, tuple[CodeLine, ...]]] = []
        for position, piece in enumerate(pieces):
            share = (room if position == len(pieces) - 1 else room * 2 // 3) - _HEADING_LINES
            if share >= _FEWEST_LINES or not fitted:
                lines = self._essence(piece, max(share, _FEWEST_LINES), is_alone=len(pieces) == 1)
                fitted.append((piece, lines))
                room -= len(lines) + _HEADING_LINES
        for position, (piece, lines) in enumerate(fitted):
            whole = self._lines(piece, piece.reading.unfolded())
            if len(whole) <= min(len(lines) + room, _longest_whole(piece, is_alone=len(pieces) == 1)):
                fitted[position] = piece, whole
                room -= len(whole) - len(lines)
        return fitted

    def _essence(self, piece: Piece, room: int, is_alone: bool) -> tuple[CodeLine, ...]:
        reading = piece.reading
        room = min(room, _LONGEST_CONTEXT) if piece.is_context else room
        for most in range(room, 0, -1):  # the marks for folded lines need room too
            kept = reading.essence(piece.calls, most, only_calls=piece.is_context)
            if not kept or (is_alone and not reading.operations and not piece.calls):
                kept = set(sorted(reading.unfolded())[:most])
            kept |= {
                line + 1 for line in kept if line + 2 in kept
            } - reading.folds.keys()  # no longer than a mark
            if len(lines := self._lines(piece, kept)) <= room:
                break
        return lines

    def _lines(self, piece: Piece, kept: set[int]) -> tuple[CodeLine, ...]:
        source, reading = self._files.lines(piece.node.path or ""), piece.reading
        numbers = sorted(kept)
        written = "\n".join(source[number - 1].rstrip().expandtabs(4) for number in numbers)
        texts = dict(zip(numbers, textwrap.dedent(written).split("\n"), strict=False))
        lines: list[CodeLine] = []
        for is_kept, run in groupby(reading.lines, key=kept.__contains__):
            if is_kept:
                lines += (CodeLine(number, texts[number]) for number in run)
                continue
            folds = {
                reading.folds.get(number) for number in run if not _SAYS_NOTHING.fullmatch(source[number - 1])
            }
            if folds := folds - {Fold.BOILERPLATE}:
                reasons = [] if None in folds else sorted(fold.value for fold in folds if fold)
                lines.append(CodeLine(None, ", ".join(reasons)))
        return tuple(
            line for line, above in zip(lines, [None, *lines], strict=False) if _adds_to(line, above)
        )


def _longest_whole(piece: Piece, is_alone: bool) -> int:
    if is_alone:
        return len(piece.reading.lines) if piece.node.role == "python" else _LONGEST_WHOLE
    return _LONGEST_WRAPPER if piece.is_context or not piece.reading.operations else _LONGEST_WHOLE


def _adds_to(line: CodeLine, above: CodeLine | None) -> bool:
    """False for a blank line that follows another, or follows a fold."""
    return bool(line.text) or not line.number or (above is not None and above.number == line.number - 1)
