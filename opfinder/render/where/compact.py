"""Short plain text for a coding agent, whose context is limited."""

from collections.abc import Iterable, Sequence

from opfinder.aten.names import OpName
from opfinder.model import Answer, Node, Operator, Source, walk
from opfinder.render.where.outline import one_line, outline
from opfinder.render.where.wording import node_marks, support_warnings, written_place

_MAX_TRAIL_LINES = 80
_MAX_TRAIL_LINES_OF_EVERYTHING = 400
_MAX_OVERLOADS = 20
_MAX_QUERY_CHARACTERS = 300
_MAX_ORIGINS = 60


def compact_answer(answer: Answer, everything: bool = False) -> str:
    lines = [f"{answer.query[-_MAX_QUERY_CHARACTERS:]} in {_describe(answer.source, answer.nodes)}"]
    lines += support_warnings(answer)
    if answer.failure and (line := answer.failure.user_line):
        lines.append(f"called at: {line.path}:{line.line} {line.code}")
    for node in answer.raised:
        facts = [f"requires {node.condition}"] if node.condition else []
        facts += (f"{expression} was {value}" for expression, value in node.values)
        lines.append("; ".join([f"raised: {_node(node)}", *facts]))
    lines += (f"{device}: {_node(node)}" for device, nodes in answer.answer.items() for node in nodes)
    for layer, nodes in answer.layers.items():
        described = [
            " -> ".join([" ".join([*node.devices, _node(node)]), *map(_node, node.children)])
            for node in nodes
        ]
        lines.append(f"{layer}: {'; '.join(described) or 'none'}")
    lines += [f"torch.compile: {answer.compiled}"] if answer.compiled else []
    trail = [f"{' ' * depth}{node.role} {_node(node)}" for depth, node in outline(answer.nodes, everything)]
    lines += ["trail:", *_capped(trail, _MAX_TRAIL_LINES_OF_EVERYTHING if everything else _MAX_TRAIL_LINES)]
    if answer.operators:
        lines.append(
            "overloads: " + ", ".join(_capped([operator.op for operator in answer.operators], _MAX_OVERLOADS))
        )
    if answer.reached_from:
        lines.append("reached from: " + ", ".join(_capped(answer.reached_from, _MAX_ORIGINS)))
    return _text([*lines, *(f"note: {note}" for note in answer.notes)])


def compact_operators(operators: Sequence[Operator], source: Source, limit: int) -> str:
    listed = _capped(list(map(_operator, operators)), limit)
    return _text([f"{len(operators)} found in {_describe(source)}", *listed])


def _describe(source: Source, nodes: Iterable[Node] = ()) -> str:
    """The version, and the folder or URL that the paths are under. Lines then need no links."""
    online = (node.url.partition(f"/{node.path}")[0] for node in walk(nodes) if node.url)
    if source.kind == "installed":
        return f"PyTorch {source.version} (Python is under {source.root}; C++ is as in the repository)"
    home = source.root or next(online, None)
    return f"PyTorch {source.version}" + (f" (paths are under {home})" if home else "")


def _operator(operator: Operator) -> str:
    _, bracket, signature = operator.schema.partition("(")
    text = (
        OpName.parse(operator.op).short
        + bracket
        + signature
        + " (falls back to the CPU)" * operator.falls_back
    )
    place = operator.binding or operator
    return f"{text} {place.path}:{place.line}" if operator.binding or not signature else text


def _node(node: Node) -> str:
    """A name and its range of lines, so that an agent can read just that function."""
    span = f"-{node.end_line}" if node.end_line and node.end_line != node.line else ""
    return f"{node.name} {written_place(node, span)}".rstrip() + node_marks(node)


def _capped(items: Sequence[str], limit: int) -> Sequence[str]:
    return items if len(items) <= limit else [*items[:limit], f"... and {len(items) - limit} more"]


def _text(lines: Iterable[str]) -> str:
    return "\n".join(map(one_line, lines))
