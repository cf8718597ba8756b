"""An answer as a Graphviz graph."""

from opfinder.model import Answer, Identity, Node, identity
from opfinder.render.views import ViewOptions
from opfinder.render.where.outline import one_line, outline


def dot(answer: Answer, options: ViewOptions) -> str:
    """One box for each place. The answer is filled; guessed edges and generated code are dashed."""
    best = {identity(node) for nodes in answer.answer.values() for node in nodes}
    title = _quoted(answer.query, f"PyTorch {answer.source.version}")
    ids: dict[Identity, str] = {}
    boxes, edges = [f"query [label={title}, shape=plaintext]"], []
    ancestors = ["query"]
    for depth, node in outline(answer.nodes, options.everything):
        if (key := identity(node)) not in ids:
            ids[key] = f"n{len(ids)}"
            boxes.append(f"{ids[key]} [{_box(node, key in best)}]")
        ancestors[depth + 1 :] = [ids[key]]
        style = " [style=dashed]" if node.inferred else ""
        edges.append(f"{ancestors[depth]} -> {ids[key]}{style}")
    statements = ['node [shape=box, fontname="monospace"]', *boxes, *dict.fromkeys(edges)]
    return "\n".join(["digraph trail {", *(f"  {statement};" for statement in statements), "}"])


def _box(node: Node, is_answer: bool) -> str:
    place = [f"{node.path.rpartition('/')[2]}:{node.line}"] if node.path else []
    attributes = [f"label={_quoted(' '.join([node.role, *node.devices]), node.name, *place)}"]
    if node.path:
        attributes.append(f"tooltip={_quoted(f'{node.path}:{node.line}')}")
    if node.url:
        attributes.append(f"URL={_quoted(node.url)}")
    styles = ["filled"] if is_answer else []
    if node.generated:
        styles.append("dashed")
    if styles:
        attributes.append(f"style={_quoted(','.join(styles))}")
    return ", ".join(attributes)


def _quoted(*lines: str) -> str:
    """A string of several lines. Graphviz reads backslash escapes and HTML entities even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(one_line(line).translate(escapes) for line in lines) + '"'
