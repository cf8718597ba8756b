"""What the source alone says about a snippet, for a device that is not there. Runs nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from opfinder.aten.names import OpName
from opfinder.aten.operator_roles import operator_role, role_by_name
from opfinder.model import Answer, Node
from opfinder.runtime.operands import Assumption
from opfinder.runtime.snippet import Snippet
from opfinder.tracing.ops.links import CallLinker
from opfinder.tracing.results import Call, CallRole, Step, walk_calls
from opfinder.tracing.static.operations import Operations


def static_steps(
    setup: Snippet, snippet: Snippet, assumptions: Sequence[Assumption], device: str, linker: CallLinker
) -> tuple[Step, ...]:
    """A step for each statement, with the ops that its operations may call."""
    operations = Operations(assumption.name for assumption in assumptions if assumption.is_tensor)
    for statement in setup.statements:
        list(operations.queries(statement))  # only to learn its variables
    steps = []
    for index, statement in enumerate(snippet.statements):
        answers = {query: linker.links.lookup(query, (device,)) for query in operations.queries(statement)}
        found = [answer for answer in answers.values() if answer]
        ops = tuple(call for answer in found for call in _calls(answer, device, linker))
        last = next(reversed(answers.values()), None)
        steps.append(
            Step(
                snippet.code(index),
                statement.lineno,
                entry=replace(last.nodes[0], children=()) if last else None,
                ops=ops,
                op_count=sum(1 for _ in walk_calls(ops)),
                notes=(
                    *dict.fromkeys(note for answer in found for note in _declared_effects(answer)),
                    *(f"The source has no answer for {query}." for query in answers if not answers[query]),
                ),
            )
        )
    return tuple(steps)


def _calls(answer: Answer, device: str, linker: CallLinker) -> Iterator[Call]:
    def on_main_path(nodes: Iterable[Node], parent: Node | None) -> Iterator[Call]:
        for node in nodes:
            if node.main and node.role != "backward":
                below = tuple(on_main_path(node.children, node))
                is_delegate = parent is not None and parent.role == "op"
                if node.role == "op" and not is_delegate:
                    yield Call(node.name, device=device, children=below, role=_role(node.name, linker))
                else:
                    yield from below

    return map(_marked_inferred, linker.link(list(on_main_path(answer.nodes[:1], None))))


def _role(op: str, linker: CallLinker) -> CallRole:
    name = OpName.parse(op)
    for schema in linker.links.overloads(name.packet):
        if schema.name == name:
            return operator_role(schema).value
    return role_by_name(name).value


def _marked_inferred(call: Call) -> Call:
    return replace(call, inferred=True, children=tuple(map(_marked_inferred, call.children)))


def _declared_effects(answer: Answer) -> Iterator[str]:
    for operator in answer.operators[:1]:
        if operator.writes:
            yield f"By its schema, {operator.op} changes {' and '.join(operator.writes)} in place."
        elif operator.returns_view:
            yield f"By its schema, {operator.op} may return a view."
