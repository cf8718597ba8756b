"""Dispatch stubs: where they are declared, and which kernel each device registers."""

import re

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, Span, arguments, named_function, replace_spans
from opfinder.indexers.facts import STUB_KERNELS, STUBS, Registration, Stub, last_name

# A longer name, such as REGISTER_FOO_BAR_DISPATCH, is a helper that expands to these.
_MACRO = (
    r"(?:(?P<verb>DECLARE|DEFINE)_|(?:ALSO_)?REGISTER_(?:(?P<device>[A-Z0-9]+|ALL_CPU|NO_\w+)_)?)DISPATCH"
)
_USE = re.compile(rf"\b{_MACRO}\s*\(")
_DEVICES = {"CUDA", "MPS", "XPU", "HIP", "HPU", "MTIA", "PRIVATEUSE1"}  # any other word names a CPU level
_SCOPE = re.compile(r"namespace\s+([\w:]+)\s*\{|[{}]")


class _Namespaces:
    """Names the innermost namespace at offsets that only grow."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._read = 0
        self._open: list[str] = []  # empty for a brace that opens no namespace

    def at(self, offset: int) -> str:
        for match in _SCOPE.finditer(self._text, self._read, offset):
            if match[0] != "}":
                self._open.append(last_name(match[1] or ""))
            elif self._open:
                self._open.pop()
        self._read = offset
        return next((name for name in reversed(self._open) if name not in ("", "CPU_CAPABILITY")), "")


def _index_stubs(file: CppFile) -> None:
    """Also removes these macros, which lack semicolons and so derail the parser."""
    text = file.text
    if "_DISPATCH(" not in text and "_DISPATCH (" not in text:  # most mentions are dtype switches
        return
    lines, namespaces = Lines(text), _Namespaces(text)
    removed: list[Span] = []
    seen = set()  # one kernel is often registered for each CPU level in turn
    for use in _USE.finditer(text):
        args, end = arguments(text, use.end() - 1)
        if end < 0:
            continue
        removed.append((use.start(), end, ""))
        line = file.expansion.use_line(lines.at(use.start()))
        if use["verb"]:
            stub = Stub(line, defined=use["verb"] == "DEFINE", namespace=namespaces.at(use.start()))
            file.found.add(STUBS, args[-1], stub)
        elif len(args) > 1 and (kernel := named_function(args[-1])):
            fact = Registration(
                target=last_name(args[0]),
                key=_device(use["device"], file.path),
                kernel=kernel,
                line=line,
                other_build=line in file.expansion.other_build,
                namespace=last_name(args[0].rpartition("::")[0]) or namespaces.at(use.start()),
            )
            identity = (fact.target, fact.key, fact.kernel, fact.other_build)
            if identity not in seen:
                seen.add(identity)
                file.found.add(STUB_KERNELS, fact.target, fact, last_name(kernel))
    file.text = replace_spans(text, removed)


def _device(word: str | None, path: str) -> str:
    if word:
        return word.lower() if word in _DEVICES else "cpu"
    # Plain REGISTER_DISPATCH means whatever the compiler of the file is for.
    if path.endswith(".cu"):
        return "cuda"
    return "mps" if path.endswith(".mm") else "cpu"


IDIOM = Idiom(macros=(_MACRO,), before_parsing=_index_stubs)
