"""Whether a function does arithmetic, in which dtypes, and what bears on its rounding."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from opfinder.aten.dtypes import in_dtype_order
from opfinder.indexers.cpp.text import arguments
from opfinder.model import Trait, TraitKind

_LOOP_HELPER = re.compile(
    r"[cg]pu_(?:\w+_)?kernel|parallel_(?:for|reduce)|kernel_reduce|for_each\(|CPU_tensor_apply|CUDA_tensor_apply"
)
_RAW_DATA = re.compile(r"data_ptr|[aA]ccessor|(?:scalar_t|\bT|float|double)\s*\*")

_TRAITS: dict[TraitKind, tuple[str, ...]] = {
    "scalar-branch": ("is_cpu_scalar(", ".is_scalar("),
    "vectorized": ("_vec(", "_vec<", "Vectorized<", "vml::"),
    "parallel": ("parallel_for(", "parallel_reduce(", "_kernel_reduce"),
    "atomic": ("AtomicAdd", "atomicAdd", "atomic_add"),
    "tf32": ("allowTF32", "allow_tf32"),
}
_RECIPROCAL = re.compile(r"\b1(?:\.0*)?f?\s*\)?\s*/\s*\w+\s*\.\s*(?:original_)?scalar_value")

_INTEGRAL = ("uint8", "int8", "int16", "int32", "int64")
_FAMILIES = {
    "REDUCED_FLOATING": ("float16", "bfloat16"),
    "FLOATING": ("float32", "float64"),
    "ALL": (*_INTEGRAL, "float32", "float64"),
    "INTEGRAL_TYPES_V2": (*_INTEGRAL, "uint16", "uint32", "uint64"),
    "INTEGRAL": _INTEGRAL,
    "COMPLEX": ("complex64", "complex128"),
    "BAREBONES_UNSIGNED": ("uint16", "uint32", "uint64"),
    "FLOAT8": ("float8",),
    "HALF": ("float16",),
    "QINT_BYTE": ("qint8", "quint8"),
    "QINT": ("qint8", "quint8", "qint32"),
    "SUB_BYTE": ("quint4x2", "quint2x4"),
}
_SCALAR_TYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "UInt16": "uint16",
    "UInt32": "uint32",
    "UInt64": "uint64",
    "Float8": "float8",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_FAMILY = re.compile(rf"_({'|'.join(_FAMILIES)})(?![A-Z0-9])")
_SCALAR_TYPE = re.compile(rf"(?:\bk|ScalarType::)({'|'.join(_SCALAR_TYPES)})(?:_e\w+)?\b")
_SWITCH = re.compile(r"AT_DISPATCH_(?!\w*(?:INDEX|INDICES|LAYOUT|MASK))(\w+)\s*(\()((?:[^\[{;]|\[\w+\])*)")
_AUXILIARY_INPUT = re.compile(r"(?:ind(?:ex|ices)|mask|offsets|target)\w*\s*(?:\.|->)\s*scalar_type")
# A kernel often takes these out of its switch, to compute them in float.
_SPECIAL_CASE = re.compile(
    r"if \(\(?[\w.]*type(?:\(\))? == (?:at::)?(?:k|ScalarType::)(Half|BFloat16|ComplexHalf)\)"
    r"\s*\{(?!\s*(?:TORCH_|AT_ERROR))"
)


class DtypeSwitch(NamedTuple):
    offset: int
    label: str  # what its "not implemented for" error says
    dtypes: list[str]
    of_the_data: bool  # not of indices or a mask


def goes_over_elements(signature: str, code: str) -> bool:
    if "<<<" in code:
        return True
    if (
        "kernel" in code or "parallel_" in code or "_each" in code or "_apply" in code
    ) and _LOOP_HELPER.search(code):
        return True
    return ("for (" in code or "for(" in code) and bool(_RAW_DATA.search(signature) or _RAW_DATA.search(code))


def traits(code: str, first_line: int) -> list[Trait]:
    offsets: dict[TraitKind, int] = {}
    if len(code) > 40:
        for kind, signs in _TRAITS.items():
            if found := [code.find(sign) for sign in signs if sign in code]:
                offsets[kind] = min(found)
    if "scalar-branch" in offsets and (match := _RECIPROCAL.search(code, offsets["scalar-branch"])):
        offsets["scalar-reciprocal"] = match.start()
    return [Trait(kind, first_line + code.count("\n", 0, offset)) for kind, offset in offsets.items()]


def special_cases(text: str) -> Iterator[tuple[int, str]]:
    return ((match.start(), _SCALAR_TYPES[match[1]]) for match in _SPECIAL_CASE.finditer(text))


def dtype_switches(text: str) -> Iterator[DtypeSwitch]:
    for match in _SWITCH.finditer(text):
        head = re.sub(r'"[^"]*"', "", match[3])
        of_the_data = not _AUXILIARY_INPUT.search(head)
        listed = (
            " ".join(arguments(text, match.start(2), templates=False)[0][3:]) if match[1] == "V2" else head
        )
        dtypes = {_SCALAR_TYPES[name] for name in _SCALAR_TYPE.findall(listed)}
        dtypes.update(
            dtype for family in _FAMILY.findall(f"_{match[1]} {listed}") for dtype in _FAMILIES[family]
        )
        label = "".join(re.findall(r'"([^"]*)"', match[3]))
        yield DtypeSwitch(match.start(), label, in_dtype_order(dtypes), of_the_data)
