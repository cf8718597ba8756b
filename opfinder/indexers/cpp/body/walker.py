"""The state of a walk through one function body, and the step from a node to the function that reads it."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from tree_sitter import Node

from opfinder.aten.value_kinds import BOOL, INT, STRING, UNKNOWN
from opfinder.indexers.calls import CallLog
from opfinder.indexers.cpp.macros import MacroUse
from opfinder.indexers.facts import Use, Value
from opfinder.indexers.flow import BranchContext

NodeReaders = Mapping[str, Callable[["Walker", Node], Value]]  # by tree-sitter's type of node

# Nodes with no call of interest inside, and the kind of their value.
_LEAVES = {
    "true": BOOL,
    "false": BOOL,
    "string_literal": STRING,
    "concatenated_string": STRING,
    "char_literal": INT,
    "sizeof_expression": INT,
    "null": UNKNOWN,
    "this": UNKNOWN,
    "type_descriptor": UNKNOWN,
    "static_assert_declaration": UNKNOWN,
    "using_declaration": UNKNOWN,
}


class BoundLambda(NamedTuple):
    """A lambda that pybind11 gives to Python, with its name there and the line of that name."""

    name: str
    line: int
    node: Node


class Walker:
    """Logs the calls of a body, and keeps what is known of its variables."""

    def __init__(
        self,
        text: str,
        readers: NodeReaders,
        other_build: Container[int],
        macro_uses: Mapping[int, MacroUse],
    ) -> None:
        self.text = text  # as it was parsed, so that a node's offsets index it
        self.other_build = other_build
        self.log = CallLog()
        self.flow = self.log.flow
        self.variables: dict[str, Value] = {}
        self.optionals: set[str] = set()  # the variables that a condition tests for having a value
        self.results: dict[int, int] = {}  # the term for each call and lambda that was read, by its node's id
        self.is_method = False
        self.follows_values = True  # no query reaches into the arguments of a GPU kernel's own calls
        self.has_tensors = True  # without any, arithmetic is not worth recording
        self.first_return: Value | None = None  # of the innermost lambda or function
        self.stray_definitions: list[Node] = []  # functions that a parse error put inside this one
        self.bound_lambdas: list[BoundLambda] = []
        self._readers = readers
        self._macro_uses = macro_uses
        self._first_copies: dict[tuple[int, str], int] = {}

    def source(self, node: Node | None) -> str:
        return self.text[node.start_byte : node.end_byte] if node else ""

    def read(self, node: Node | None) -> Value:
        """Logs the calls under a node, and returns what is known of its value."""
        if node is None:
            return UNKNOWN
        node_type = node.type
        if reader := self._readers.get(node_type):
            return reader(self, node)
        if node_type in _LEAVES:
            return _LEAVES[node_type]
        value: Value = UNKNOWN
        for child in node.named_children:
            value = self.read(child)
        return value

    def read_within(self, context: BranchContext, node: Node | None) -> Value:
        """Reads a node that stands in another branch than the current one."""
        outer, self.flow.context = self.flow.context, context
        value = self.read(node)
        self.flow.context = outer
        return value

    def add_call(
        self,
        name: str,
        at: Node,
        args: list[Value],
        template: str = "",
        flags: int = 0,
        *,
        values: Sequence[int] = (),
        template_values: Sequence[int] = (),
    ) -> int:
        """Logs a call, and returns its position, which stands for its result."""
        line = at.start_point[0] + 1
        if line in self.other_build:
            flags |= Use.OTHER_BUILD
        if use := self._macro_uses.get(line):
            # Only the first copy of a macro's argument is on the line where it is written.
            line = self._first_copies.setdefault((use.line, name), line)
        return self.log.add(
            name, line, args, flags=flags, values=values, template=template, template_values=template_values
        )

    def is_in_build(self, node: Node) -> bool:
        return node.start_point[0] + 1 not in self.other_build
