"""Reads calls of functions and methods, and sees through those that only convert or unwrap a value."""

import re

from tree_sitter import Node

from opfinder.aten.value_kinds import ELEMENT_KINDS, FLOAT, INT, SCALAR, TENSOR, TENSORS, UNKNOWN, cpp_kind
from opfinder.indexers.calls import ACCESSOR_KINDS
from opfinder.indexers.cpp.body import names
from opfinder.indexers.cpp.body.expressions import element_of
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.facts import Use, Value

_ASSERTION = re.compile(
    r"TORCH_(?:SYM_)?(?:CHECK|INTERNAL_ASSERT)|AT_ASSERT|\w*KERNEL_ASSERT|(?:static_)?assert$"
)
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


def _call(walker: Walker, node: Node) -> Value:
    function, *rest = node.named_children  # a CUDA launch has its configuration before the arguments
    if not rest:
        return UNKNOWN
    given = rest[-1].named_children
    if function.type == "field_expression":
        return _method_call(walker, function, given)
    if function.type not in names.READERS:
        walker.read(function)
        walker.read(rest[-1])
        return cpp_kind(walker.source(function)) if function.type == "primitive_type" else UNKNOWN
    return _named_call(walker, function, given)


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
    return _result(walker, function, name, template, args)


def _named_call(walker: Walker, function: Node, given: list[Node]) -> Value:
    name, template = names.split_template(walker, walker.source(function), function)
    if _ASSERTION.match(name):
        return walker.read_within(walker.log.context.flagged(Use.CHECK), given[0] if given else None)
    if _MESSAGE.match(name):
        return UNKNOWN
    if name.startswith("AT_DISPATCH"):
        given = [argument for argument in given if not argument.type.endswith("identifier")]
    return _result(walker, function, name, template, [walker.read(argument) for argument in given])


def _result(walker: Walker, function: Node, name: str, template: str, args: list[Value]) -> Value:
    """Logs a call whose arguments have been read, if it is worth it, and returns its value."""
    if name == "std::get" and args:
        return element_of(walker, args[0], function)
    if (result := _result_without_call(walker, name, template, args)) is not None:
        return result
    return walker.add_call(name, function, args, template)


def _result_without_call(walker: Walker, name: str, template: str, args: list[Value]) -> Value | None:
    """The value of what looks like a call but is no step of a trail. None for a call worth logging."""
    first = args[0] if args else UNKNOWN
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


def _method_call(walker: Walker, function: Node, given: list[Node]) -> Value:
    parts = function.named_children
    owner, method = parts[0], parts[-1]
    receiver = walker.read(owner)
    args = [walker.read(argument) for argument in given]
    name, template = names.split_template(
        walker, walker.source(method).removeprefix("template").strip(), method
    )
    if name in _UNWRAPPING:
        return receiver
    if name in _METHOD_KINDS:
        return _METHOD_KINDS[name]
    if name in ("at", "front", "back") or (name == "to" and template):
        return cpp_kind(template) or ELEMENT_KINDS.get(receiver, UNKNOWN)
    if owner.type == "this":
        return walker.add_call(name, method, args, template)
    position = walker.add_call("." + name, method, [receiver, *args], template)
    if name == "item" and template:
        return cpp_kind(template) or FLOAT
    return position


READERS: NodeReaders = {"call_expression": _call}
