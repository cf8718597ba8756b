"""The facts that indexers write and the resolver reads, and the keys under which they are stored."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, Generic, Literal, NamedTuple, TypeVar, overload

from opfinder.aten.value_kinds import UNKNOWN, Kind
from opfinder.indexers.terms import Term
from opfinder.model import Place, Trait

# What is known of a value: its kind or, as an int, the position of the earlier call that made it.
# Only the resolver can tell what another file's function returns.
Value = Kind | int

GENERATED_PREFIX: Final = "THPVariable_"  # before an operator's name, in that of its generated binding
FIELD: Final = "this->"  # before a field's name, in the kind of a value that only its class can tell
MESSAGES_KEY: Final = "messages:"  # of the one row that holds all the messages of a file
CALLBACK: Final = "()"  # the name of a call of a parameter, which is the call's one value
BY_SCHEMA: Final = "schema:"  # before an operator's name, in a call that looks it up in the dispatcher


class Use:
    """Bit flags for how a call is made. Plain ints, because enum flags are slow in the hot loops."""

    PASSED: Final = 1  # named without being called: a callback, functor or template argument
    RETURNED: Final = 2
    CHECK: Final = 4  # inside an assertion
    OTHER_BUILD: Final = 32  # under an `#if` that the official Linux build leaves out
    ELEMENT: Final = 64  # inside a lambda with parameters, as the arithmetic of a loop is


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
    OUTER: Final = 4096  # outside the core of `corpus.py`, so no step on the way to a kernel
    INLINE: Final = 32768  # or a template, so a library may have no symbol for it
    UNREAD: Final = 65536  # known from a library alone; never stored
    CONSTRUCTOR: Final = 8192
    BOUND_LAMBDA: Final = 16384  # a lambda that pybind11 binds; it has the name that Python knows it by


class CallSite(NamedTuple):
    """One call in the body of a C++ or Python function."""

    name: str  # `at::mul`, `F.relu`, `.mul` for a method, `operator*`
    line: int
    args: Sequence[Value] = ()  # a method's receiver comes first
    flags: int = 0
    branch: int = 0  # the line of the innermost `if` or `case`; negative in its `else`
    guard: int = 0  # the term for the conditions around it
    values: Sequence[int] = ()  # the terms for the first arguments
    template: str = ""  # C++: the first template argument
    keywords: Sequence[str] = ()  # Python: the names of the last arguments
    template_values: Sequence[int] = ()  # C++: the terms for the first template arguments

    def without_terms(self) -> CallSite:
        """The call, for a fact that does not store the terms of its body."""
        return self._replace(guard=0, values=(), template_values=())


class Function(NamedTuple):
    """A C++ function, class or jiterator string."""

    name: str
    line: int
    end_line: int
    scope: str = ""
    marks: int = 0
    params: Sequence[Kind] = ()
    required: int = 0  # the number of parameters without a default
    returns: Kind = UNKNOWN
    calls: Sequence[CallSite] = ()
    terms: Sequence[Term] = ()
    result: int = 0  # the term for what it returns, if a condition could depend on that
    element_type: str = ""  # what a specialisation or a typed overload is for: float, at::Half
    traits: Sequence[Trait] = ()
    dtypes: Sequence[str] = ()
    macro: Place | None = None  # the macro whose use defines it


class ClassLayout(NamedTuple):
    """What a C++ class declares beside its methods' bodies."""

    scope: str
    bases: Sequence[str] = ()  # unqualified
    virtuals: Sequence[str] = ()
    fields: Sequence[Sequence[str]] = ()  # pairs of name and class


class Declaration(NamedTuple):
    """A name in a C++ header that is neither a function nor a class."""

    kind: Literal["alias", "enum", "constant", "macro"]
    line: int
    end_line: int
    scope: str = ""
    target: str = ""  # the type or constant that it stands for, without template arguments


class Includes(NamedTuple):
    """The headers that a file includes."""

    stems: Sequence[str]  # without folder or suffix


class ErrorSite(NamedTuple):
    """A dtype switch, which its error message can be traced back to."""

    line: int
    function: str
    dtypes: Sequence[str] = ()


class Enumeration(NamedTuple):
    """A C++ enum whose enumerators count up from `first`."""

    names: Sequence[str]
    first: int = 0


class Stub(NamedTuple):
    """The declaration or definition of a dispatch stub."""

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


class OperatorEntry(NamedTuple):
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
    """A key of native_functions.yaml that the indexer does not know."""

    line: int  # of the first entry that has it


class Derivative(NamedTuple):
    """An entry of derivatives.yaml, for one autograd dispatch key."""

    op: str
    line: int
    node: str  # MulBackward0; empty if the op is not differentiable
    key: str = ""  # the autograd dispatch key, if not the default one
    calls: Sequence[CallSite] = ()
    forward_mode: str = ""  # `formula`, or the generator's word for one that it derives, such as auto_linear


class Rule(NamedTuple):
    """Registers an operator in a layer above its kernels: a dispatch key, or one of Python's tables."""

    target: str  # an overload; with `is_packet`, all of that name
    table: str  # the dispatch key, or one of `RuleTable`
    line: int
    functions: Sequence[str] = ()  # C++: the names that may be the rule, the likeliest first. Python: its one
    policy: str = ""  # of autocast
    is_packet: bool = False
    function_line: int = 0  # of the Python function's `def`, which is in the same file
    operators: Sequence[str] = ()  # those that the Python function names


class RuleTable:
    """The tables that Python fills."""

    META: Final = "meta"
    FAKE: Final = "fake"
    DECOMPOSITION: Final = "decomposition"
    INDUCTOR_DECOMPOSITION: Final = "inductor decomposition"
    SELECTED: Final = "selected"  # Inductor uses the operator's general decomposition
    EXCLUDED: Final = "excluded"  # unless it is listed here
    LOWERING: Final = "lowering"
    FALLBACK: Final = "fallback"  # Inductor calls the eager kernel
    LIST: Final = "list"  # of C++: a header's list of operators, whose name stands in `functions`


class ShaderUse(NamedTuple):
    """A string in MPS code that may name a Metal shader."""

    name: str
    line: int


class OpInfo(NamedTuple):
    """An entry of PyTorch's database of operator tests."""

    name: str  # nn.functional.softmin
    line: int


class Binding(NamedTuple):
    """A name that C++ gives to Python by hand: a function, a method, a property, a class or a constant."""

    name: str
    table: str  # empty where a call adds the name, as in pybind11
    function: str
    line: int
    setter: str = ""
    owner: str = ""  # the C++ class or type object that it is a member of
    type: str = ""  # the one that it is itself


DefinitionKind = Literal["function", "class", "import", "alias", "module", "value"]


class Definition(NamedTuple):
    """A name in a Python module or class. A value is any other variable, or an instance's attribute."""

    name: str  # torch.nn.functional.relu
    kind: DefinitionKind
    line: int
    end_line: int = 0
    targets: Sequence[str] = ()  # what an import or alias stands for; a class's bases; a module's `import *`
    calls: Sequence[CallSite] = ()
    terms: Sequence[Term] = ()
    result: int = 0  # the term for what it returns; for a constructor, the object
    returns: str = ""  # the class of a function's result or of a value, or what makes one, as written
    is_abstract: bool = False  # a method that does nothing, or only raises


class GeneratorDefinition(NamedTuple):
    """A function of PyTorch's code generator, or one of its lists."""

    line: int
    items: Sequence[str] = ()


Fact = (
    Function
    | ClassLayout
    | Declaration
    | Includes
    | ErrorSite
    | Enumeration
    | Stub
    | Registration
    | OperatorEntry
    | UnknownKey
    | Derivative
    | Rule
    | ShaderUse
    | OpInfo
    | Binding
    | Definition
    | GeneratorDefinition
)
FactT = TypeVar("FactT", bound=Fact)

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().raw_decode


class _StoredCalls(Sequence[CallSite]):
    """Calls that are decoded on first use: most functions are looked at, and never entered."""

    def __init__(self, rows: list[list[Any]]) -> None:
        self._rows = rows
        self._calls: list[CallSite] | None = None

    def _decoded(self) -> list[CallSite]:
        if self._calls is None:
            self._calls = [CallSite(*fields) for fields in self._rows]
        return self._calls

    @overload
    def __getitem__(self, position: int) -> CallSite: ...
    @overload
    def __getitem__(self, position: slice) -> list[CallSite]: ...
    def __getitem__(self, position: int | slice) -> CallSite | list[CallSite]:
        return self._decoded()[position]

    def __iter__(self) -> Iterator[CallSite]:
        return iter(self._decoded())

    def __len__(self) -> int:
        return len(self._rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StoredCalls) and self._rows == other._rows


# JSON turns a record inside a fact into a list. These turn it back, by the name of its field.
_NESTED_RECORDS: dict[str, Callable[[Any], object]] = {
    "calls": _StoredCalls,
    "traits": lambda rows: [Trait(*fields) for fields in rows],
    "macro": lambda fields: Place(*fields),
}


class FactKind(Generic[FactT]):
    """Facts of one type, each stored as a JSON array under the key `prefix:name`."""

    def __init__(self, prefix: str, fact_type: type[FactT]) -> None:
        self.prefix = f"{prefix}:"
        self._make: Callable[..., FactT] = fact_type
        fields: tuple[str, ...] = fact_type._fields
        self._required = len(fields) - len(fact_type._field_defaults)
        self._calls_at = fields.index("calls") if "calls" in fields else None
        self._nested = [
            (position, _NESTED_RECORDS[name])
            for position, name in enumerate(fields)
            if name in _NESTED_RECORDS
        ]

    def encode(self, fact: FactT) -> str:
        fields: list[object] = list(fact)
        if self._calls_at is not None:
            fields[self._calls_at] = [_without_empty_tail(call, 2) for call in calls_in(fact)]
        return _to_json(_without_empty_tail(fields, self._required))

    def decode(self, payload: str) -> FactT:
        fields = _from_json(payload)[0]
        for position, restore in self._nested:
            if position < len(fields) and fields[position]:
                fields[position] = restore(fields[position])
        return self._make(*fields)


FUNCTIONS: Final = FactKind("fn", Function)  # by unqualified name
CLASSES: Final = FactKind("class", ClassLayout)  # by unqualified name
DECLARATIONS: Final = FactKind("declared", Declaration)  # by unqualified name
INCLUDES: Final = FactKind("includes", Includes)  # by path
DTYPE_LABELS: Final = FactKind("label", ErrorSite)  # by what a dtype switch's error calls the operator
ENUMERATIONS: Final = FactKind("enum", Enumeration)  # by unqualified name
STUBS: Final = FactKind("stub", Stub)
STUB_KERNELS: Final = FactKind("kernel", Registration)  # by stub
ENTRIES: Final = FactKind("op", OperatorEntry)  # by the name that all overloads share: aten::add
AUTOGEN: Final = FactKind("autogen", OperatorEntry)  # by the shared name of an operator generated from it
OP_KERNELS: Final = FactKind("impl", Registration)  # by overload: aten::add.Tensor
OVERRIDES: Final = FactKind("override", Registration)  # by overload; registered from Python
UNKNOWN_KEYS: Final = FactKind("unknown", UnknownKey)
DERIVATIVES: Final = FactKind("derivative", Derivative)  # by overload
BACKWARD_NODES: Final = FactKind("node", Derivative)  # by node, and without calls
RULES: Final = FactKind("rule", Rule)  # by the name that all overloads share, or by that of a header's list
FALLBACKS: Final = FactKind("fallback", Registration)  # for all operators; by dispatch key, in lower case
SHADERS: Final = FactKind("shader", Function)
SHADER_USES: Final = FactKind("launches", ShaderUse)  # by path
OPINFOS: Final = FactKind("opinfo", OpInfo)  # by the operator or the Python function that it tests
BINDINGS: Final = FactKind("binding", Binding)  # by the name in Python
DEFINITIONS: Final = FactKind("py", Definition)  # by dotted name
GENERATORS: Final = FactKind("generator", GeneratorDefinition)


def _without_empty_tail(fields: Sequence[object], required: int) -> Sequence[object]:
    """Drops the trailing empty fields, which are most of them."""
    end = len(fields)
    while end > required and not fields[end - 1]:
        end -= 1
    return fields[:end]


def calls_in(fact: Fact) -> Sequence[CallSite]:
    """The calls of a fact of any type; none if it has no body."""
    return fact.calls if isinstance(fact, (Function, Definition, Derivative)) else ()


def last_name(name: str) -> str:
    """`at::native::foo`, `.foo` and `F.foo` all give `foo`."""
    return name[max(name.rfind(":"), name.rfind(".")) + 1 :]
