"""An answer for a forum post or a bug report."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from opfinder.model import Answer, Failure, Node, Source
from opfinder.render.views import ViewOptions
from opfinder.render.where.outline import one_line, outline
from opfinder.render.where.wording import node_marks, support_warnings, written_place


def markdown(answer: Answer, options: ViewOptions) -> str:
    asked = answer.failure.error if answer.failure else answer.query
    blocks = [f"**{_code(asked)}** in PyTorch {_prose(answer.source.version)}"]
    blocks += map(_prose, support_warnings(answer))
    best = list(_failure(answer.failure)) if answer.failure else []
    best += [f"- **Raised** in {_linked(node, answer.source)}{_condition(node)}" for node in answer.raised]
    best += [
        f"- **{_prose(device.upper())}**: {_linked(node, answer.source)}"
        for device, nodes in answer.answer.items()
        for node in nodes
    ]
    best += [
        f"- **{layer}**: {_linked(node, answer.source)}"
        for layer, nodes in answer.layers.items()
        for node in nodes
    ]
    if best:
        blocks.append("\n".join(best))
    trail = [
        f"{'  ' * depth}- {node.role} {_linked(node, answer.source)}"
        for depth, node in outline(answer.nodes, options.everything)
    ]
    if trail:
        blocks += ["Trail:", "\n".join(trail)]
    if answer.reached_from:
        blocks.append("Reached from: " + ", ".join(map(_code, answer.reached_from)))
    return "\n\n".join([*blocks, *(f"Note: {_prose(note)}" for note in answer.notes)])


def _failure(failure: Failure) -> Iterator[str]:
    """A post need not tell the folder of the user's file."""
    if line := failure.user_line:
        place = _code(f"{line.path.rpartition('/')[2]}:{line.line}")
        yield f"- **Called** at {place}" + (f": {_code(line.code)}" if line.code else "")
    if failure.operator:
        yield f"- **Operator**: {_code(failure.operator)}"


def _condition(node: Node) -> str:
    return f", unless {_code(node.condition)}" if node.condition else ""


def _code(text: str) -> str:
    """A code span, fenced by more backticks than the text holds."""
    text = one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def _prose(text: str) -> str:
    """Text with Markdown's special characters escaped."""
    return re.sub(r"[\\`*_\[\]<>&|~#$!]", r"\\\g<0>", one_line(text))


def _linked(node: Node, source: Source) -> str:
    text = _code(node.name)
    if node.path:
        path = node.path
        for folder in source.extras:  # a post need not tell where on the disk the extension lies
            if Path(path).is_relative_to(folder):
                path = Path(path).relative_to(folder.parent).as_posix()
        place = _code(written_place(replace(node, path=path)))
        text += f" at [{place}]({quote(node.url, safe=':/#%')})" if node.url else f" at {place}"
    return text + _prose(node_marks(node))
