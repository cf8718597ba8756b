"""Picks the overloads that a call's arguments fit. A cost says how badly they fit; 0 is exactly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from opfinder.aten import value_kinds as kinds
from opfinder.aten.schema import Parameter, Schema, parse_schema
from opfinder.aten.value_kinds import Kind, is_class
from opfinder.indexers.facts import OperatorEntry
from opfinder.resolve.linking.steps import CallForm, TrailStep

MISMATCH = 10
_UNKNOWN_CONVERSION = 2  # classes have aliases, bases and constructors that the index does not know
_CLASS_FROM_VALUE = 4
_WRAPPED_NUMBER = 4  # Python passes a number where a tensor is wanted
_OMITTED = 3  # people leave arguments out of a question
_CONVERSIONS = {
    **{(number, kinds.SCALAR): 1 for number in (kinds.INT, kinds.FLOAT, kinds.BOOL)},
    (kinds.INT, kinds.FLOAT): 1,
    (kinds.BOOL, kinds.INT): 2,
    (kinds.INT, kinds.BOOL): 2,
    (kinds.FLOAT, kinds.INT): 3,
    (kinds.INT, kinds.INTS): 2,
    (kinds.NONE, kinds.INTS): 1,
    (kinds.SCALAR, kinds.FLOAT): 3,
    (kinds.SCALAR, kinds.INT): 3,
    (kinds.TENSOR, kinds.TENSORS): 3,
    (kinds.DTYPE, "TensorOptions"): 1,
    (kinds.INTS, "ArrayRef"): 1,
    ("ArrayRef", kinds.INTS): 1,
    ("ArrayRef", kinds.TENSORS): 1,
    (kinds.STRING, "Device"): 1,
    **{(kinds.LIST, kind): 0 for kind in (kinds.INTS, kinds.TENSORS, "ArrayRef")},
}
_NUMBERS = (kinds.INT, kinds.FLOAT, kinds.BOOL, kinds.SCALAR)
# A user's variable, which fits any parameter and a tensor best.
VARIABLE = "?"
TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# Keywords that Python's bindings take beside a schema's, and their other names for a schema's.
_PYTHON_ONLY = {"out", "requires_grad", "*"}
KEYWORD_ALIASES = {"input": "self", "axis": "dim", "keepdims": "keepdim"}


class Arguments(NamedTuple):
    """The kinds of a Python call's arguments: a method's receiver first, the values of `keywords` last."""

    kinds: Sequence[Kind]
    keywords: Sequence[str] = ()


class Unusualness(NamedTuple):
    """Sorts first the overload that a bare name most likely means."""

    is_out: bool
    has_named_dimensions: bool
    lacks_self: bool
    required: int
    is_named: bool
    numbers: int


@lru_cache(maxsize=4096)
def conversion_cost(given: Kind, wanted: Kind) -> int:
    """The cost of passing one kind of value for another."""
    if given == wanted or wanted == kinds.UNKNOWN:
        return 0
    if (given, wanted) in _CONVERSIONS:
        return _CONVERSIONS[given, wanted]
    wants_names = wanted.startswith("Dimname")
    if given in (kinds.UNKNOWN, kinds.NONE, kinds.LIST):
        return _UNKNOWN_CONVERSION if wants_names else 0
    if is_class(given) and wanted not in (kinds.TENSOR, kinds.TENSORS):
        return _UNKNOWN_CONVERSION
    return _CLASS_FROM_VALUE if is_class(wanted) and not wants_names else MISMATCH


def fit_cost(given: Sequence[Kind], wanted: Sequence[Kind]) -> int:
    """The cost of passing arguments to a C++ function's parameters."""
    return sum(map(conversion_cost, given, wanted))


def cpp_cost(entry: OperatorEntry, given: Sequence[Kind], form: CallForm) -> int:
    """The cost of taking a C++ call for this overload."""
    schema = parse_schema(entry.schema)
    cost = _cpp_signature_cost(given, _cpp_parameters(schema, form))
    if form == "function":  # it also has a signature with the tensor options spelled out
        return min(cost, _cpp_signature_cost(given, (*schema.inputs, *schema.outs)))
    return cost


def python_cost(entry: OperatorEntry, arguments: Arguments, is_method: bool) -> int:
    """The cost of taking a Python call for this overload."""
    schema = parse_schema(entry.schema)
    positional = [parameter for parameter in schema.inputs if not parameter.keyword_only]
    if is_method:
        positional.sort(key=lambda parameter: parameter.name != "self")
    count = len(arguments.kinds) - len(arguments.keywords)
    values = list(arguments.kinds[:count])
    ends_in_list = positional and positional[-1].kind == kinds.INTS
    if ends_in_list and set(values[len(positional) - 1 :]) <= {kinds.INT, kinds.UNKNOWN, VARIABLE}:
        values = values[: len(positional)]  # `x.view(2, 3)` stands for a list

    cost = MISMATCH * max(len(values) - len(positional), 0)
    if bool(schema.outs) != ("out" in arguments.keywords):
        cost += MISMATCH
    cost += sum(map(_python_argument_cost, values, positional))
    filled = positional[: len(values)]
    unfilled = {parameter.name: parameter for parameter in schema.inputs if parameter not in filled}
    for keyword, kind in zip(arguments.keywords, arguments.kinds[count:], strict=True):
        parameter = unfilled.pop(keyword, None) or unfilled.pop(KEYWORD_ALIASES.get(keyword, ""), None)
        if parameter:
            cost += _python_argument_cost(kind, parameter)
        elif keyword not in _PYTHON_ONLY:
            cost += MISMATCH
    for parameter in unfilled.values():
        if not parameter.has_default and parameter.name not in TENSOR_OPTIONS:
            cost += _OMITTED
    return cost


def passed_parameters(schema: Schema, form: CallForm, count: int) -> Sequence[Parameter]:
    """The parameters that a call's `count` positional arguments are for."""
    if form == "python":
        return [parameter for parameter in schema.inputs if not parameter.keyword_only]
    parameters = _cpp_parameters(schema, form)
    if form == "function" and count > len(parameters):
        return (*schema.inputs, *schema.outs)
    return parameters


def unusualness(entry: OperatorEntry) -> Unusualness:
    schema = parse_schema(entry.schema)
    required = [parameter for parameter in schema.inputs if not parameter.has_default]
    return Unusualness(
        is_out=bool(schema.outs),
        has_named_dimensions=any(parameter.kind.startswith("Dimname") for parameter in schema.inputs),
        lacks_self=not any(parameter.name == "self" for parameter in required),
        required=len(required),
        is_named=bool(schema.name.overload),
        numbers=len([parameter for parameter in required if parameter.kind in (kinds.SCALAR, kinds.FLOAT)]),
    )


def fitting_overloads(
    overloads: list[TrailStep], arguments: Arguments | None, is_method: bool
) -> list[TrailStep]:
    """The overloads that a Python call's arguments fit best; with none to go by, the most usual one."""
    written = [(step, step.entry) for step in overloads if step.entry]
    written.sort(key=lambda pair: unusualness(pair[1]))
    if not written:
        return overloads[:1]
    if arguments is None:
        return [written[0][0]]
    costs = [python_cost(entry, arguments, is_method) for _, entry in written]
    best = [pair for pair, cost in zip(written, costs, strict=True) if cost == min(costs)]
    # First the one that needs every argument that was given.
    best.sort(key=lambda pair: unusualness(pair[1]).required != len(arguments.kinds))
    return [step for step, _ in best]


def _argument_cost(given: Kind, wanted: Parameter) -> int:
    lacks_value = given == kinds.NONE and not wanted.optional and wanted.kind != "TensorOptions"
    return MISMATCH if lacks_value else conversion_cost(given, wanted.kind)


def _python_argument_cost(given: Kind, wanted: Parameter) -> int:
    if given == VARIABLE:
        return 0 if wanted.kind == kinds.TENSOR else 1 + conversion_cost(kinds.UNKNOWN, wanted.kind)
    if wanted.kind == kinds.TENSOR and given in _NUMBERS:
        return _WRAPPED_NUMBER
    return _argument_cost(given, wanted)


def _cpp_signature_cost(given: Sequence[Kind], wanted: Sequence[Parameter]) -> int:
    missing = [parameter for parameter in wanted[len(given) :] if not parameter.has_default]
    surplus = given[len(wanted) :]
    return sum(map(_argument_cost, given, wanted)) + MISMATCH * (len(missing) + len(surplus))


def _cpp_parameters(schema: Schema, form: CallForm) -> Sequence[Parameter]:
    inputs = list(schema.inputs)
    names = [parameter.name for parameter in inputs]
    if "layout" in names and "pin_memory" in names:  # C++ callers pass the tensor options as one
        first = names.index("layout") - 1
        inputs[first : first + len(TENSOR_OPTIONS)] = [
            inputs[first]._replace(kind="TensorOptions", default="{}")
        ]
    if form == "method" and "self" in names[: len(inputs)]:
        inputs.insert(0, inputs.pop(names.index("self")))
    return (*schema.outs, *inputs) if form == "out" else (*inputs, *schema.outs)
