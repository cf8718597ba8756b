"""Dispatch stubs: where they are declared, and which kernel each device registers."""

import re

from opfinder.indexers.cpp.macros import FileExpansion
from opfinder.indexers.cpp.text import Lines, arguments, named_function, replace_spans
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import STUB_KERNELS, STUBS, Registration, Stub, last_name

_STUB_MACRO = re.compile(r"\b(?:ALSO_)?(?:REGISTER_(\w*?)_?|(DECLARE|DEFINE)_)DISPATCH\s*\(")
_DEVICES = {"CUDA", "MPS", "XPU", "HIP", "MTIA", "PRIVATEUSE1"}  # any other word names a CPU level
_SCOPE = re.compile(r"namespace\s+([\w:]+)\s*\{|[{}]")


class _Namespaces:
    """Names the innermost namespace at offsets that only grow."""

    def __init__(self, text: str) -> None:
        self._text, self._read, self._open = text, 0, list[str]()

    def at(self, offset: int) -> str:
        for match in _SCOPE.finditer(self._text, self._read, offset):
            if match[0] == "}":
                del self._open[-1:]
            else:
                self._open.append(last_name(match[1] or ""))
        self._read = offset
        return next((name for name in reversed(self._open) if name not in ("", "CPU_CAPABILITY")), "")


def index_stubs(path: str, text: str, expansion: FileExpansion, found: Extraction) -> str:
    """Returns the text without these macros, which lack semicolons and so derail the parser."""
    if "_DISPATCH(" not in text and "_DISPATCH (" not in text:  # most mentions are dtype switches
        return text
    lines, namespaces, spans, seen = Lines(text), _Namespaces(text), [], set()
    for match in _STUB_MACRO.finditer(text):
        args, end = arguments(text, match.end() - 1)
        if end < 0:
            continue
        spans.append((match.start(), end, ""))
        line = expansion.use_line(lines.at(match.start()))
        if match[2]:
            found.add(STUBS, args[-1], Stub(line, match[2] == "DEFINE", namespaces.at(match.start())))
        elif len(args) > 1 and (kernel := named_function(args[-1])):
            stub, device = last_name(args[0]), _device(match[1], path)
            other_build = line in expansion.other_build
            if (stub, device, kernel, other_build) not in seen:
                seen.add((stub, device, kernel, other_build))
                namespace = last_name(args[0].rpartition("::")[0]) or namespaces.at(match.start())
                fact = Registration(stub, device, kernel, line, other_build, namespace)
                found.add(STUB_KERNELS, stub, fact, last_name(kernel))
    return replace_spans(text, spans)


def _device(word: str, path: str) -> str:
    if word:
        return word.lower() if word in _DEVICES else "cpu"
    # Plain REGISTER_DISPATCH means whatever the compiler of the file is for.
    return "cuda" if path.endswith(".cu") else "mps" if path.endswith(".mm") else "cpu"
