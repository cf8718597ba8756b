"""Chooses a value for each undefined name, from how the snippet uses it and from the user's options."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opfinder.aten.dtypes import dtype_names
from opfinder.aten.python_api import Suggestion, suggested_by
from opfinder.errors import UsageError
from opfinder.runtime.options import Names, Shape, Shapes, parse_dtypes, parse_shapes
from opfinder.runtime.snippet import is_torch_namespace
from opfinder.runtime.undefined import suggested_contents, undefined_names


class Assumption(NamedTuple):
    """The value that an undefined name gets."""

    name: str
    code: str  # an expression that needs only `torch`
    statement: int  # the index of the first statement that needs it
    is_tensor: bool


@dataclass(frozen=True)
class Overrides:
    """The user's options for the assumed values. The key None stands for every name."""

    shapes: Mapping[str | None, Shape] = field(default_factory=dict)
    dtypes: Mapping[str | None, str] = field(default_factory=dict)
    device: str = "cpu"
    requires_grad: bool = False


class _Guess(NamedTuple):
    kind: Literal["values", "identity", "integers", "mask", "index", "array", "literal"]
    shape: Shape = (3, 4)
    literal: str = ""


def _values(*shapes: Shape) -> tuple[_Guess, ...]:
    return tuple(_Guess("values", shape) for shape in shapes)


_ANY = _Guess("values")
_SQUARE = _Guess("values", (4, 4))
_IMAGES = _Guess("values", (1, 3, 8, 8))
_INTEGERS = _Guess("integers")
_MASK = _Guess("mask")
_INDEX = _Guess("index", (2,))
_DIM = _Guess("literal", literal="0")
_COUNT = _Guess("literal", literal="2")

# What each positional argument should be, a method's receiver first, where 3x4 would not do.
# `float()` is the builtin, as opposed to the method. `run` learns an operator's inputs by trying
# calls in a worker. A snippet runs only once, and not at all on a missing device, so it needs a table.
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
_BY_SUGGESTION: dict[Suggestion | None, _Guess] = {
    Suggestion.MASK: _MASK,
    Suggestion.INDEX: _INDEX,
    Suggestion.DIM: _DIM,
    Suggestion.COUNT: _COUNT,
    Suggestion.SHAPE: _Guess("literal", literal="(3, 4)"),
    Suggestion.FACTOR: _Guess("literal", literal="0.1"),
    Suggestion.DTYPE: _Guess("literal", literal="torch.float32"),
}
_USUAL_DTYPES = {"mask": "bool", "index": "int64", "integers": "int64"}  # the rest are float32
_TRANSPOSED = re.compile(r"\.(m?T|t\(\))$")


def parse_overrides(
    shapes: Shapes = (), dtypes: Names = (), *, device: str = "cpu", requires_grad: bool = False
) -> Overrides:
    """Reads `--shape` and `--dtype`. Where an option is repeated for a name, the last one holds."""
    chosen: dict[str | None, str] = {}
    for option in dtypes if isinstance(dtypes, list | tuple) else [dtypes]:
        listed = set(parse_dtypes(option))
        if len(dict(listed)) < len(listed):
            raise UsageError(
                f"--dtype {option} gives several dtypes, and the code runs once; "
                "give one, or one for each name, as in x=half,y=float"
            )
        chosen.update(listed)
    return Overrides(dict(parse_shapes(shapes)), chosen, device, requires_grad)


def assume(statements: Sequence[ast.stmt], overrides: Overrides) -> tuple[Assumption, ...]:
    """A value for each undefined name. Raises UsageError for an option that names any other."""
    needed = undefined_names(statements)
    for name in (*overrides.shapes, *overrides.dtypes):
        if name and name not in needed:
            known = f"these are: {', '.join(needed)}" if needed else "it has none"
            raise UsageError(f"{name} is not an undefined name in the snippet; {known}")
    nodes = [node for statement in statements for node in ast.walk(statement)]
    all_guesses = _guesses(nodes, suggested_contents(statements))
    guesses = {name: all_guesses.get(name, _ANY) for name in needed}
    # A mask must fit what it selects from, which as a rule is the first tensor.
    shapes = (
        overrides.shapes.get(name, guess.shape) for name, guess in guesses.items() if guess.kind == "values"
    )
    mask = _MASK._replace(shape=next(shapes, _MASK.shape))
    requires_grad = overrides.requires_grad or _differentiates(nodes)
    assumptions = []
    for name, guess in guesses.items():
        if guess == _MASK:
            guess = mask
        elif guess.kind == "literal" and (name in overrides.shapes or name in overrides.dtypes):
            guess = _ANY
        elif name == "device":
            guess = _Guess("literal", literal=repr(overrides.device))
        code = guess.literal or _tensor_code(name, guess, overrides, requires_grad)
        is_tensor = guess.kind not in ("literal", "array")
        assumptions.append(Assumption(name, code, statement=needed[name], is_tensor=is_tensor))
    return tuple(assumptions)


def _guesses(nodes: Sequence[ast.AST], suggested: Mapping[str, Suggestion | None]) -> dict[str, _Guess]:
    """For each variable, the first use that asks for something particular decides; else its name does."""
    by_name = {name: _BY_SUGGESTION[held] for name, held in suggested.items() if held in _BY_SUGGESTION}
    by_use: dict[str, _Guess] = {}
    for node in nodes:
        for operand, guess in _uses(node, by_name):
            if isinstance(operand, ast.Name) and by_use.get(operand.id, _ANY) == _ANY:
                by_use[operand.id] = guess
    return by_name | by_use


def _uses(node: ast.AST, by_name: Mapping[str, _Guess]) -> Iterator[tuple[ast.expr | None, _Guess]]:
    """The operands of one operation that 3x4 floats would not suit, each with what would."""

    def unless_named(guess: _Guess, *operands: ast.expr) -> list[tuple[ast.expr, _Guess]]:
        return [(item, by_name.get(item.id, guess)) for item in operands if isinstance(item, ast.Name)]

    match node:
        case ast.BinOp(op=ast.MatMult(), left=left, right=right):
            yield right, _ANY if _TRANSPOSED.search(ast.unparse(left)) else _SQUARE
        case ast.Call(func=ast.Name(id=name), args=operands):
            yield from zip(operands, _ARGUMENTS.get(f"{name}()", ()), strict=False)
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments):
            operands = arguments if is_torch_namespace(owner) else [owner, *arguments]
            yield from zip(operands, _ARGUMENTS.get(name, ()), strict=False)
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor() | ast.LShift() | ast.RShift()):
            yield from unless_named(_INTEGERS, node.left, node.right)
        case ast.UnaryOp(op=ast.Invert()):
            yield from unless_named(_INTEGERS, node.operand)
        # A longer keyword misleads: `ignore_index` takes a number, and `kernel_size` no 3x4.
        case ast.keyword(arg=str(name), value=value) if "_" not in name:
            if guess := _BY_SUGGESTION.get(suggested_by(name)):
                yield value, guess
        case ast.Slice():
            yield from ((bound, _COUNT) for bound in (node.lower, node.upper, node.step))
        case ast.Subscript(slice=ast.Tuple(elts=indices)):
            yield from unless_named(_INDEX, *indices)
        case ast.Subscript(slice=index):
            yield from unless_named(_INDEX, index)


def _differentiates(nodes: Sequence[ast.AST]) -> bool:
    """Whether the snippet asks for gradients without saying of what."""
    words = {getattr(node, "attr", None) or getattr(node, "arg", None) for node in nodes}
    asks = "backward" in words or {"autograd", "grad"} <= words
    return asks and not words & {"requires_grad", "requires_grad_"}


def _tensor_code(name: str, guess: _Guess, overrides: Overrides, requires_grad: bool) -> str:
    """The code for a tensor or array. An option for every name leaves masks and indices usable."""
    shape, dtype = guess.shape, _USUAL_DTYPES.get(guess.kind, "float32")
    if guess.kind != "index":
        shape = overrides.shapes.get(None, shape)
    if guess.kind not in ("mask", "index"):
        dtype = overrides.dtypes.get(None, dtype)
    guess, dtype = guess._replace(shape=overrides.shapes.get(name, shape)), overrides.dtypes.get(name, dtype)

    is_integer = dtype in dtype_names("integer")
    if overrides.requires_grad and is_integer and guess.kind == "values" and name not in overrides.dtypes:
        raise UsageError(f"{dtype} tensors cannot require gradients; drop --requires-grad or --dtype")
    if guess.kind != "array":
        return _factory_call(guess, dtype, overrides.device, requires_grad)
    code = _factory_call(guess, dtype, "cpu", requires_grad=False)
    return f"({code}).numpy()" if dtype == "bool" else f"{code}.numpy()"


def _factory_call(guess: _Guess, dtype: str, device: str, requires_grad: bool) -> str:
    options = ""
    if dtype not in ("float32", "int64", "bool"):
        options += f", dtype=torch.{dtype}"
    if device != "cpu":
        options += f", device={device!r}"
    sizes = ", ".join(map(str, guess.shape)) or "()"
    if dtype == "bool":
        return f"torch.rand({sizes}{options}) > 0.5"
    if dtype in dtype_names("integer"):
        bounds = "0, 3" if guess.kind == "index" else "1, 10"
        return f"torch.randint({bounds}, {guess.shape}{options})"
    if requires_grad and guess.kind in ("values", "identity"):
        options += ", requires_grad=True"
    factory = "eye" if guess.kind == "identity" and len(guess.shape) == 2 else "rand"
    return f"torch.{factory}({sizes}{options})"
