"""An answer for other programs: an editor's jump list, a forum post, a Graphviz graph.

Each shows the short trail, or with `everything` the whole one. None ends with a newline.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from opfinder.model import Answer, Node, Source, identity
from opfinder.render.terminal import printable


def quickfix(answer: Answer, everything: bool = False) -> str:
    """`path:line: text`, best first and each place once. Paths are absolute if the files are on disk."""
    best = [(device.upper(), node) for device, node in _best_first(answer)]
    trail = [(node.role, node) for _, node in outline(answer.nodes, everything)]
    lines: dict[tuple[str, int, str], str] = {}
    for label, node in (*best, *trail):
        if node.path and node.line:
            path = answer.source.local_file(node.path) or node.path
            text = f"{path}:{node.line}: {label} {node.name}{remarks(node)}"
            lines.setdefault((node.path, node.line, node.name), one_line(text))
    return "\n".join(lines.values())


def markdown(answer: Answer, everything: bool = False) -> str:
    blocks = [f"**{_code(answer.query)}** in PyTorch {_prose(answer.source.version)}"]
    best = [
        f"- **{_prose(device.upper())}**: {_linked(node, answer.source)}"
        for device, nodes in answer.answer.items()
        for node in nodes
    ]
    if best:
        blocks.append("\n".join(best))
    trail = [
        f"{'  ' * depth}- {node.role} {_linked(node, answer.source)}"
        for depth, node in outline(answer.nodes, everything)
    ]
    if trail:
        blocks += ["Trail:", "\n".join(trail)]
    if answer.reached_from:
        blocks.append("Reached from: " + ", ".join(map(_code, answer.reached_from)))
    return "\n\n".join([*blocks, *(f"Note: {_prose(note)}" for note in answer.notes)])


def dot(answer: Answer, everything: bool = False) -> str:
    """One box for each place. The answer is filled; guessed edges and generated code are dashed."""
    best = {identity(node) for _, node in _best_first(answer)}
    title = _quoted(answer.query, f"PyTorch {answer.source.version}")
    ids: dict[object, str] = {}
    boxes, edges = [f"query [label={title}, shape=plaintext]"], []
    ancestors = ["query"]
    for depth, node in outline(answer.nodes, everything):
        if (key := identity(node)) not in ids:
            ids[key] = f"n{len(ids)}"
            boxes.append(f"{ids[key]} [{_box(node, key in best)}]")
        ancestors[depth + 1 :] = [ids[key]]
        edges.append(f"{ancestors[depth]} -> {ids[key]}{' [style=dashed]' * node.inferred}")
    statements = ['node [shape=box, fontname="monospace"]', *boxes, *dict.fromkeys(edges)]
    return "\n".join(["digraph trail {", *(f"  {statement};" for statement in statements), "}"])


def outline(nodes: Sequence[Node], everything: bool) -> Iterator[tuple[int, Node]]:
    """The nodes to show, parents first, with their depth. A trail with no main line is shown whole."""
    return _outline(nodes, everything or not any(node.main for node in nodes), 0)


def remarks(node: Node) -> str:
    found = ["generated"] * node.generated + ["inferred"] * node.inferred + ([node.note] if node.note else [])
    return f" ({'; '.join(found)})" if found else ""


def one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))


def _outline(nodes: Sequence[Node], everything: bool, depth: int) -> Iterator[tuple[int, Node]]:
    for node in nodes:
        if everything or node.main:
            yield depth, node
            yield from _outline(node.children, everything, depth + 1)


def _best_first(answer: Answer) -> list[tuple[str, Node]]:
    """The first choice of each device, then the second of each, and so on."""
    ranked = [
        (rank, device, node) for device, nodes in answer.answer.items() for rank, node in enumerate(nodes)
    ]
    return [(device, node) for _, device, node in sorted(ranked, key=lambda entry: entry[0])]


def _code(text: str) -> str:
    """A code span, fenced by more backticks than the text holds."""
    text = one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def _prose(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~#$!]", r"\\\g<0>", one_line(text))


def _linked(node: Node, source: Source) -> str:
    text = _code(node.name)
    if node.path:
        path = node.path
        for folder in source.extras:  # a post need not tell where on the disk the extension lies
            if Path(path).is_relative_to(folder):
                path = Path(path).relative_to(folder.parent).as_posix()
        place = _code(f"{path}:{node.line}")
        text += f" at [{place}]({quote(node.url, safe=':/#%')})" if node.url else f" at {place}"
    return text + _prose(remarks(node))


def _box(node: Node, is_answer: bool) -> str:
    place = [f"{node.path.rpartition('/')[2]}:{node.line}"] if node.path else []
    attributes = [f"label={_quoted(' '.join([node.role, *node.devices]), node.name, *place)}"]
    if node.path:
        attributes.append(f"tooltip={_quoted(f'{node.path}:{node.line}')}")
    if node.url:
        attributes.append(f"URL={_quoted(node.url)}")
    if styles := ["filled"] * is_answer + ["dashed"] * node.generated:
        attributes.append(f"style={_quoted(','.join(styles))}")
    return ", ".join(attributes)


def _quoted(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(one_line(line).translate(escapes) for line in lines) + '"'
