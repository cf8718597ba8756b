"""Reads the calls out of a C++ function body, with as much of each argument's type as the body shows."""

import re
from collections.abc import Callable, Container, Mapping

from tree_sitter import Node

from opfinder.aten.value_kinds import (
    BOOL,
    DTYPE,
    ELEMENT_KINDS,
    FLOAT,
    INT,
    INTS,
    LIST,
    NONE,
    SCALAR,
    STRING,
    TENSOR,
    TENSORS,
    TUPLE,
    UNKNOWN,
    cpp_kind,
)
from opfinder.indexers.calls import ACCESSOR_KINDS, CallLog, Context
from opfinder.indexers.cpp.macros import MacroUse
from opfinder.indexers.cpp.text import without_template_arguments
from opfinder.indexers.facts import Use, Value

_ASSERTION = re.compile(
    r"TORCH_(?:SYM_)?(?:CHECK|INTERNAL_ASSERT)|AT_ASSERT|\w*KERNEL_ASSERT|(?:static_)?assert$"
)
_MESSAGE = re.compile(r"TORCH_WARN|AT_ERROR|C10_THROW_ERROR|C10_LOG|RECORD_FUNCTION|TORCH_SHOW")
_FOREIGN = re.compile(r"(?:::)?(?:std|py|pybind11)::|__(?!\w+__$)|_mm|Py[A-Z_]|c10::irange")
_STANDARD_ALGORITHM = re.compile(r"std::(?:stable_sort|sort|partial_sort|nth_element)$")
_CONSTANT = re.compile(r"k[A-Z]|[A-Z0-9_]+$")
_DTYPE_CONSTANT = re.compile(
    r"ScalarType::|\bk(?:Bool|Byte|Char|Short|Int|Long|Half|Float|Double|BFloat16|Complex)"
)
_EXIT = re.compile(r"\b(?:return|continue)\b[^;]*;\s*\}?$")
_ELSE_IF = re.compile(r"else\s+if\b")
_PASS_THROUGH = {
    "std::move",
    "std::forward",
    "std::ref",
    "std::cref",
    "std::make_optional",
    "c10::make_optional",
}
_UNWRAPPING = {"value", "value_or", "get", "expect_contiguous", "getTensorRef", "materialize", "expect_int"}
# What the binding code's argument parser and unpackers hand out.
_UNPACKERS = {
    "tensor": TENSOR,
    "optionalTensor": TENSOR,
    "tensorlist": TENSORS,
    "scalar": SCALAR,
    "maybe_get_output": TENSOR,
    "THPVariable_Unpack": TENSOR,
    "borrow_from_optional_tensor": TENSOR,
    "maybe_wrap_dim": INT,
}
_LITERALS = {
    "true": BOOL,
    "false": BOOL,
    "string_literal": STRING,
    "concatenated_string": STRING,
    "char_literal": INT,
    "sizeof_expression": INT,
    **dict.fromkeys(("null", "this", "type_descriptor", "throw_statement", "update_expression"), UNKNOWN),
    **dict.fromkeys(("static_assert_declaration", "using_declaration", "break_statement"), UNKNOWN),
}
_COMPARISONS = {"==", "!=", "<", ">", "<=", ">="}


def declared_name(declarator: Node) -> Node:
    """The name inside `*x`, `&x`, `x[3]` or `x(y)`."""
    while not declarator.type.endswith("identifier"):
        children = declarator.named_children
        if not (
            inner := declarator.child_by_field_name("declarator") or (children[-1] if children else None)
        ):
            break
        declarator = inner
    return declarator


class BodyReader:
    """`text` is ASCII, so that tree-sitter's byte offsets index it."""

    def __init__(
        self,
        text: str,
        other_build: Container[int] = (),
        macro_uses: Mapping[int, MacroUse] | None = None,
        on_definition: Callable[[Node], None] | None = None,
    ) -> None:
        self.log = CallLog()
        self.variables: dict[str, Value] = {}
        self.has_tensors = True  # without any, arithmetic is not worth recording
        self._text, self._other_build, self._macro_uses = text, other_build, macro_uses or {}
        self._first_copies: dict[tuple[int, str], int] = {}
        self._on_definition = on_definition
        self._first_return: Value | None = None
        self._empty_case: Context | None = None

    def source(self, node: Node | None) -> str:
        return self._text[node.start_byte : node.end_byte] if node else ""

    def read(self, node: Node | None) -> Value:
        """Logs the calls under a node, and returns what is known of its value."""
        if node is None:
            return UNKNOWN
        kind = node.type
        if reader := _READERS.get(kind):
            return reader(self, node)
        if kind in _LITERALS:
            return _LITERALS[kind]
        value: Value = UNKNOWN
        for child in node.named_children:
            value = self.read(child)
        return value

    def parameters(self, parameter_list: Node | None) -> list[str]:
        kinds = []
        for parameter in parameter_list.named_children if parameter_list else ():
            kinds.append(kind := cpp_kind(self.source(parameter.child_by_field_name("type"))))
            if declarator := parameter.child_by_field_name("declarator"):
                if declarator.type != "identifier" and len(kind) == 1 and "*" in self.source(declarator):
                    kinds[-1] = kind = TENSOR if kind == TENSOR else UNKNOWN
                self.variables[self.source(declared_name(declarator))] = kind
        return kinds

    def _add(self, name: str, at: Node, args: list[Value], flags: int = 0, template: str = "") -> int:
        line = at.start_point[0] + 1
        if line in self._other_build:
            flags |= Use.OTHER_BUILD
        if use := self._macro_uses.get(line):
            # Only the first copy of a macro's argument is on the line where it is written.
            line = self._first_copies.setdefault((use.line, name), line)
        return self.log.add(name, line, args, flags=flags, template=template)

    def _within(self, context: Context, node: Node | None) -> Value:
        outer, self.log.context = self.log.context, context
        value = self.read(node)
        self.log.context = outer
        return value

    def _named(self, written: str, at: Node) -> tuple[str, str]:
        """A name without template arguments, and the first of them. Functors among them are logged."""
        if " " in written or "\n" in written:
            written = re.sub(r"\s*(::|<|>|,)\s*(?:template\s+)?", r"\1", written)
        if "<" not in written:
            return written, ""
        inner = written[written.index("<") + 1 :]
        for name in re.findall(r"(?<![\w.:])[A-Za-z_][\w:]*", inner):
            if len(name) > 3 and not name.endswith("_t") and name not in ("float", "double", "true", "false"):
                self._passed(name, at)
        return without_template_arguments(written), re.split(r"[,>]", inner, maxsplit=1)[0]

    def _passed(self, name: str, at: Node, template: str = "") -> None:
        last = name[name.rfind(":") + 1 :]
        known = name in self.variables or len(cpp_kind(last)) == 1
        if len(last) > 2 and not known and not _CONSTANT.match(last) and not _FOREIGN.match(name):
            self._add(name, at, [], Use.PASSED, template)

    def _name(self, node: Node) -> Value:
        name = self._text[node.start_byte : node.end_byte]
        if (value := self.variables.get(name)) is not None:
            return value
        if name.endswith("nullopt"):
            return NONE
        if _DTYPE_CONSTANT.search(name):
            return DTYPE
        name, template = self._named(name, node)
        scope = name.split("::")[-2:-1]
        if scope and scope[0].endswith(("Type", "Format", "Layout", "Reduction", "Backend", "Key")):
            return INT if scope[0] == "Reduction" else scope[0]
        self._passed(name, node, template)
        return UNKNOWN

    def _number(self, node: Node) -> Value:
        return FLOAT if "." in self.source(node) or "e-" in self.source(node) else INT

    def _call(self, node: Node) -> Value:
        function, *rest = node.named_children
        if not rest:
            return UNKNOWN
        given = rest[-1].named_children
        if function.type == "field_expression":
            return self._method_call(function, given)
        if function.type not in ("identifier", "qualified_identifier", "template_function"):
            self.read(function)
            self.read(rest[-1])
            return cpp_kind(self.source(function)) if function.type == "primitive_type" else UNKNOWN
        name, template = self._named(self.source(function), function)
        if _ASSERTION.match(name):
            return self._within(self.log.context.flagged(Use.CHECK), given[0] if given else None)
        if _MESSAGE.match(name):
            return UNKNOWN
        if name.startswith("AT_DISPATCH"):
            given = [argument for argument in given if not argument.type.endswith("identifier")]
        args = [self.read(argument) for argument in given]
        last = name[name.rfind(":") + 1 :]
        if name in self.variables:
            return self.variables[name] if self.variables[name] == TENSOR else UNKNOWN
        if name in _PASS_THROUGH:
            return args[0] if args else UNKNOWN
        if name == "std::get":
            return self._element(args[0], function) if args else UNKNOWN
        if last.endswith("_cast"):
            return cpp_kind(template)
        if kind := _UNPACKERS.get(last) if len(last) > 10 else None:
            return kind
        if len(kind := cpp_kind(last)) == 1 or last.isupper():
            return kind if len(kind) == 1 else UNKNOWN
        if _FOREIGN.match(name) and not _STANDARD_ALGORITHM.match(name):
            return args[0] if args and args[0] in (INT, FLOAT) else UNKNOWN
        return self._add(name, function, args, 0, template)

    def _method_call(self, function: Node, given: list[Node]) -> Value:
        parts = function.named_children
        receiver, written = self.read(parts[0]), self.source(parts[-1])
        args = [self.read(argument) for argument in given]
        name, template = self._named(written.removeprefix("template").strip(), parts[-1])
        if name in _UNWRAPPING:
            return receiver
        if (kind := ACCESSOR_KINDS.get(name, _UNPACKERS.get(name))) is not None:
            return kind
        if name in ("at", "front", "back") or (name == "to" and template):
            return cpp_kind(template) or ELEMENT_KINDS.get(receiver, UNKNOWN)
        if parts[0].type == "this":
            return self._add(name, parts[-1], args, 0, template)
        position = self._add("." + name, parts[-1], [receiver, *args], 0, template)
        return (cpp_kind(template) or FLOAT) if name == "item" and template else position

    def _element(self, container: Value, at: Node) -> Value:
        if isinstance(container, int):
            return self._add("[]", at, [container])
        return ELEMENT_KINDS.get(container, UNKNOWN)

    def _subscript(self, node: Node) -> Value:
        container, *indices = [self.read(child) for child in node.named_children]
        return self._element(container, node) if self.has_tensors and indices else UNKNOWN

    def _field(self, node: Node) -> Value:
        self.read(node.named_child(0))
        return UNKNOWN

    def _operator(self, symbol: str, at: Node, operands: list[Value]) -> Value:
        if self.has_tensors and (TENSOR in operands or any(isinstance(value, int) for value in operands)):
            return self._add("operator" + symbol, at, operands)
        if symbol in _COMPARISONS:
            return BOOL
        if INT in operands or FLOAT in operands or SCALAR in operands:
            return INT if set(operands) == {INT} else UNKNOWN if UNKNOWN in operands else FLOAT
        return UNKNOWN

    def _binary(self, node: Node) -> Value:
        children = node.children
        operands, symbol = [self.read(children[0]), self.read(children[-1])], children[1].type
        if symbol in ("&&", "||", "<<", ">>", "and", "or"):
            return UNKNOWN
        return self._operator(symbol, children[1], operands)

    def _unary(self, node: Node) -> Value:
        children = node.children
        operand, symbol = self.read(children[-1]), children[0].type
        return self._operator(symbol, node, [operand]) if symbol in ("-", "~") else BOOL

    def _assignment(self, node: Node) -> Value:
        children, since = node.children, self.log.mark()
        value, name = self.read(children[-1]), self.source(children[0])
        target = (
            self.read(children[0]) if children[0].type != "identifier" else self.variables.get(name, UNKNOWN)
        )
        if children[1].type != "=":
            self._operator(children[1].type, children[1], [target, value if target == TENSOR else UNKNOWN])
        elif name in self.variables and not target and target != 0:
            self.variables[name] = value
        for word in re.findall(r"\w+", name) if "tie" in name else (name,):
            self.log.assigned(word, since)
        return target

    def _list(self, node: Node) -> Value:
        kinds = [self.read(child) for child in node.named_children]
        return TENSORS if TENSOR in kinds else INTS if INT in kinds else LIST

    def _typed(self, node: Node) -> Value:
        """A cast, `T{...}` or `new T`."""
        kind = self._type(node.child_by_field_name("type"))
        self.read(node.named_children[-1])
        return kind

    def _type(self, node: Node | None) -> str:
        if node is None or node.type == "placeholder_type_specifier":
            return UNKNOWN
        kind = cpp_kind(written := self.source(node))
        if len(kind) > 1 and kind != TUPLE and not kind.endswith(("List", "Ref", "Guard")):
            name, template = self._named(written, node)
            self._passed(name, node, template)
        return kind

    def _alias(self, node: Node) -> Value:
        self._type(node.child_by_field_name("type"))
        self.variables[self.source(node.child_by_field_name("name"))] = UNKNOWN
        return UNKNOWN

    def _declaration(self, node: Node) -> Value:
        written = node.child_by_field_name("type")
        if written and written.child_by_field_name("body"):
            self.read(written)
        kind = self._type(written)
        for declarator in node.children_by_field_name("declarator"):
            since = self.log.mark()
            value = self.read(declarator.child_by_field_name("value"))
            target = declarator.child_by_field_name("declarator") or declarator
            if target.type != "identifier" and "[" in (names := self.source(target)) and not kind:
                value = self._element(value, target)
            else:
                names = self.source(declared_name(target))
            for name in re.findall(r"\w+", names) if "[" in names else (names,):
                self.variables[name] = kind or value
                self.log.assigned(name, since)
        return UNKNOWN

    def _range_for(self, node: Node) -> Value:
        element = self._element(self.read(node.child_by_field_name("right")), node)
        kind = cpp_kind(self.source(node.child_by_field_name("type")))
        counts = "irange" in self.source(node.child_by_field_name("right"))
        for name in re.findall(r"\w+", self.source(node.child_by_field_name("declarator"))):
            self.variables[name] = kind or (INT if counts else element)
        return self.read(node.child_by_field_name("body"))

    def _lambda(self, node: Node) -> Value:
        """A lambda stands for what it returns, which is what calling it gives."""
        outer_variables, outer_return = dict(self.variables), self._first_return
        declarator, self._first_return = node.child_by_field_name("declarator"), None
        kinds = self.parameters(declarator and declarator.child_by_field_name("parameters"))
        takes_elements = kinds and TENSOR not in kinds
        self._within(self.log.context.flagged(Use.ELEMENT if takes_elements else 0), node.named_children[-1])
        result = (
            TENSOR if self._first_return == TENSOR or self.source(declarator).endswith("Tensor") else UNKNOWN
        )
        self.variables, self._first_return = outer_variables, outer_return
        return result

    def _return(self, node: Node) -> Value:
        since = self.log.mark()
        value = self.read(node.named_child(0) if node.named_child_count else None)
        self.log.returned(self.source(node), since)
        if self._first_return is None:
            self._first_return = value
        return UNKNOWN

    def _block(self, node: Node) -> Value:
        outer = self.log.context
        for statement in node.named_children:
            self.read(statement)
        self.log.context = outer
        return UNKNOWN

    def _if(self, node: Node) -> Value:
        outer, condition = self.log.context, node.child_by_field_name("condition")
        self._within(outer.flagged(Use.CHECK), condition)
        line = node.start_point[0] + 1
        taken, skipped = outer.split(self.source(condition), line)
        if node.type == "conditional_expression":  # the statement's own condition says more
            taken, skipped = taken._replace(branch=outer.branch), skipped._replace(branch=outer.branch)
        consequence, alternative = (
            node.child_by_field_name("consequence"),
            node.child_by_field_name("alternative"),
        )
        first = self._within(taken, consequence)
        if alternative:
            chained = _ELSE_IF.match(self._text, alternative.start_byte)
            second = self._within(skipped._replace(depth=outer.depth) if chained else skipped, alternative)
            return TENSOR if TENSOR in (first, second) else first if first != UNKNOWN else second
        # After an early return, the rest of the block is the `else`.
        exits = skipped.flags != outer.flags and _EXIT.search(self.source(consequence)[-400:])
        if exits and line not in self._other_build:
            self.log.context = outer.flagged(skipped.flags)
        return UNKNOWN

    def _case(self, node: Node) -> Value:
        outer, label = self.log.context, node.child_by_field_name("value")
        context = outer.split(self.source(label), node.start_point[0] + 1)[0]
        if above := self._empty_case:  # it falls through to this one, so the likelier label counts
            context = min(above, context, key=lambda one: (one.flags & Use.RARE).bit_count())
        statements = node.named_children[1 if label else 0 :]
        self.log.context, self._empty_case = context, None if statements else context
        for statement in statements:
            self.read(statement)
        self.log.context = outer
        return UNKNOWN

    def _definition(self, node: Node) -> Value:
        """A parse error can make the next function look like part of this one."""
        if self._on_definition and node.start_point[1] == 0:
            self._on_definition(node)
            return UNKNOWN
        return self.read(node.child_by_field_name("body"))


_READERS: dict[str, Callable[[BodyReader, Node], Value]] = {
    "identifier": BodyReader._name,
    "qualified_identifier": BodyReader._name,
    "template_function": BodyReader._name,
    "number_literal": BodyReader._number,
    "call_expression": BodyReader._call,
    "subscript_expression": BodyReader._subscript,
    "field_expression": BodyReader._field,
    "binary_expression": BodyReader._binary,
    "unary_expression": BodyReader._unary,
    "assignment_expression": BodyReader._assignment,
    "initializer_list": BodyReader._list,
    "cast_expression": BodyReader._typed,
    "compound_literal_expression": BodyReader._typed,
    "new_expression": BodyReader._typed,
    "alias_declaration": BodyReader._alias,
    "declaration": BodyReader._declaration,
    "for_range_loop": BodyReader._range_for,
    "lambda_expression": BodyReader._lambda,
    "return_statement": BodyReader._return,
    "compound_statement": BodyReader._block,
    "if_statement": BodyReader._if,
    "conditional_expression": BodyReader._if,
    "case_statement": BodyReader._case,
    "function_definition": BodyReader._definition,
}
