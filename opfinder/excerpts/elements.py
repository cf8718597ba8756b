"""Tells C++ arithmetic on a tensor's elements from that on indices and pointers, by the declared types."""

from __future__ import annotations

import re
from enum import IntEnum

from tree_sitter import Node

_INTEGER = re.compile(
    r"(?i)\b(?:u?int\d*(?:_t)?|unsigned\w*|long|short|char|bool|\w*(?:size|index|idx|offset|ptrdiff)\w*|dim3)\b"
)
_ELEMENT = re.compile(
    r"""\b(?:float\d?|double|half|Half|BFloat16|complex|\w*[Vv]ec(?:torized)?\d?|[TU]\d?|T_\w+|Scalar
    |(?i:\w*(?:scalar|opmath|acc|accum|param|value|input|output|weight|dtype|real|arg\d?|res|out|math)_?t(?:ype)?))\b""",
    re.X,
)
_TENSOR = re.compile(r"\bTensor\b")
MATH_FUNCTION = re.compile(
    r"""(?:\w+_(?=sqrt|exp|log|pow|m[ai][xn]))?(?:a?(?:sin|cos|tan)h?|atan2|exp(?:2|m1|_u20)?|log(?:2|10|1p)?|r?sqrt
    |pow|erfc?|erfinv|[lt]gamma|f?abs|floor|ceil|trunc|round|nearbyint|fmod|remainder|hypot|copysign|f?ma(?:dd)?|fmsub
    |f?m(?:in|ax)(?:imum)?|clamp(?:_m[ai][xn])?|reciprocal|neg|blendv|\w*[aA]tomicAdd\w*)[f_]?""",
    re.X,
)
_OPERATORS = {"+", "-", "*", "/", "+=", "-=", "*=", "/="}
_COMPARISONS = {"<", ">", "<=", ">="}
_POINTERS = ("pointer_declarator", "array_declarator")
_DECLARATIONS = (
    "declaration",
    "field_declaration",
    "parameter_declaration",
    "optional_parameter_declaration",
)
_ABOUT_SHAPE = re.compile(r"size|stride|numel|dim|index|offset|shape|^is[A-Z_]")
_MATH_CALL = 2  # it says more about a formula than a sign does


class Holds(IntEnum):
    """What a variable or an expression holds."""

    OTHER = 0
    ELEMENTS = 1  # a pointer, an array or an accessor
    ELEMENT = 2  # also a vector of them


class ElementFlow:
    """Counts the operations in a function's statements, which must come in the order of the source."""

    def __init__(self) -> None:
        self._variables: dict[str, Holds] = {}
        self._operations = 0

    def operations(self, statement: Node) -> int:
        """Also learns the variables that the statement declares."""
        self._operations = 0
        self._holds(statement)
        return self._operations

    def _holds(self, node: Node | None) -> Holds:
        if node is None:
            return Holds.OTHER
        part = node.child_by_field_name
        match node.type:
            case "identifier":
                return self._variables.get(text_of(node), Holds.OTHER)
            case "number_literal":
                return Holds.ELEMENT if "." in text_of(node) else Holds.OTHER
            case "field_expression":
                return (
                    Holds.OTHER
                    if _ABOUT_SHAPE.search(text_of(part("field")))
                    else self._holds(part("argument"))
                )
            case "subscript_expression" | "pointer_expression":
                is_address = text_of(node).startswith("&")
                return self._holds(part("argument")) and (Holds.ELEMENTS if is_address else Holds.ELEMENT)
            case "binary_expression" | "assignment_expression":
                return self._operation(text_of(part("operator")), part("left"), part("right"))
            case "call_expression":
                return self._call(node)
            case "cast_expression" | "compound_literal_expression":
                return max(self._holds(part("value")), _holds_by_type(text_of(part("type"))) or Holds.OTHER)
            case "compound_statement":  # a lambda's body, whose statements are counted on their own
                return Holds.OTHER
            case kind if kind in _DECLARATIONS:
                for declarator in node.children_by_field_name("declarator"):
                    self._declare(declarator, text_of(part("type")), is_parameter="parameter" in kind)
                return Holds.OTHER
        return max([self._holds(child) for child in node.named_children], default=Holds.OTHER)

    def _operation(self, sign: str, left: Node | None, right: Node | None) -> Holds:
        operands = self._holds(left), self._holds(right)
        if Holds.ELEMENTS in operands:
            return Holds.ELEMENTS
        if Holds.ELEMENT in operands and (sign in _OPERATORS or sign in _COMPARISONS):
            self._operations += 1
        return max(operands)

    def _call(self, call: Node) -> Holds:
        function = call.child_by_field_name("function")
        written = text_of(function)
        name = re.split(r"\W+", re.sub(r"(?s)<.*>$", "", written))[-1]
        is_method = function is not None and function.type == "field_expression"
        given = max(
            self._holds(call.child_by_field_name("arguments")), self._holds(function if is_method else None)
        )
        if "data_ptr" in name or "accessor" in name or name.endswith("_cast"):
            stated = _holds_by_type(written.rpartition(name)[2])
            is_pointer = "*" in written or not name.endswith("_cast")
            return Holds.ELEMENTS if stated and is_pointer else given if stated is None else stated
        if given == Holds.ELEMENT and MATH_FUNCTION.fullmatch(name):
            self._operations += _MATH_CALL
        elif name == "memcpy":  # the work of a kernel that only moves elements
            self._operations += 1
        elif not is_method and _ELEMENT.match(written) and not _ABOUT_SHAPE.search(name):
            return Holds.ELEMENT  # `scalar_t(1)`, `Vec::loadu(p)`
        if _ABOUT_SHAPE.search(name):
            return Holds.OTHER
        # What a function makes of an array is mostly a value: a load, a sum or a mean.
        return given if is_method or name == "get" else given and Holds.ELEMENT

    def _declare(self, declarator: Node, written_type: str, is_parameter: bool) -> None:
        given = self._holds(declarator.child_by_field_name("value"))
        is_pointer = False
        while declarator.type not in ("identifier", "field_identifier", "structured_binding_declarator"):
            is_pointer |= declarator.type in _POINTERS
            if not declarator.named_children:
                return
            declarator = declarator.child_by_field_name("declarator") or declarator.named_children[-1]
        holds = _holds_by_type(written_type)
        if holds is None:  # `auto`, or an alias that says nothing
            holds = Holds.ELEMENT if is_parameter and written_type == "auto" else given
        for name in re.findall(r"\w+", text_of(declarator)):
            self._variables[name] = Holds.ELEMENTS if holds and is_pointer else holds


def _holds_by_type(written: str) -> Holds | None:
    """None if the type does not tell."""
    if _ELEMENT.search(written):
        return Holds.ELEMENTS if re.search(r"Accessor|TensorInfo|vector|\*", written) else Holds.ELEMENT
    return Holds.OTHER if _INTEGER.search(written) or _TENSOR.search(written) else None


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""
