"""The state of a walk through one function body, and the step from a node to the function that reads it."""

from collections.abc import Callable, Container, Mapping

from tree_sitter import Node

from opfinder.aten.value_kinds import BOOL, INT, STRING, UNKNOWN
from opfinder.indexers.calls import BranchContext, CallLog
from opfinder.indexers.cpp.macros import MacroUse
from opfinder.indexers.facts import Use, Value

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
    "throw_statement": UNKNOWN,
    "update_expression": UNKNOWN,
    "static_assert_declaration": UNKNOWN,
    "using_declaration": UNKNOWN,
    "break_statement": UNKNOWN,
}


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
        self.variables: dict[str, Value] = {}
        self.has_tensors = True  # without any, arithmetic is not worth recording
        self.first_return: Value | None = None  # of the innermost lambda or function
        self.empty_case: BranchContext | None = None  # a `case` that falls through to the next
        self.stray_definitions: list[Node] = []  # functions that a parse error put inside this one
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
        outer = self.log.context
        self.log.context = context
        value = self.read(node)
        self.log.context = outer
        return value

    def add_call(self, name: str, at: Node, args: list[Value], template: str = "", flags: int = 0) -> int:
        """Logs a call, and returns its position, which stands for its result."""
        line = at.start_point[0] + 1
        if line in self.other_build:
            flags |= Use.OTHER_BUILD
        if use := self._macro_uses.get(line):
            # Only the first copy of a macro's argument is on the line where it is written.
            line = self._first_copies.setdefault((use.line, name), line)
        return self.log.add(name, line, args, flags=flags, template=template)
