"""Python's own operators and literals, for reading PyTorch's modules and what users type."""

import ast
from typing import Final

from opfinder.aten.value_kinds import BOOL, FLOAT, INT, NONE, STRING, Kind

SYMBOLS: Final[dict[type[ast.AST], str]] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.USub: "-", ast.UAdd: "+", ast.Invert: "~",
}  # fmt: skip
TENSOR_ONLY_SYMBOLS: Final = ("@", "@=")  # no number takes these, whatever an operand's name suggests
LITERAL_KINDS: Final[dict[type, Kind]] = {
    bool: BOOL, int: INT, float: FLOAT, complex: FLOAT, str: STRING, type(None): NONE,
}  # fmt: skip
_ARITHMETIC = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift",
}  # fmt: skip
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_UNARY = {"-": "neg", "+": "pos", "~": "invert"}
AUGMENTED_METHODS: Final = frozenset(f"__i{name}__" for name in _ARITHMETIC.values())


def special_method(symbol: str, operands: int, tensor_on_left: bool) -> tuple[str, bool]:
    """The tensor's method that an operator calls, and whether it is the right operand's."""
    if operands == 1:
        return f"__{_UNARY[symbol]}__", False
    if symbol in _COMPARISONS:
        return f"__{_COMPARISONS[symbol if tensor_on_left else _MIRRORED[symbol]]}__", not tensor_on_left
    name = _ARITHMETIC[symbol.removesuffix("=")]
    if not tensor_on_left:
        return f"__r{name}__", True
    return f"__i{name}__" if symbol.endswith("=") else f"__{name}__", False


def dotted(node: ast.AST) -> str:
    """`a.b.c` for such a chain of names, else empty."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return f"{owner}.{node.attr}" if owner else ""
    return node.id if isinstance(node, ast.Name) else ""
