"""PyTorch's own Python versions of operators, which a wheel ships although it lacks the kernels' text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opfinder.aten.names import OpName
from opfinder.excerpts.files import SourceFiles
from opfinder.excerpts.kernels import Piece
from opfinder.excerpts.python import Definition, read_python
from opfinder.indexers.facts import RuleTable
from opfinder.model import Answer, Node, identity, walk
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.plumbing import operator_tier
from opfinder.resolve.linking.steps import Tier
from opfinder.resolve.trails.nodes import NodeMaker
from opfinder.resolve.words import words_of

_MOST_OPERATORS = 3
_MOST_FUNCTIONS = 3  # of one operator's
_MOST_READ = 12
_OPERATIONS_OF_A_FORMULA = 2  # a reference with fewer only hands the call on


class References:
    """Finds the references and decompositions of an answer's operators."""

    def __init__(self, graph: Graph, nodes: NodeMaker, files: SourceFiles) -> None:
        self._graph, self._nodes, self._files = graph, nodes, files
        self._trail: Sequence[Node] = ()

    def pieces(self, answer: Answer) -> list[Piece]:
        """That of the call itself, and those of the outermost operators that have a formula."""
        self._trail = answer.nodes[:1]
        groups = list(self._outermost([root for root in answer.nodes if root.role == answer.nodes[0].role]))
        formulas = [*groups[:1], *filter(_is_formula, groups[1:])][:_MOST_OPERATORS]
        return list({identity(piece.node): piece for group in formulas for piece in group}.values())

    def _outermost(self, nodes: Sequence[Node]) -> Iterator[list[Piece]]:
        """The references on the way to the kernels, or else those of the other operators that are called."""
        shown = [node for node in nodes if node.main]
        ways = [node for node in shown if any(child.main for child in node.children)]
        for group in (ways, [node for node in shown if node not in ways and self._computes(node)]):
            found = [pieces for node in group for pieces in self._at_or_below(node)]
            yield from found
            if any(map(_is_formula, found)):
                break

    def _computes(self, node: Node) -> bool:
        step = self._graph.dispatcher.operator(OpName.parse(node.name)) if node.role == "op" else None
        return not (step and step.entry and node.called_at) or operator_tier(step.entry) == Tier.WORK

    def _at_or_below(self, node: Node) -> Iterator[list[Piece]]:
        own = self._of_operator(node.name) if node.role == "op" else []
        if node.role == "op" and not own and not any(child.main for child in node.children):
            own = self._of_namesake(node.name)
        yield from [own] if own else []
        yield from () if _is_formula(own) else self._outermost(node.children)

    def _of_namesake(self, name: str) -> list[Piece]:
        """That of the operator in the trail that a composite stands for: `_log_softmax` for `log_softmax`."""
        words = words_of(name)
        operators = (node.name for node in walk(self._trail) if node.role == "op" and not node.ruled_out)
        namesakes = (op for op in dict.fromkeys(operators) if words_of(op) and words_of(op) <= words)
        closest = sorted(namesakes, key=lambda op: -len(words_of(op)))
        alike = (op for op in closest if 2 * len(words_of(op)) > len(words))
        return next(filter(_is_formula, map(self._of_operator, alike)), [])

    def _of_operator(self, name: str) -> list[Piece]:
        op = OpName.parse(name)
        rules = [
            (path, rule)
            for packet in dict.fromkeys((op.functional.packet, op.packet))
            for path, rule in self._graph.catalog.rules[packet]
            if rule.table == RuleTable.DECOMPOSITION
        ]
        # An overload with no rule, or with one that hands the call on, has its siblings' arithmetic.
        found = [
            self._with_helpers(path, function, op)
            for path, rule in sorted(rules, key=lambda pair: (pair[1].target != name, not pair[1].is_packet))
            if (function := self._files.python(path).by_line.get(rule.function_line))
        ]
        return next(filter(_is_formula, found), found[0] if found else [])

    def _with_helpers(self, path: str, function: Definition, op: OpName) -> list[Piece]:
        functions = [function]
        for caller in functions:
            helpers = self._files.python(path).helpers(caller) if len(functions) < _MOST_READ else []
            functions += (helper for helper in helpers if helper not in functions)
        first, *others = (self._piece(path, one) for one in functions)
        first.note = f"PyTorch's Python reference for {op.packet}, and not the kernel"
        computing = [piece for piece in others if piece.reading.operations >= _OPERATIONS_OF_A_FORMULA]
        for piece in computing:
            piece.note = "a helper of that reference"
        return [first, *computing][:_MOST_FUNCTIONS]

    def _piece(self, path: str, function: Definition) -> Piece:
        node = Node("python", function.name, path, function.lineno, end_line=function.end_lineno)
        return Piece(self._nodes.placed(node), read_python(function))


def _is_formula(pieces: Sequence[Piece]) -> bool:
    return sum(piece.reading.operations for piece in pieces) >= _OPERATIONS_OF_A_FORMULA
