"""Chooses a value for each undefined name, from how the snippet uses it and from the user's options."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from opfinder.aten.dtypes import find_dtype
from opfinder.errors import UsageError
from opfinder.runtime.snippet import is_torch_namespace
from opfinder.runtime.undefined import undefined_names
from opfinder.tracing.protocol import Assumption

Shape = tuple[int, ...]
_T = TypeVar("_T")

_FLOATING = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_DTYPES = (*_FLOATING, "uint8", "int8", "int16", "int32", "int64", "bool")


class _Guess(NamedTuple):
    kind: Literal["values", "identity", "integers", "mask", "index", "array", "literal"]
    shape: Shape = (3, 4)
    literal: str = ""


def _values(*shapes: Shape) -> tuple[_Guess, ...]:
    return tuple(_Guess("values", shape) for shape in shapes)


_ANY, _MASK, _INDEX = _Guess("values"), _Guess("mask"), _Guess("index", (2,))
_DIM, _COUNT = _Guess("literal", literal="0"), _Guess("literal", literal="2")
_INTEGERS = _Guess("integers")
_SQUARE, _IMAGES = _Guess("values", (4, 4)), _Guess("values", (1, 3, 8, 8))

# What each positional argument should be, a method's receiver first, where 3x4 would not do.
# `float()` is the builtin, as opposed to the method.
_ARGUMENTS: dict[str, tuple[_Guess, ...]] = {
    name: guesses
    for names, guesses in {
        "matmul mm": (_ANY, _SQUARE),
        "bmm": _values((2, 3, 4), (2, 4, 5)),
        "mv": _values((3, 4), (4,)),
        "dot vdot outer": _values((4,), (4,)),
        "addmm": (_ANY, _ANY, _SQUARE),
        "addmv": _values((3,), (3, 4), (4,)),
        "baddbmm": _values((2, 3, 5), (2, 3, 4), (2, 4, 5)),
        "linear": _values((3, 4), (5, 4), (5,)),
        "conv1d": _values((1, 3, 8), (2, 3, 3), (2,)),
        "conv2d": _values((1, 3, 8, 8), (2, 3, 3, 3), (2,)),
        "conv3d": _values((1, 3, 8, 8, 8), (2, 3, 3, 3, 3), (2,)),
        "conv_transpose2d": _values((1, 3, 8, 8), (3, 2, 3, 3), (2,)),
        "max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d interpolate": (_IMAGES,),
        "layer_norm": (_ANY, _Guess("literal", literal="(4,)"), *_values((4,), (4,))),
        "batch_norm": _values((3, 4), (4,), (4,), (4,), (4,)),
        "scaled_dot_product_attention": _values(*[(1, 2, 4, 8)] * 3),
        "inv inverse det slogdet eig eigh eigvals eigvalsh matrix_exp matrix_power": (_SQUARE,),
        "solve": (_SQUARE, _SQUARE),
        "cholesky cholesky_ex": (_Guess("identity", (4, 4)),),
        "item backward float() int() bool()": _values(()),
        "cross_entropy nll_loss": (_ANY, _Guess("index", (3,))),
        "embedding one_hot bincount": (_INDEX,),
        "index_select": (_ANY, _DIM, _INDEX),
        "gather scatter scatter_ scatter_add scatter_add_": (_ANY, _DIM, _Guess("index")),
        "masked_fill masked_fill_ masked_select masked_scatter masked_scatter_": (_ANY, _MASK),
        "where": (_MASK,),
        "from_numpy": (_Guess("array"),),
        "range()": (_COUNT, _COUNT),
    }.items()
    for name in names.split()
}
_BY_NAME = {
    **dict.fromkeys(("mask", "cond", "condition"), _MASK),
    **dict.fromkeys(("idx", "index", "indices"), _INDEX),
    **dict.fromkeys(("dim", "axis"), _DIM),
    **dict.fromkeys(("i", "j", "k", "n"), _COUNT),
    **dict.fromkeys(("shape", "size"), _Guess("literal", literal="(3, 4)")),
    **dict.fromkeys(("alpha", "eps", "lr"), _Guess("literal", literal="0.1")),
    "dtype": _Guess("literal", literal="torch.float32"),
}


@dataclass(frozen=True)
class Overrides:
    """The user's wishes for the assumed values. The key None stands for every name."""

    shapes: Mapping[str | None, Shape] = field(default_factory=dict)
    dtypes: Mapping[str | None, str] = field(default_factory=dict)
    device: str = "cpu"
    requires_grad: bool = False


def parse_shapes(options: Sequence[str]) -> dict[str | None, Shape]:
    shapes = {}
    for name, text in map(_named, options):
        sizes = text.strip("()[] ,")
        if not re.fullmatch(r"([0-9]{1,18}(\s*[,x]\s*[0-9]{1,18})*)?", sizes):
            raise UsageError(f"{text!r} is not a shape; write --shape 2,3 or, for one name, --shape x=2,3")
        shapes[name] = tuple(map(int, re.findall(r"[0-9]+", sizes)))
    return shapes


def parse_dtypes(options: Sequence[str]) -> dict[str | None, str]:
    dtypes = {}
    for name, text in map(_named, options):
        dtype = find_dtype(text)
        dtypes[name] = dtype.name if dtype else text
        if dtypes[name] not in _DTYPES:
            raise UsageError(f"{text!r} is not a dtype that --dtype knows; use one of {', '.join(_DTYPES)}")
    return dtypes


def _named(option: str) -> tuple[str | None, str]:
    name, _, value = option.rpartition("=")
    return name.strip() or None, value.strip()


def assume(statements: Sequence[ast.stmt], overrides: Overrides) -> tuple[Assumption, ...]:
    needed = undefined_names(statements)
    for name in (*overrides.shapes, *overrides.dtypes):
        if name and name not in needed:
            known = f"these are: {', '.join(needed)}" if needed else "it has none"
            raise UsageError(f"{name} is not an undefined name in the snippet; {known}")
    nodes = [node for statement in statements for node in ast.walk(statement)]
    guesses: dict[str, _Guess] = {}
    for operand, guess in (use for node in nodes for use in _uses(node)):
        if isinstance(operand, ast.Name) and guesses.get(operand.id, _ANY) == _ANY:
            guesses[operand.id] = guess
    guesses = {name: guesses.get(name) or _by_name(name) for name in needed}
    # A mask must fit what it selects from, which as a rule is the first tensor.
    shapes = (
        overrides.shapes.get(name, guess.shape) for name, guess in guesses.items() if guess.kind == "values"
    )
    mask = _MASK._replace(shape=next(shapes, _MASK.shape))
    differentiates = _differentiates(nodes)
    assumptions = []
    for name, guess in guesses.items():
        if guess == _MASK:
            guess = mask
        elif guess.kind == "literal" and (name in overrides.shapes or name in overrides.dtypes):
            guess = _ANY
        elif name == "device":
            guess = _Guess("literal", literal=repr(overrides.device))
        code = guess.literal or _code(name, guess, overrides, differentiates)
        assumptions.append(Assumption(name, code, needed[name], guess.kind not in ("literal", "array")))
    return tuple(assumptions)


def _by_name(name: str, otherwise: _Guess = _ANY) -> _Guess:
    return _BY_NAME.get(name.rpartition("_")[2], otherwise)


def _uses(node: ast.AST) -> Iterator[tuple[ast.expr | None, _Guess]]:
    match node:
        case ast.BinOp(op=ast.MatMult(), left=left, right=right):
            transposed = re.search(r"\.(m?T|t\(\))$", ast.unparse(left))
            yield right, _ANY if transposed else _SQUARE
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as function, args=operands):
            if isinstance(function, ast.Attribute) and not is_torch_namespace(function.value):
                operands = [function.value, *operands]
            key = f"{name}()" if isinstance(function, ast.Name) else name
            yield from zip(operands, _ARGUMENTS.get(key, ()), strict=False)
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor() | ast.LShift() | ast.RShift()):
            yield from _named_or(_INTEGERS, node.left, node.right)
        case ast.UnaryOp(op=ast.Invert()):
            yield from _named_or(_INTEGERS, node.operand)
        case ast.keyword(arg=str(name), value=value) if name in _BY_NAME:
            yield value, _BY_NAME[name]
        case ast.Slice():
            yield from ((bound, _COUNT) for bound in (node.lower, node.upper, node.step))
        case ast.Subscript(slice=ast.Tuple(elts=indices)):
            yield from _named_or(_INDEX, *indices)
        case ast.Subscript(slice=index):
            yield from _named_or(_INDEX, index)


def _named_or(guess: _Guess, *operands: ast.expr) -> Iterator[tuple[ast.expr, _Guess]]:
    return ((operand, _by_name(operand.id, guess)) for operand in operands if isinstance(operand, ast.Name))


def _differentiates(nodes: Sequence[ast.AST]) -> bool:
    """Whether the snippet asks for gradients without saying of what."""
    words = {getattr(node, "attr", None) or getattr(node, "arg", None) for node in nodes}
    asks = "backward" in words or {"autograd", "grad"} <= words
    return asks and not words & {"requires_grad", "requires_grad_"}


def _code(name: str, guess: _Guess, overrides: Overrides, differentiates: bool) -> str:
    def chosen(options: Mapping[str | None, _T], general: bool, otherwise: _T) -> _T:
        return options.get(name, options.get(None, otherwise) if general else otherwise)

    shape = chosen(overrides.shapes, guess.kind != "index", guess.shape)
    natural = {"mask": "bool", "index": "int64"}.get(guess.kind)
    usual = "int64" if guess.kind == "integers" else "float32"
    dtype = chosen(overrides.dtypes, natural is None, natural or usual)
    options = [f"device={overrides.device!r}"] if overrides.device != "cpu" and guess.kind != "array" else []
    sizes = ", ".join(map(str, shape)) or "()"
    if dtype == "bool":
        code = f"torch.rand({', '.join([sizes, *options])}) > 0.5"
        return f"({code}).numpy()" if guess.kind == "array" else code
    if dtype not in ("float32", "int64"):
        options.insert(0, f"dtype=torch.{dtype}")
    if dtype in _FLOATING:
        if guess.kind in ("values", "identity") and (overrides.requires_grad or differentiates):
            options.append("requires_grad=True")
        maker = "eye" if guess.kind == "identity" and len(shape) == 2 else "rand"
        code = f"torch.{maker}({', '.join([sizes, *options])})"
    else:
        if overrides.requires_grad and guess.kind == "values" and name not in overrides.dtypes:
            raise UsageError(f"{dtype} tensors cannot require gradients; drop --requires-grad or --dtype")
        bounds = "0, 3" if guess.kind == "index" else "1, 10"
        code = f"torch.randint({', '.join([bounds, repr(shape), *options])})"
    return f"{code}.numpy()" if guess.kind == "array" else code
