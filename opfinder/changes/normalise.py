"""Normalises code, so that two versions are equal if no edit between them can change a result."""

import re
from collections.abc import Collection, Iterable

# PyTorch's sweeping clean-ups touch nearly every function, and would bury the one edit that matters.
# Each pattern works on tokens that are joined by single spaces.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?:: : )?\b(?:c10|std|at) : : (optional|nullopt|make_optional|string_view)\b", r"\1"),
        (r"\bstd : : move \( (\w+) \)", r"\1"),
        (r"\b(?:const|mutable)_data_ptr\b", "data_ptr"),
        (r"\b(add_(?:owned_|borrowed_)?)const_input\b", r"\1input"),
        (r"\b(is_\w+)_v (<(?: [^<>]*| <[^<>]*>)*? >)", r"\1 \2 : : value"),
        (r"\bconst ((?:\w+ : : )*\w+(?: <[^;(){}]*? >)?) & (?=\w+ [,)=])", r"\1 "),
        (r"\b(?:const|inline|C10_UNUSED) |\[ \[ maybe_unused \] \] ", ""),
        (r"^((?:template <[^(){}]*> )?)static (?=[^;={]*\()", r"\1"),
    )
]
_BOOKKEEPING = ("tags", "autogen", "dispatch", "cpp_no_default_args")
_DISPATCH_LINE = re.compile(r"((?:[A-Z]\w*,? *)+): *(.+)")


def normalised_cpp(tokens: Iterable[str]) -> str:
    """Joins tokens, with one spelling for each thing that PyTorch has respelled."""
    text = " ".join(tokens)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def normalised_entry(lines: Iterable[str], devices: Collection[str]) -> list[str]:
    """The lines of an operator's yaml entry that decide how a call on `devices` is dispatched."""
    kept: list[str] = []
    for line in lines:
        if match := _DISPATCH_LINE.fullmatch(line):
            keys = match[1].lower().replace(",", " ").split()
            kept += (f"{key}: {match[2]}" for key in keys if key in devices or _is_shared(key))
        elif line.partition(":")[0] not in _BOOKKEEPING:
            kept.append(line)
    return sorted(kept)


def _is_shared(key: str) -> bool:
    """Whether a key serves every dense device. `Generic` and `ScalarOnly` name a ufunc's loops."""
    return key in ("generic", "scalaronly") or (key.startswith("composite") and "nested" not in key)
