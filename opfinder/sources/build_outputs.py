"""Finds a definition in the files that a build generated. They are too large to index, and regular."""

import re
from collections.abc import Sequence
from pathlib import Path

from opfinder.model import Place

_SPECIFIERS = rb"(?:[\w:<>,*&\[\]]+[ \t]+)+[*&]*(?:\w+::)*"  # `static PyObject * `, `struct TORCH_API `
_NOT_A_TYPE = (b"return ", b"else ", b"friend ", b"new ")
_PARAMETERS = rb"\((?:[^(){};]|\{\}|\([^(){};]*\))*\)"
_OPENS_A_BODY = rb"\s*(?:%b(?:\s|const|override|//.*\n)*|(?:final\s*)?(?::[^:;{(][^;{(]*)?)\{" % _PARAMETERS


class GeneratedFiles:
    """The generated files of one built checkout, read on demand."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._matches: dict[str, list[Path]] = {}
        self._texts: dict[Path, bytes] = {}

    def definition(self, name: str, globs: Sequence[str]) -> Place | None:
        for pattern in globs:
            for file in self._files(pattern):
                if line := _defining_line(self._text(file), name.encode()):
                    return Place(name, file.relative_to(self._root).as_posix(), line)
        return None

    def _files(self, pattern: str) -> list[Path]:
        if pattern not in self._matches:
            # Beside each set of shards, the generator writes an "Everything" file that is never compiled.
            files = (file for file in self._root.glob(pattern) if "Everything" not in file.name)
            self._matches[pattern] = sorted(files)
        return self._matches[pattern]

    def _text(self, file: Path) -> bytes:
        if file not in self._texts:
            try:
                self._texts[file] = file.read_bytes() if file.is_file() else b""
            except OSError:
                self._texts[file] = b""
        return self._texts[file]


def _defining_line(text: bytes, name: bytes) -> int | None:
    position = -1
    while name and (position := text.find(name, position + 1)) >= 0:
        if _is_definition(text, position, position + len(name)):
            return text.count(b"\n", 0, position) + 1
    return None


def _is_definition(text: bytes, start: int, end: int) -> bool:
    """Whether the name between these offsets is that of a function or class being defined."""
    before = text[text.rfind(b"\n", 0, start) + 1 : start].lstrip()
    if before == b"TORCH_IMPL_FUNC(":
        return text.startswith(b")", end)
    if not re.fullmatch(_SPECIFIERS, before) or before.startswith(_NOT_A_TYPE):
        return False
    if not (opening := re.compile(_OPENS_A_BODY).match(text, end)):
        return False
    is_class = before.startswith((b"struct ", b"class ")) and b" :" not in before  # and not a base of one
    return is_class or b"(" in opening[0]
