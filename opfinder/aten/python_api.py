"""Python's own operators and literals, for reading PyTorch's modules and what users type."""

import ast

from opfinder.indexers.facts import BOOL, FLOAT, INT, NONE, STRING

SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.USub: "-", ast.UAdd: "+", ast.Invert: "~",
}  # fmt: skip
LITERAL_KINDS: dict[type, str] = {
    bool: BOOL, int: INT, float: FLOAT, complex: FLOAT, str: STRING, type(None): NONE,
}  # fmt: skip
_ARITHMETIC = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift",
}  # fmt: skip
_COMPARISONS = {
    "==": ("eq", "eq"),
    "!=": ("ne", "ne"),
    "<": ("lt", "gt"),
    "<=": ("le", "ge"),
    ">": ("gt", "lt"),
    ">=": ("ge", "le"),
}
_UNARY = {"-": "neg", "+": "pos", "~": "invert"}


def special_method(symbol: str, operands: int, tensor_on_left: bool) -> tuple[str, bool]:
    """The tensor's method that an operator calls, and whether it is the right operand's."""
    if operands == 1:
        return f"__{_UNARY[symbol]}__", False
    if symbol in _COMPARISONS:
        return f"__{_COMPARISONS[symbol][not tensor_on_left]}__", not tensor_on_left
    if not tensor_on_left:
        return f"__r{_ARITHMETIC[symbol.removesuffix('=')]}__", True
    return f"__{'i' * symbol.endswith('=')}{_ARITHMETIC[symbol.removesuffix('=')]}__", False


def dotted(node: ast.AST) -> str:
    """`a.b.c` for such a chain of names, else empty."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
