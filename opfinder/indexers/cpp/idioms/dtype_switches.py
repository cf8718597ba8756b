"""AT_DISPATCH switches: the dtypes that a function admits, and the label in its "not implemented" error."""

import re
from collections.abc import Iterable

from opfinder.aten.dtypes import BY_SCALAR_TYPE, DTYPES, in_dtype_order
from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, arguments
from opfinder.indexers.facts import DTYPE_LABELS, ErrorSite, Function

# The switches and their helpers. Expanding these would bury a kernel's code in a copy for each dtype.
_MACROS = r"\w*(?:AT|THO)_(?:DISPATCH|PRIVATE|WRAP|EXPAND|AP\d)\w*"

_INTEGRAL = ("uint8", "int8", "int16", "int32", "int64")
# The words in a macro's name that stand for several dtypes. Of two that start alike, the longer is first.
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
_FAMILY = re.compile(rf"_({'|'.join(_FAMILIES)})(?![A-Z0-9])")
_SCALAR_TYPE = re.compile(
    rf"(?:\bk|ScalarType::)({'|'.join(dtype.scalar_type for dtype in DTYPES)})(?:_e\w+)?\b"
)
_SWITCH = re.compile(
    r"""(?:AT|THO)_DISPATCH_(?!\w*(?:INDEX|INDICES|LAYOUT|MASK))(?P<suffix>\w+)\s*(?P<opening>\()
    (?P<head>(?:[^\[{;]|\[\w+\])*)  # the arguments before the lambda""",
    re.X,
)
_STRING = re.compile(r'"([^"]*)"')
_AUXILIARY_INPUT = re.compile(
    r"(?:ind(?:ex|ices)|mask|offsets|target)\w*(?:\.|->)(?:value\(\)\.)?scalar_type"
)
# A kernel often takes these out of its switch, to compute them in float.
_SPECIAL_CASE = re.compile(
    r"if \(\(?[\w.]*type(?:\(\))? == (?:at::)?(?:k|ScalarType::)(Half|BFloat16|ComplexHalf)\)"
    r"\s*\{(?!\s*(?:TORCH_|AT_ERROR))"
)


def _index_switches(file: CppFile) -> None:
    lines, functions = Lines(file.text), file.functions
    is_auxiliary = False  # the dtype of indices or a mask is not the operator's
    for switch in _SWITCH.finditer(file.text):
        line = lines.at(switch.start())
        if (position := file.function_at(line)) is None:
            continue
        head = _STRING.sub("", switch["head"])
        dtypes = _admitted_dtypes(switch, head)
        if not switch["suffix"].startswith("CASE"):  # a case belongs to the switch before it
            is_auxiliary = bool(_AUXILIARY_INPUT.search("".join(head.split())))
        if not is_auxiliary:
            functions[position] = _admitting(functions[position], dtypes)
        if label := "".join(_STRING.findall(switch["head"])):
            file.found.add(DTYPE_LABELS, label, ErrorSite(line, functions[position].name, dtypes))
    for case in _SPECIAL_CASE.finditer(file.text):
        if (position := file.function_at(lines.at(case.start()))) is not None:
            functions[position] = _admitting(functions[position], [BY_SCALAR_TYPE[case[1]].name])


def _admitted_dtypes(switch: re.Match[str], head: str) -> list[str]:
    listed = head
    if switch["suffix"] == "V2":  # it lists them after the dtype, the label and the lambda
        listed = " ".join(arguments(switch.string, switch.start("opening"), templates=False).items[3:])
    dtypes = [BY_SCALAR_TYPE[name].name for name in _SCALAR_TYPE.findall(listed)]
    for family in _FAMILY.findall(f"_{switch['suffix']} {listed}"):
        dtypes += _FAMILIES[family]
    return in_dtype_order(dtypes)


def _admitting(function: Function, dtypes: Iterable[str]) -> Function:
    return function._replace(dtypes=in_dtype_order([*function.dtypes, *dtypes]))


IDIOM = Idiom(header_macros=(_MACROS,), after_parsing=_index_switches)
