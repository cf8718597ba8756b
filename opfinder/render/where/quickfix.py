"""An answer as an editor's jump list."""

from opfinder.model import Answer, Identity, Node, identity
from opfinder.render.views import ViewOptions
from opfinder.render.where.outline import one_line, outline
from opfinder.render.where.wording import borrowed_from, node_marks


def quickfix(answer: Answer, options: ViewOptions) -> str:
    """`path:line: text`, best first and each place once. Paths are absolute if the files are on disk."""
    best = [("raise", node) for node in answer.raised]
    best += [(device.upper(), node) for device, node in _best_first(answer)]
    trail = [(node.role, node) for _, node in outline(answer.nodes, options.everything)]
    lines: dict[Identity, str] = {}
    for label, node in (*best, *trail):
        if node.path and node.line:
            path = answer.source.local_file(node.path) or node.path
            text = f"{path}:{node.line}: {label} {node.name}{node_marks(node)}"
            text += f" (the line in {borrowed_from(node)})" if node.version else ""
            lines.setdefault(identity(node), one_line(text))
    return "\n".join(lines.values())


def _best_first(answer: Answer) -> list[tuple[str, Node]]:
    """The first choice of each device, then the second of each, and so on."""
    ranked = [
        (rank, device, node) for device, nodes in answer.answer.items() for rank, node in enumerate(nodes)
    ]
    return [(device, node) for _, device, node in sorted(ranked, key=lambda entry: entry[0])]
