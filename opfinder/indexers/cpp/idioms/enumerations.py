"""Enums, whose numbers Python passes where C++ compares with their names."""

import re

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.facts import ENUMERATIONS, Enumeration

_ENUM = re.compile(r"enum\s+(?:class\s+|struct\s+)?(?P<name>\w+)\s*(?::[\w:\s]+)?\{(?P<items>[\w\s,=-]*)\}")
_ENUMERATOR = re.compile(r"(?P<name>[A-Za-z_]\w*)(?:\s*=\s*(?P<value>[-\w]+))?")
_NUMBER = re.compile(r"-?\d{1,9}")


def _index_enums(file: CppFile) -> None:
    for enum in _ENUM.finditer(file.text):
        items = list(_ENUMERATOR.finditer(enum["items"]))
        if not items or not _NUMBER.fullmatch(written := items[0]["value"] or "0"):
            continue
        first = int(written)
        if all(item["value"] in (None, str(number)) for number, item in enumerate(items, first)):
            file.found.add(ENUMERATIONS, enum["name"], Enumeration([item["name"] for item in items], first))


IDIOM = Idiom(before_parsing=_index_enums)
