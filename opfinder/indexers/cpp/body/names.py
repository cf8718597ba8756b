"""Reads names: variables, constants, types, and functions that are passed without being called."""

import re

from tree_sitter import Node

from opfinder.aten.value_kinds import DTYPE, INT, NONE, TUPLE, UNKNOWN, Kind, cpp_kind, is_class
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.cpp.text import without_template_arguments
from opfinder.indexers.facts import Use, Value

# The standard library, pybind11, intrinsics and CPython.
FOREIGN = re.compile(r"(?:::)?(?:std|py|pybind11)::|__(?!\w+__$)|_mm|Py[A-Z_]|c10::irange")
_CONSTANT = re.compile(r"k[A-Z]|[A-Z0-9_]+$")
_DTYPE_CONSTANT = re.compile(
    r"ScalarType::|\bk(?:Bool|Byte|Char|Short|Int|Long|Half|Float|Double|BFloat16|Complex)"
)
_ENUM_SUFFIXES = ("Type", "Format", "Layout", "Reduction", "Backend", "Key")
_NOT_FUNCTORS = ("float", "double", "true", "false")


def unqualified(name: str) -> str:
    """`at::native::foo` gives `foo`."""
    return name[name.rfind(":") + 1 :]


def value_type_kind(type_name: str) -> Kind:
    """The kind of a type such as `Tensor` or `int64_t`; `UNKNOWN` for any other class."""
    kind = cpp_kind(type_name)
    return UNKNOWN if is_class(kind) else kind


def split_template(walker: Walker, written: str, at: Node) -> tuple[str, str]:
    """A name without its template arguments, and the first of them. Functors among them are logged."""
    if " " in written or "\n" in written:
        written = re.sub(r"\s*(::|<|>|,)\s*(?:template\s+)?", r"\1", written)
        written = re.sub(r"\btypename\b\s*", "", written)
    if "<" not in written:
        return written, ""
    inner = written[written.index("<") + 1 :]
    for name in re.findall(r"(?<![\w.:])[A-Za-z_][\w:]*", inner):
        if len(name) > 3 and not name.endswith("_t") and name not in _NOT_FUNCTORS:
            _log_passed(walker, name, at)
    return without_template_arguments(written), re.split(r"[,>]", inner, maxsplit=1)[0]


def read_type(walker: Walker, node: Node | None) -> Kind:
    """The kind of a written type. A class is logged as passed, since it may be a functor."""
    if node is None or node.type == "placeholder_type_specifier":
        return UNKNOWN
    written = walker.source(node)
    kind = cpp_kind(written)
    if is_class(kind) and kind != TUPLE and not kind.endswith(("List", "Ref", "Guard")):
        name, template = split_template(walker, written, node)
        _log_passed(walker, name, node, template)
    return kind


def _log_passed(walker: Walker, name: str, at: Node, template: str = "") -> None:
    """Logs a name that is not called here, unless it plainly names no function or functor of PyTorch's."""
    last = unqualified(name)
    if len(last) <= 2 or name in walker.variables or value_type_kind(last):
        return
    if not _CONSTANT.match(last) and not FOREIGN.match(name):
        walker.add_call(name, at, [], template, Use.PASSED)


def _name(walker: Walker, node: Node) -> Value:
    name = walker.text[node.start_byte : node.end_byte]
    if (value := walker.variables.get(name)) is not None:
        return value
    if name.endswith("nullopt"):
        return NONE
    if _DTYPE_CONSTANT.search(name):
        return DTYPE
    name, template = split_template(walker, name, node)
    owner = unqualified(name.rpartition("::")[0])
    if owner.endswith(_ENUM_SUFFIXES):
        return INT if owner == "Reduction" else owner
    _log_passed(walker, name, node, template)
    return UNKNOWN


READERS: NodeReaders = {"identifier": _name, "qualified_identifier": _name, "template_function": _name}
