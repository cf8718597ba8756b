"""What the signature of a Python function says about its parameters and its result."""

import ast

from opfinder.aten.python_syntax import dotted
from opfinder.aten.value_kinds import BOOL, DTYPE, FLOAT, INT, INTS, STRING, TENSOR, TENSORS, UNKNOWN, Kind
from opfinder.indexers.facts import last_name

_ANNOTATIONS = {"Tensor": TENSOR, "int": INT, "float": FLOAT, "bool": BOOL, "str": STRING, "dtype": DTYPE}
_SEQUENCES = {"list", "tuple", "sequence"}
_OPTIONAL = {"Optional", "Union", "None"}
_TYPING = {
    "Any",
    "Callable",
    "Dict",
    "Iterable",
    "Iterator",
    "List",
    "Self",
    "Sequence",
    "Set",
    "Tuple",
    "Type",
}
_TENSOR_NAMES = ("input", "tensor", "target", "weight")  # what PyTorch's own functions call tensors


def parameter_kinds(args: ast.arguments) -> dict[str, Kind]:
    """The kind of each parameter, by its annotation or else its name."""
    parameters = (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg)
    return {parameter.arg: _kind(parameter) for parameter in parameters if parameter}


def annotated_kind(annotation: ast.expr | None) -> Kind:
    """The kind of value that an annotation names. For a class, it is the name as written."""
    names = [name for name in _names(annotation) if last_name(name) not in _OPTIONAL]
    words = [last_name(name) for name in names]
    kinds = {_ANNOTATIONS[word] for word in words if word in _ANNOTATIONS}
    if TENSOR in kinds:
        kinds = {TENSOR}
    kind = kinds.pop() if len(kinds) == 1 else UNKNOWN
    if any(word.lower() in _SEQUENCES for word in words):
        return {TENSOR: TENSORS, INT: INTS}.get(kind, UNKNOWN)
    is_one_class = len(names) == 1 and words[0].lstrip("_")[:1].isupper() and words[0] not in _TYPING
    return names[0] if is_one_class and not kind and len(words[0]) > 2 else kind


def _kind(parameter: ast.arg) -> Kind:
    if not parameter.annotation:
        return TENSOR if parameter.arg in _TENSOR_NAMES else UNKNOWN
    return annotated_kind(parameter.annotation)


def _names(annotation: ast.AST | None) -> list[str]:
    if annotation is None:
        return []
    if isinstance(annotation, ast.Constant):
        return [annotation.value] if isinstance(annotation.value, str) else []
    if name := dotted(annotation):
        return [name]
    return [name for child in ast.iter_child_nodes(annotation) for name in _names(child)]
