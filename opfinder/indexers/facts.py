"""The facts that indexers write and the resolver reads. Each is stored under `kind:name`, as a JSON array."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from opfinder.aten.value_kinds import UNKNOWN, Kind
from opfinder.model import Place, Trait

# What is known of a value: its kind or, as an int, the position
# of the earlier call that made it. Only the resolver can tell what another file's function returns.
Value = Kind | int

GENERATED_PREFIX: Final = "THPVariable_"  # before an operator's name, in that of its generated binding

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Use:
    """Bit flags for how a call is made. Plain ints, because enum flags are slow in the hot loops."""

    PASSED: Final = 1  # named without being called: a callback, functor or template argument
    RETURNED: Final = 2
    CHECK: Final = 4  # inside an assertion
    NOT_CPU: Final = 8  # in a branch that an ordinary dense float32 call on CPU does not take
    NOT_CUDA: Final = 16
    RARE: Final = NOT_CPU | NOT_CUDA
    OTHER_BUILD: Final = 32  # under an `#if` that the official Linux build leaves out
    ELEMENT: Final = 64  # inside a lambda with parameters, as the arithmetic of a loop is
    LAUNCH: Final = 128
    FROM_MACRO: Final = 256


class Mark:
    """Bit flags for what a function is."""

    LOCAL: Final = 1  # static, or in an anonymous namespace
    META: Final = 2
    IMPL: Final = 4
    GLOBAL: Final = 8  # a __global__ kernel
    PLACEHOLDER: Final = 16  # does nothing but throw
    OTHER_BUILD: Final = 32
    LOOPS: Final = 64  # goes over elements itself
    CLASS: Final = 128
    FUNCTOR: Final = 256
    JITERATOR: Final = 512
    METHOD: Final = 1024
    VARIADIC: Final = 2048


class Call(NamedTuple):
    name: str  # `at::mul`, `F.relu`, `.mul` for a method, `operator*`
    line: int
    args: Sequence[Value] = ()  # a method's receiver comes first
    flags: int = 0
    depth: int = 0  # the number of enclosing branches that may or may not be taken
    branch: int = 0  # the line of the innermost `if` or `case`; negative in its `else`
    template: str = ""  # the first template argument; in Python, the string that selects its branch
    keywords: Sequence[str] = ()


class Function(NamedTuple):
    """A C++ function, class or jiterator string."""

    name: str
    line: int
    end_line: int
    scope: str = ""
    marks: int = 0
    params: Sequence[str] = ()
    required: int = 0
    returns: str = UNKNOWN
    calls: Sequence[Call] = ()
    element_type: str = ""  # what a specialisation or a typed overload is for: float, at::Half
    traits: Sequence[Trait] = ()
    dtypes: Sequence[str] = ()
    macro: Place | None = None


class Includes(NamedTuple):
    stems: Sequence[str]  # the headers that a file includes, without folder or suffix


class Site(NamedTuple):
    """A line that an error message can be traced back to: a dtype switch or a device assertion."""

    line: int
    function: str
    dtypes: Sequence[str] = ()


class Stub(NamedTuple):
    line: int
    defined: bool = False  # DEFINE_DISPATCH, as opposed to DECLARE_DISPATCH
    namespace: str = ""  # the innermost; it tells apart stubs of one name


class Registration(NamedTuple):
    """Gives a dispatch stub or an operator its kernel for one device or dispatch key."""

    target: str
    key: str
    kernel: str  # empty for a null pointer or a lambda
    line: int
    other_build: bool = False
    namespace: str = ""  # of a stub


class Entry(NamedTuple):
    """An operator: an entry of native_functions.yaml, or a schema in a TORCH_LIBRARY block."""

    op: str  # aten::add.Tensor
    schema: str
    line: int
    dispatch: Sequence[Sequence[str]] = ()  # pairs of dispatch key and function
    variants: Sequence[str] = ()
    delegate: str = ""
    structured: bool = False
    python_module: str = ""
    tags: Sequence[str] = ()
    autogen: Sequence[str] = ()
    ufuncs: Sequence[str] = ()
    manual_registration: bool = False  # any kernels are registered elsewhere, so none is implied
    iterates: bool = False  # a structured operator on TensorIterator


class UnknownKey(NamedTuple):
    line: int  # of the first entry that has it


class Derivative(NamedTuple):
    op: str
    line: int
    node: str  # MulBackward0; empty if the op is not differentiable
    key: str = ""  # the autograd dispatch key, if not the default one
    calls: Sequence[Call] = ()


class Binding(NamedTuple):
    """A hand-written row of a Python method, property or slot table."""

    name: str
    table: str
    function: str
    line: int
    setter: str = ""


class Definition(NamedTuple):
    """A name in a Python module or class."""

    name: str  # torch.nn.functional.relu
    kind: str  # function, class, import, alias or module
    line: int
    end_line: int = 0
    targets: Sequence[str] = ()  # what an import or alias stands for; a class's bases; a module's `import *`
    calls: Sequence[Call] = ()


class Generator(NamedTuple):
    """A function of PyTorch's code generator, or one of its lists."""

    line: int
    items: Sequence[str] = ()


def encode(fact: tuple[Any, ...]) -> str:
    """Drops the trailing empty fields, which are most of them."""
    fields = list(fact)
    required = len(fact) - len(fact._field_defaults)  # type: ignore[attr-defined]
    while len(fields) > required and not fields[-1]:
        fields.pop()
    if calls := getattr(fact, "calls", None):
        fields[fact._fields.index("calls")] = list(map(_trimmed, calls))  # type: ignore[attr-defined]
    return _to_json(fields)


def _trimmed(call: Call) -> tuple[object, ...]:
    end = len(call)
    while end > 2 and not call[end - 1]:
        end -= 1
    return call[:end]


def last_name(name: str) -> str:
    """`at::native::foo`, `.foo` and `F.foo` all give `foo`."""
    return name[max(name.rfind(":"), name.rfind(".")) + 1 :]


def assertion_key(condition: str) -> str:
    """A checksum, since the bundled index holds no source text."""
    return f"assert:{zlib.crc32(re.sub(r'[^!-~]', '', condition).encode()):x}"
