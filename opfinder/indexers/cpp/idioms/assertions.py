"""Checks and assertions. A failed device assertion prints its condition, which leads back to its line."""

import re

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, arguments
from opfinder.indexers.facts import ASSERTIONS, ErrorSite, assertion_checksum

# Expanding these would only bury their arguments in error handling.
_CHECK_MACROS = r"\w*(?:CHECK|ASSERT|WARN|ERROR)\w*"
_DEVICE_ASSERTION = re.compile(r"CUDA_KERNEL_ASSERT\w*\s*\(")


def _index_device_assertions(file: CppFile) -> None:
    lines = Lines(file.source)  # the message quotes the condition as written, with no macro expanded
    for match in _DEVICE_ASSERTION.finditer(file.source):
        line = lines.at(match.start())
        args = arguments(file.source, match.end() - 1, templates=False).items
        if args and (position := file.function_at(line)) is not None:
            site = ErrorSite(line, file.functions[position].name)
            file.found.add(ASSERTIONS, assertion_checksum(args[0]), site)


IDIOM = Idiom(header_macros=(_CHECK_MACROS,), after_parsing=_index_device_assertions)
