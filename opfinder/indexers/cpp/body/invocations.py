"""Reads calls of functions and methods, and sees through those that only convert or unwrap a value."""

import re
from typing import NamedTuple

from tree_sitter import Node

from opfinder.aten.value_kinds import (
    BOOL,
    ELEMENT_KINDS,
    FLOAT,
    INT,
    SCALAR,
    TENSOR,
    TENSORS,
    UNKNOWN,
    cpp_kind,
)
from opfinder.indexers.calls import ACCESSOR_KINDS, MUTATORS, SIZE_ACCESSORS
from opfinder.indexers.cpp.body import names
from opfinder.indexers.cpp.body.expressions import element_of
from opfinder.indexers.cpp.body.values import argument_values, template_values, term_of
from opfinder.indexers.cpp.body.walker import BoundLambda, NodeReaders, Walker
from opfinder.indexers.facts import BY_SCHEMA, CALLBACK, FIELD, Use, Value
from opfinder.indexers.terms import OPAQUE, Op

_ASSERTION = re.compile(
    r"TORCH_(?:SYM_)?(?:CHECK|INTERNAL_ASSERT)|AT_ASSERT|\w*KERNEL_ASSERT|(?:static_)?assert$"
)
_BINDS = re.compile(r"def(?:_static|_property\w*|_readonly\w*|_readwrite\w*)?$")  # pybind11's methods
_THROWS = re.compile(r"AT_ERROR|C10_THROW_ERROR")
_MESSAGE = re.compile(r"TORCH_WARN|AT_ERROR|C10_THROW_ERROR|C10_LOG|RECORD_FUNCTION|TORCH_SHOW")
_STANDARD_ALGORITHM = re.compile(r"std::(?:stable_sort|sort|partial_sort|nth_element)$")
_PASS_THROUGH = {
    "std::move",
    "std::forward",
    "std::ref",
    "std::cref",
    "std::make_optional",
    "c10::make_optional",
}
_UNWRAPPING = {"value", "value_or", "get", "expect_contiguous", "getTensorRef", "materialize", "expect_int"}
# What the binding code's unpacking functions and its argument parser's methods hand out.
_UNPACKING_FUNCTIONS = {
    "optionalTensor": TENSOR,
    "maybe_get_output": TENSOR,
    "THPVariable_Unpack": TENSOR,
    "borrow_from_optional_tensor": TENSOR,
    "maybe_wrap_dim": INT,
}
_METHOD_KINDS = {
    **_UNPACKING_FUNCTIONS,
    "tensor": TENSOR,
    "tensorlist": TENSORS,
    "scalar": SCALAR,
    **ACCESSOR_KINDS,
}
# Functions and methods that give their first argument in another type. A wrapped dimension is the same one.
_KEEP_THE_VALUE = frozenset(
    """borrow_from_optional_tensor borrowed maybe_wrap_dim C10_LIKELY C10_UNLIKELY TORCH_GUARD_SIZE_OBLIVIOUS
    C10_AS_INTARRAYREF_SLOW fromIntArrayRefSlow fromIntArrayRefKnownNonNegative asIntArrayRefUnchecked
    toDouble toFloat toLong toInt toBool toComplexDouble guard_int vec""".split()
)


class _Outcome(NamedTuple):
    """What a call gives."""

    value: Value
    term: int = OPAQUE


def _call(walker: Walker, node: Node) -> Value:
    function, *rest = node.named_children  # a CUDA launch has its configuration before the arguments
    if not rest:
        return UNKNOWN
    given = rest[-1].named_children
    if function.type == "field_expression":
        value, term = _method_call(walker, function, given)
    elif function.type in names.READERS:
        value, term = _named_call(walker, function, given)
    else:  # a lambda that is called at once, or a conversion such as `int(x)`
        walker.read(function)
        walker.read(rest[-1])
        is_conversion = function.type == "primitive_type"
        value = cpp_kind(walker.source(function)) if is_conversion else UNKNOWN
        term = term_of(walker, given[0] if is_conversion and given else function)
    walker.results[node.id] = term
    return value


def read_misparsed_arguments(walker: Walker, parameter_list: Node) -> None:
    """Logs the calls in `Guard guard(device_of(self))`, which the parser takes for a function's prototype."""
    for parameter in parameter_list.named_children:
        _misparsed_argument(walker, parameter)


def _misparsed_argument(walker: Walker, parameter: Node) -> Value:
    function = parameter.child_by_field_name("type")
    declarator = parameter.child_by_field_name("declarator")
    if not function or not declarator or not walker.source(declarator).startswith("("):
        return walker.variables.get(walker.source(parameter), UNKNOWN)
    given = declarator.child_by_field_name("parameters") or declarator
    name, template = names.split_template(walker, walker.source(function), function)
    args = [_misparsed_argument(walker, argument) for argument in given.named_children]
    result = _result_without_call(walker, function, name, template, args)
    return walker.add_call(name, function, args, template) if result is None else result


def _named_call(walker: Walker, function: Node, given: list[Node]) -> _Outcome:
    written = walker.source(function)
    name, template = names.split_template(walker, written, function)
    is_assertion = _ASSERTION.match(name)
    always_fails = is_assertion and given and walker.source(given[0]) in ("false", "0")
    if (always_fails or _THROWS.match(name)) and walker.is_in_build(function):
        walker.flow.throws()
    if is_assertion:
        context = walker.flow.context.flagged(Use.CHECK)
        return _Outcome(walker.read_within(context, given[0] if given else None))
    if _MESSAGE.match(name):
        return _Outcome(UNKNOWN)
    if name.startswith(("AT_DISPATCH", "THO_DISPATCH")):
        given = [argument for argument in given if not argument.type.endswith("identifier")]
    args = [walker.read(argument) for argument in given]
    _log_callback(walker, name, function)
    if (result := _result_without_call(walker, function, name, template, args)) is not None:
        return _Outcome(result, _term_without_call(walker, name, written, given))
    position = walker.add_call(
        name,
        function,
        args,
        template,
        values=argument_values(walker, given),
        template_values=template_values(walker, written) if template else (),
    )
    if names.unqualified(name) in _KEEP_THE_VALUE:
        return _Outcome(position, term_of(walker, given[0] if given else None))
    return _Outcome(position, walker.flow.terms.add(Op.RESULT, position))


def _log_callback(walker: Walker, name: str, at: Node) -> None:
    """Logs the call of a parameter, whose conditions are those of a stub that is passed for it."""
    flow = walker.flow
    if name in walker.variables and not flow.context.flags & Use.ELEMENT:
        called = flow.value(name)
        if flow.terms.op(called) == Op.PARAMETER:
            walker.add_call(CALLBACK, at, [], values=[called])


def _term_without_call(walker: Walker, name: str, written: str, given: list[Node]) -> int:
    """The term for a conversion, for the call of a lambda, or for a question to the standard library."""
    flow, last = walker.flow, names.unqualified(name)
    if name in walker.variables:
        return flow.named_value(name)
    if last == "Tensor" and not given:
        return flow.terms.constant(None)
    converts = name in _PASS_THROUGH or last.endswith("_cast") or names.value_type_kind(last)
    if given and (last in _KEEP_THE_VALUE or (converts and len(given) == 1)):
        return term_of(walker, given[0])
    if last == "getenv":
        return flow.terms.add(Op.MEMBER, last, OPAQUE)
    if last.isupper() or last.startswith("is"):
        return flow.terms.add(Op.SYMBOL, " ".join(re.findall(r"\w+", written)[:8]))
    return OPAQUE


def _result_without_call(
    walker: Walker, function: Node, name: str, template: str, args: list[Value]
) -> Value | None:
    """The value of what looks like a call but is no step of a trail. None for a call worth logging."""
    first = args[0] if args else UNKNOWN
    if name == "std::get" and args:
        return element_of(walker, first, function)
    last = names.unqualified(name)
    if name in walker.variables:  # a lambda, which stands for what it returns
        return TENSOR if walker.variables[name] == TENSOR else UNKNOWN
    if name in _PASS_THROUGH:
        return first
    if last.endswith("_cast"):
        return cpp_kind(template)
    if kind := _UNPACKING_FUNCTIONS.get(last) or names.value_type_kind(last):
        return kind
    if last.isupper():  # a macro that was not expanded
        return UNKNOWN
    if names.FOREIGN.match(name) and not _STANDARD_ALGORITHM.match(name):
        return first if first in (INT, FLOAT) else UNKNOWN
    return None


def _method_call(walker: Walker, function: Node, given: list[Node]) -> _Outcome:
    parts = function.named_children
    owner, method = parts[0], parts[-1]
    receiver = walker.read(owner)
    name, template = names.split_template(
        walker, walker.source(method).removeprefix("template").strip(), method
    )
    if given and _BINDS.match(name):
        _note_bound_lambdas(walker, given)
        return _Outcome(UNKNOWN)
    if name == "findSchemaOrThrow" and given and given[0].type == "string_literal":
        op = ".".join(walker.source(argument).strip('"') for argument in given).rstrip(".")
        return _Outcome(walker.add_call(BY_SCHEMA + op, method, [], flags=Use.PASSED | Use.RETURNED))
    args = [walker.read(argument) for argument in given]
    if owner.type == "identifier" and walker.is_method and walker.source(owner) not in walker.variables:
        receiver = FIELD + walker.source(owner)
    if name in MUTATORS:
        walker.flow.forget([walker.source(owner)])
    if name in _UNWRAPPING:
        return _Outcome(receiver, _accessor_term(walker, owner, name, given))
    if name in _METHOD_KINDS:
        return _Outcome(_METHOD_KINDS[name], _accessor_term(walker, owner, name, given))
    if name == "to" and template:
        return _Outcome(cpp_kind(template) or ELEMENT_KINDS.get(receiver, UNKNOWN), term_of(walker, owner))
    if name in ("at", "front", "back"):
        return _Outcome(cpp_kind(template) or ELEMENT_KINDS.get(receiver, UNKNOWN))
    if owner.type == "this":
        position = walker.add_call(name, method, args, template, values=argument_values(walker, given))
    else:
        values = argument_values(walker, [owner, *given])
        position = walker.add_call("." + name, method, [receiver, *args], template, values=values)
    if name == "item" and template:
        return _Outcome(cpp_kind(template) or FLOAT)
    if name in _KEEP_THE_VALUE:
        return _Outcome(position, term_of(walker, owner))
    is_tensor_operation = receiver == TENSOR and not name.startswith(("is_", "has_", "_"))
    return _Outcome(position, OPAQUE if is_tensor_operation else walker.flow.terms.add(Op.RESULT, position))


def _note_bound_lambdas(walker: Walker, given: list[Node]) -> None:
    """The lambdas in `.def("name", ...)` or `.def(py::init(...))` are functions of their own."""
    first = given[0]
    name = walker.source(first).strip('"') if first.type == "string_literal" else "init"
    pending = given[::-1]
    while pending:
        node = pending.pop()
        if node.type == "lambda_expression":
            walker.bound_lambdas.append(BoundLambda(name, first.start_point[0] + 1, node))
        else:
            pending += node.named_children[::-1]


def _accessor_term(walker: Walker, owner: Node, name: str, given: list[Node]) -> int:
    """The term for a method that only reads or unwraps its owner."""
    terms = walker.flow.terms
    if name in ("has_value", "defined"):
        return terms.is_present(term_of(walker, owner))
    if name == "value_or" and given:
        optional = terms.without_name(term_of(walker, owner))
        return terms.choice(terms.is_present(optional), optional, term_of(walker, given[0]))
    if name in _UNWRAPPING or name in _KEEP_THE_VALUE:
        return term_of(walker, owner)
    if name in SIZE_ACCESSORS and not given:
        return terms.add(Op.MEMBER, name, terms.without_name(term_of(walker, owner)))
    return terms.add(Op.MEMBER, name, OPAQUE) if ACCESSOR_KINDS.get(name) in (INT, BOOL) else OPAQUE


READERS: NodeReaders = {"call_expression": _call}
