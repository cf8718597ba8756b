"""Names the recorded arguments of an op, and leaves out those that say nothing."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from opfinder.aten import value_kinds
from opfinder.aten.schema import Parameter, Schema
from opfinder.tracing.ops.execution_trace import RecordedTensor
from opfinder.tracing.results import Argument, TensorInfo, Value

# torch records these enums as numbers; the orders are those of c10, and part of its file formats.
_ENUMS = {
    "dtype": "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool "
    "qint8 quint8 qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 float8_e5m2 "
    "float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64",
    "layout": "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged",
    "memory_format": "contiguous_format preserve_format channels_last channels_last_3d",
}
_ENUM_NAMES = {name: dict(enumerate(f"torch.{v}" for v in values.split())) for name, values in _ENUMS.items()}
_UNREMARKABLE = {("layout", "torch.strided"), ("pin_memory", False), ("device", "cpu")}
_NUMBERS = (value_kinds.INT, value_kinds.FLOAT, value_kinds.BOOL, value_kinds.SCALAR)

VariableOf = Callable[[RecordedTensor], str | None]


def describe_value(value: object, variable_of: VariableOf) -> Value:
    """A recorded value as a result holds it."""
    if isinstance(value, RecordedTensor):
        return TensorInfo(value.shape, value.dtype, value.device, variable_of(value), value.layout)
    if isinstance(value, tuple):
        return tuple(describe_value(item, variable_of) for item in value)
    return cast(Value, value)


def describe_arguments(
    schema: Schema | None, values: Sequence[object], variable_of: VariableOf
) -> tuple[Argument, ...]:
    """The arguments that differ from their defaults; without a schema, all of them, unnamed."""
    if schema is None:
        return tuple(Argument("", describe_value(value, variable_of)) for value in values)
    arguments = []
    for parameter, recorded in zip(schema.parameters, values, strict=False):
        value = describe_value(recorded, variable_of)
        if parameter.name in _ENUM_NAMES and isinstance(value, int):
            value = _ENUM_NAMES[parameter.name].get(value, value)
        if not _is_default(parameter, value):
            arguments.append(Argument(parameter.name, value, parameter.keyword_only or parameter.has_default))
    return tuple(arguments)


def _is_default(parameter: Parameter, value: Value) -> bool:
    default = parameter.default
    if default is None or isinstance(value, TensorInfo):
        return False
    if isinstance(value, tuple):  # `int[2] padding=0` stands for [0, 0]
        return default == str(list(value)) or (len(set(value)) == 1 and default == str(value[0]))
    return default.strip("\"'") == str(value) or (parameter.name, value) in _UNREMARKABLE


def fitting_schemas(schemas: Iterable[Schema], values: Sequence[object]) -> list[Schema]:
    """The overloads that could have taken these values, for an op whose own was not recorded."""
    return [
        schema
        for schema in schemas
        if len(schema.parameters) == len(values) and all(map(_fits, schema.parameters, values))
    ]


def _fits(parameter: Parameter, value: object) -> bool:
    kind = parameter.kind
    if isinstance(value, RecordedTensor):
        return kind == value_kinds.TENSOR
    if isinstance(value, tuple):
        if kind == value_kinds.TENSORS:
            return not value or isinstance(value[0], RecordedTensor)
        is_list = kind == value_kinds.INTS or kind.endswith(("List", "Ref"))
        return is_list and not (value and isinstance(value[0], RecordedTensor))
    if value is None:  # the profiler also gives None for strings, devices, storages and mixed lists
        return parameter.optional or kind not in (value_kinds.TENSOR, value_kinds.INTS, *_NUMBERS)
    return kind in (*_NUMBERS, value_kinds.DTYPE, "Layout", "MemoryFormat")
