"""What the signature of a Python function says about its parameters."""

import ast
import re

from opfinder.aten.value_kinds import BOOL, DTYPE, FLOAT, INT, INTS, STRING, TENSOR, TENSORS, UNKNOWN, Kind

_ANNOTATIONS = {"Tensor": TENSOR, "int": INT, "float": FLOAT, "bool": BOOL, "str": STRING, "dtype": DTYPE}
_TENSOR_NAMES = ("input", "tensor", "target", "weight")  # what PyTorch's own functions call tensors


def parameter_kinds(args: ast.arguments) -> dict[str, Kind]:
    """The kind of each parameter, by its annotation or else its name."""
    parameters = (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg)
    return {parameter.arg: _kind(parameter) for parameter in parameters if parameter}


def _kind(parameter: ast.arg) -> Kind:
    if not parameter.annotation:
        return TENSOR if parameter.arg in _TENSOR_NAMES else UNKNOWN
    words = re.findall(r"\w+", ast.unparse(parameter.annotation))
    kinds = {_ANNOTATIONS[word] for word in words if word in _ANNOTATIONS}
    if TENSOR in kinds:
        kinds = {TENSOR}
    kind = kinds.pop() if len(kinds) == 1 else UNKNOWN
    if any(word.lower() in ("list", "tuple", "sequence") for word in words):
        return {TENSOR: TENSORS, INT: INTS}.get(kind, UNKNOWN)
    return kind


def string_defaults(args: ast.arguments) -> dict[str, str]:
    """The parameters whose default is a string, such as `mode="nearest"`."""
    pairs = zip(reversed(args.args), reversed(args.defaults), strict=False)
    return {
        arg.arg: value.value
        for arg, value in pairs
        if isinstance(value, ast.Constant) and isinstance(value.value, str)
    }
