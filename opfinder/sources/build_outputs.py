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
        before = text[text.rfind(b"\n", 0, position) + 1 : position].lstrip()
        if before == b"TORCH_IMPL_FUNC(" and text.startswith(b")", position + len(name)):
            return text.count(b"\n", 0, position) + 1
        if (
            re.fullmatch(_SPECIFIERS, before)
            and not before.startswith(_NOT_A_TYPE)
            and (body := re.compile(_OPENS_A_BODY).match(text, position + len(name)))
            and (b"(" in body[0] or (before.startswith((b"struct ", b"class ")) and b" :" not in before))
        ):
            return text.count(b"\n", 0, position) + 1
    return None
