"""Objects that C++ adds to a Python module by name: dtypes, layouts, flags, types and submodules."""

import re

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines
from opfinder.indexers.facts import BINDINGS, Binding

# A word that must be in the text, and the pattern. Each group but `type` is a name.
_FORMS = (
    (
        "PyModule_Add",
        r'PyModule_Add\w+\s*\(\s*\w+\s*,\s*(?:""\s*)?"(\w+)"\s*,(?:[^;&]*&\s*(?P<type>\w+Type)\b)?',
    ),
    ("set_module_attr", r'set_module_attr\s*\(\s*"(\w+)"'),
    ("def_submodule", r'def_submodule\s*\(\s*"(\w+)"'),
    (".attr(", r'\b(?:m|module|py_module)\.attr\("(\w+)"\)\s*=[^=]'),
    # The enumerators that Python has an object for, beside their names.
    ("ScalarType::", r'case [\w:]*ScalarType::\w+:\s*return (?:std::make_pair\(|\{)"(\w+)",\s*"(\w*)"'),
    ("MemoryFormat::", r'\(\s*at::MemoryFormat::\w+,\s*"([a-z_\d]+)"\)'),
    ("QScheme", r'case kPer\w+:\s*return "(\w+)"'),
)


def _index_attributes(file: CppFile) -> None:
    lines = Lines(file.text)
    for sign, pattern in _FORMS:
        for match in re.finditer(pattern, file.text) if sign in file.text else ():
            type_name = match.groupdict().get("type") or ""
            line = file.expansion.use_line(lines.at(match.start(1)))
            for name in match.groups():
                if name and name != type_name:
                    file.found.add(BINDINGS, name, Binding(name, "", "", line, type=type_name))


IDIOM = Idiom(before_parsing=_index_attributes)
