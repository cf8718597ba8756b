"""Short phrases about nodes, dtypes and operators, shared by the views of a lookup."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opfinder.aten.names import OpName
from opfinder.model import Answer, Node, Operator

_MOST_OVERLOADS = 5
_DTYPE_GROUPS = {
    "integers": ("uint8", "int8", "int16", "int32", "int64"),
    "uint16/32/64": ("uint16", "uint32", "uint64"),
    "float16/32/64": ("float16", "float32", "float64"),
    "float32/64": ("float32", "float64"),
    "complex32/64/128": ("complex32", "complex64", "complex128"),
    "complex64/128": ("complex64", "complex128"),
}


def node_marks(node: Node) -> str:
    """` (generated; inferred; the note)`, with those that apply, or nothing."""
    marks = []
    if node.generated:
        marks.append("generated")
    if node.inferred:
        marks.append("inferred")
    if node.ruled_out:
        marks.append("ruled out by the call")
    if node.note:
        marks.append(node.note)
    return f" ({'; '.join(marks)})" if marks else ""


class Marks:
    """The marks of the nodes on one screen. What "new" means is said at its first mention alone."""

    def __init__(self) -> None:
        self._explained: set[str] = set()

    def of(self, node: Node) -> str:
        if node.note and node.note.startswith("new; "):
            if node.note in self._explained:
                return node_marks(replace(node, note="new"))
            self._explained.add(node.note)
        return node_marks(node)


def is_generated_binding(node: Node) -> bool:
    """Whether a binding has only the place of its generator, which is the same for every operator."""
    return node.role == "binding" and node.generated and (node.path or "").endswith(".py")


def written_place(node: Node, span: str = "") -> str:
    """`path:line` in plain text, with the release that the line is from if that is another."""
    line = f":{node.line}{span}" if node.line else ""
    return f"{node.path or ''}{line}" + (f" in {borrowed_from(node)}" if node.version else "")


def borrowed_from(node: Node) -> str:
    """The release that a node's line is from, and whether the installed torch is known to have its code."""
    return f"{node.version}{'' if node.confirmed else ', unchecked'}"


def dtype_summary(dtypes: Sequence[str]) -> str:
    """Lists dtypes, with one name for each whole group."""
    names = list(dtypes)
    for group, members in _DTYPE_GROUPS.items():
        if set(members) <= set(names):
            names = [group if name == members[0] else name for name in names if name not in members[1:]]
    return ", ".join(names)


def memory_summary(operator: Operator) -> list[str]:
    """What an operator writes, and whether it returns a view."""
    facts = [f"writes {', '.join(operator.writes)}"] if operator.writes else []
    if operator.undeclared_writes:
        facts.append(f"can write {', '.join(operator.undeclared_writes)} without declaring it")
    if operator.returns_view:
        facts.append("can return a view")
    return facts


def operator_summary(operators: Sequence[Operator]) -> str:
    """The facts about the first overload, and the names of the others."""
    taken, *others = operators
    facts = memory_summary(taken)
    if not taken.generated:
        facts += _forms(taken)
    names = [
        OpName.parse(other.op).short for other in others if not other.generated and other.op != other.out
    ]
    if names:
        hidden = len(names) - _MOST_OVERLOADS
        more = f" and {hidden} more" if hidden > 0 else ""
        facts.append(f"other overloads: {', '.join(names[:_MOST_OVERLOADS])}{more}")
    return f"{OpName.parse(taken.op).short}: {'; '.join(facts)}"


def _forms(operator: Operator) -> list[str]:
    """Whether it has an in-place form, unless it is one, and whether it has an out= form."""
    out = "takes out=" if operator.out else "no out="
    if not operator.in_place:
        return ["no in-place form", out]
    if operator.in_place == operator.op:
        return [out]
    return [f"in place as {OpName.parse(operator.in_place)._replace(overload='').short}", out]


def support_warnings(answer: Answer) -> Iterator[str]:
    """Says on which devices the call fails, or leaves the device."""
    for device, operators in answer.unsupported.items():
        yield f"It does not run on {device.upper()}: there is no kernel for {', '.join(operators)}."
    for device, operators in answer.falls_back.items():
        yield f"On {device.upper()}, {', '.join(operators)} falls back to the CPU."
